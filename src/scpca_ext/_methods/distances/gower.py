"""Gower's centred matrix of a set of distances, and how far it is from Euclidean."""

import numpy as np

from scpca_ext._linalg.lanczos import ConvergenceError, dense_eigenpairs, top_eigenpairs
from scpca_ext._linalg.solvers import as_symmetric
from scpca_ext._matrix import skinny
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

ZERO = 1e-10  # Of the largest eigenvalue.
# Tolerances of the most negative eigenvalue, relative to itself and to the largest. A nearly Euclidean
# matrix has a dense cluster of eigenvalues near zero, which Lanczos resolves slowly.
_PRECISE = 1e-6, 1e-7
_ROUGH = 1e-2, 2e-4
_IN_CACHE = 100_000  # Entries of a strip, which is gone over several times.
_LAPACK_SIZE = 600  # Samples. Up to here, LAPACK makes a PCoA 1.5 to 2 times as fast as Lanczos does.
# The rough products are bound by memory, so a float32 copy saves up to a fifth of a Bray-Curtis PCoA.
# Beyond this many samples it would take more than 0.6 GB.
_COPY_SIZE = 12_000
ALL_EQUAL = "All samples are the same under this metric. Check `layer` and `mask_var`."


def gower(distances: Array, out: Array, added: float = 0.0) -> Array:
    """Write −½ J D² J, the inner products of centred points, with a constant added off the diagonal of D."""
    spans = parallel.spans(len(distances), _IN_CACHE // len(distances))

    def square(rows: slice) -> Array:
        block = np.square(distances[rows] + added if added else distances[rows], out=out[rows])
        np.fill_diagonal(block[:, rows], 0)
        return block.mean(axis=1)

    def centre(rows: slice) -> None:
        out[rows] -= means
        out[rows] -= means[rows, None] - grand_mean
        out[rows] *= -0.5

    means = np.concatenate(parallel.run(square, spans))
    if not (grand_mean := means.mean()):
        raise ValueError(ALL_EQUAL)
    parallel.run(centre, spans)
    return out


def smallest_eigenpair(
    centred: Array, largest: float, random: np.random.Generator, *, precisely: bool = False
) -> tuple[float, Array]:
    """Find the most negative eigenvalue, or 0 if there is none, and its vector."""
    vectors = (
        None if len(centred) <= _LAPACK_SIZE else _by_lanczos(centred, largest, random, precisely=precisely)
    )
    if vectors is None:
        _, vectors = dense_eigenpairs(-centred, 1)
    value = float(vectors[:, 0] @ centred @ vectors[:, 0])
    return value if value < -ZERO * largest else 0.0, vectors[:, 0]


def _by_lanczos(
    centred: Array, largest: float, random: np.random.Generator, *, precisely: bool
) -> Array | None:
    tolerance, floor = _PRECISE if precisely else _ROUGH
    if not precisely and len(centred) <= _COPY_SIZE:
        single = np.empty(centred.shape, np.float32)
        centred, largest = np.multiply(centred, 1 / largest, out=single, casting="same_kind"), 1
    matrix = as_symmetric(centred, sign=-1)
    try:
        return top_eigenpairs(
            matrix, 1, random, tolerance=tolerance, block=skinny.WIDTH, floor=floor * largest, patience=0.1
        )[1]
    except ConvergenceError:  # The cluster near zero again; LAPACK is slow but sure.
        return None
