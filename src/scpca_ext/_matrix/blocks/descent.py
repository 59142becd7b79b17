"""Non-negative least squares for many right-hand sides, by a few sweeps of coordinate descent."""

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from . import kernels
from .panels import SUMS_BYTES

_TASK_COLUMNS = 5000  # Fewer are done before another thread has woken.


def non_negative_sweeps(start: Array, cross: Array, overlap: Array, n_sweeps: int) -> tuple[Array, float]:
    """Raise Σ 2 wᵀc − wᵀ `overlap` w over the columns w ≥ 0 of `start`, with c the rows of `cross`.

    Return the new columns and that sum. A row of `start` whose overlap is zero stays as it is.
    """
    start, diagonal = np.ascontiguousarray(start), np.diag(overlap)
    scales = (diagonal > 0) / nonzero(diagonal)
    coupling = np.eye(len(overlap)) - overlap / nonzero(diagonal)[:, None]
    problem = tuple(np.ascontiguousarray(part, start.dtype) for part in (cross, scales, coupling))
    sweep, out = kernels.descent.sweep(SUMS_BYTES // start.itemsize), np.empty_like(start)

    def update(columns: slice) -> Array:
        fits = np.zeros(len(start))
        sweep(problem, start, n_sweeps, (columns.start, columns.stop), out, fits)
        return fits

    fits = sum(parallel.run(update, parallel.spans(start.shape[1], _TASK_COLUMNS)))
    return out, float(diagonal @ fits)
