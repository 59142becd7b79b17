"""A provisional shift of the columns, chosen from the first rows and applied before any product.

It leaves little to cancel in the exact centring that follows. It also makes many dense matrices sparse:
`sc.pp.scale` maps all zeros of a gene to one value, which is then that gene's median.
"""

from dataclasses import replace

import numpy as np

from scpca_ext._matrix.reductions.sums import explaining_nonfinite, require_finite
from scpca_ext._matrix.source import Source
from scpca_ext._util.types import Array, Precision

from .basic import Shift, Sparsify

_SAMPLE_ROWS = 256  # Enough to tell a column with hardly any zeros, and costs next to nothing.
_MEDIAN_ROWS = 31  # Odd, so that the median is one of the values.
# Shifting a sparse column stores its zeros, so it is kept for columns whose squared mean is this many
# times their variance. They have hardly any zeros, and the others lose at most three digits.
_SPARSE_SHIFT_RATIO = 1e3
SPARSE_DENSITY = 0.35  # Above this, BLAS on the dense matrix is as fast as the sparse kernels.
_SPARSIFY_SIZE = 400  # With a smaller Gram matrix, converting costs more than it saves.
_SPARSIFY_ENTRIES = 2_000_000  # Fewer are not worth loading the kernels for.
_REUSED_ENTRIES = 1_000_000  # The same, for a matrix that meets many products.


def provisional_shift(source: Source, dtype: Precision) -> Array:
    """Choose what to subtract from each column."""
    if not source.is_sparse:
        values = require_finite(source.head(_MEDIAN_ROWS)).to_dense()
        return np.sort(values.T.astype(dtype, order="C"), axis=1)[:, len(values) // 2].copy()
    sample = require_finite(source.head(_SAMPLE_ROWS))
    mean, mean_square = sample.sums(np.ones((sample.shape[0], 1))) / sample.shape[0]
    with np.errstate(over="ignore", invalid="ignore"):  # Overflow is reported with the first sums.
        return np.where(mean**2 > _SPARSE_SHIFT_RATIO * (mean_square - mean**2), mean, 0).astype(dtype)


def shifted(source: Source, shift: Array, dtype: Precision) -> Source:
    """Subtract the shift, and store a dense matrix as sparse if that leaves mostly zeros."""
    if n_entries := _entries_if_sparse(source, shift):
        return replace(as_sparse(source, shift), n_entries=n_entries)
    if source.is_sparse and not shift.any():
        return source
    return source.map(Shift(shift, dtype))


def as_sparse(source: Source, shift: Array | None = None) -> Source:
    """Store a dense source, less any shift, as sparse blocks."""
    if source.is_sparse:
        return source
    offsets = np.zeros(source.shape[1], source.precision) if shift is None else shift
    return replace(source.map(Sparsify(offsets)), is_sparse=True).cached()


def sparse_if_cheaper(source: Source, n_nonzero: int) -> Source:
    """Store a source with this many non-zero values as sparse blocks, if many products would repay that."""
    n_cells = source.shape[0] * source.shape[1]
    return as_sparse(source) if n_nonzero < SPARSE_DENSITY * n_cells and n_cells > _REUSED_ENTRIES else source


def centred_layout(source: Source) -> tuple[int, bool]:
    """Predict the number of entries that products will meet after centring, and whether they are sparse."""
    with explaining_nonfinite(source):
        n_entries = _is_worth_checking(source) and _entries_if_sparse(
            source, provisional_shift(source, source.precision)
        )
    return (n_entries, True) if n_entries else (source.n_entries, source.is_sparse)


def _is_worth_checking(source: Source) -> bool:
    return (
        not source.is_sparse and min(source.shape) >= _SPARSIFY_SIZE and source.n_entries >= _SPARSIFY_ENTRIES
    )


def _entries_if_sparse(source: Source, shift: Array) -> int | None:
    if not _is_worth_checking(source):
        return None
    differs = source.head(2 * _MEDIAN_ROWS).to_dense() != shift
    density = np.count_nonzero(differs) / differs.size
    return 1 + int(density * source.n_entries) if density <= SPARSE_DENSITY else None
