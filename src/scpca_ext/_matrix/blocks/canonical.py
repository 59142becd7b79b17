"""Turn the user's arrays into blocks that the kernels can trust."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from . import kernels
from .dense import DenseBlock
from .protocol import Block as Block
from .sparse import SparseBlock, index_type

# Large blocks spread the cost of Python and of adding up their results. Small matrices still get
# several, so that threads can share them.
_MIN_BLOCKS = 32
_SPARSE_ENTRIES = (500_000, 1_000_000)
_SPARSE_ROWS = 16_384
_DENSE_ENTRIES = (500_000, 2_000_000)
# Each block meets an operand or a result with a row for each column, so with many columns it must be larger.
_ENTRIES_PER_COLUMN = 128
_MOST_ENTRIES = 2_500_000
EXACT_IN_FLOAT32 = 2**24

_REMEDY = "Rebuild the matrix or reload the file: its arrays were changed or cut short."


def row_ranges(indptr: Array, total: int | None = None, least: int = 0) -> list[slice]:
    """Cut CSR rows into blocks with similar numbers of entries. `total` counts a matrix they are part of."""
    n_rows, n_entries = len(indptr) - 1, int(indptr[-1])
    count = _block_count(n_entries, total, least, _SPARSE_ENTRIES)
    cuts = np.searchsorted(indptr, np.linspace(0, n_entries, count, endpoint=False))
    return [
        slice(start + part.start, start + part.stop)
        for start, stop in pairwise(np.unique([*cuts, n_rows]).tolist())
        for part in parallel.spans(stop - start, _SPARSE_ROWS)
    ]


def thick_runs(sizes: Iterable[tuple[int, int]]) -> list[slice]:
    """Group consecutive blocks that a selection has thinned, given their rows and entries, into usual ones."""
    weights = (n_entries + n_rows * _SPARSE_ENTRIES[0] // _SPARSE_ROWS for n_rows, n_entries in sizes)
    return row_ranges(np.cumsum([0, *weights]))


def dense_ranges(n_rows: int, n_columns: int, total: int | None = None, least: int = 0) -> list[slice]:
    """Cut dense rows into blocks."""
    count = _block_count(n_rows * n_columns, total, least, _DENSE_ENTRIES)
    return parallel.spans(n_rows, ceil(n_rows / count))


def _block_count(n_entries: int, total: int | None, least: int, bounds: tuple[int, int]) -> int:
    count = max(1, ceil(n_entries / max(np.clip((total or n_entries) // _MIN_BLOCKS, *bounds), least)))
    return count if count <= 2 else count + -count % 4  # One left over would keep the other threads waiting.


def to_blocks(
    matrix: Any,
    columns: Array | None = None,
    first_row: int = 0,
    total: int | None = None,
    *,
    as_stored: bool = False,
) -> list[Block]:
    """Check a dense or CSR matrix and cut it into blocks. Arrays already in a fit form are not copied."""
    n_rows, n_columns = matrix.shape
    # Pieces of a larger matrix stay small, as they set the memory that a pass takes.
    least = (
        0
        if total or as_stored or columns is not None
        else min(_ENTRIES_PER_COLUMN * n_columns, _MOST_ENTRIES)
    )
    blocks: list[Block]
    if isinstance(matrix, np.ndarray):
        ranges = dense_ranges(n_rows, n_columns if columns is None else len(columns), total, least)
        blocks = parallel.run(lambda rows: dense_block(np.asarray(matrix)[rows], rows, columns), ranges)
    else:
        arrays = csr_arrays(matrix)
        check = partial(csr_block, *arrays, n_columns=n_columns, columns=columns, as_stored=as_stored)
        blocks = parallel.run(check, row_ranges(arrays[0], total, least))
    return [block.at(first_row + block.rows.start) for block in blocks]


def csr_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """Return a CSR matrix's `indptr`, which is checked, and its `indices` and `data`, which are not."""
    n_entries = min(len(matrix.data), len(matrix.indices))
    return checked_indptr(matrix.indptr, matrix.shape[0], n_entries), matrix.indices, matrix.data


def dense_block(values: Array, rows: slice, columns: Array | None) -> DenseBlock:
    """Wrap dense rows, keeping only `columns`."""
    block = DenseBlock(rows, values)
    return block if columns is None else block.select_columns(columns)


def csr_block(
    indptr: Array,
    indices: Any,
    data: Any,
    rows: slice,
    n_columns: int,
    columns: Array | None,
    *,
    as_stored: bool = False,
) -> SparseBlock:
    """Check some rows of CSR arrays, which may be on disk, keeping only `columns`.

    `as_stored` leaves integer values and wide indices as they are. Only the kernels for counts accept those, and it
    spares them a converted copy of the whole matrix.
    """
    entries = slice(int(indptr[rows.start]), int(indptr[rows.stop]))
    values = np.ascontiguousarray(data[entries])
    is_usable = as_stored and values.dtype.kind in "iu" and values.dtype.isnative
    own_indices = (_unsigned if as_stored else checked_indices)(indices[entries], n_columns)
    own_indptr = indptr[rows.start : rows.stop + 1] - entries.start
    block = SparseBlock(rows, n_columns, own_indptr, own_indices, values if is_usable else as_float(values))
    return _sum_duplicates(block if columns is None else block.select_columns(columns), values.dtype)


def joined(blocks: Sequence[Any]) -> Block:
    """Join consecutive blocks of one kind."""
    first, rows = blocks[0], slice(blocks[0].rows.start, blocks[-1].rows.stop)
    if len(blocks) == 1:
        return blocks[0]
    values = np.concatenate([block.stored() for block in blocks])
    if isinstance(first, DenseBlock):
        return DenseBlock(rows, values)
    indptr = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum()
    return SparseBlock(
        rows, first.n_columns, indptr, np.concatenate([block.indices for block in blocks]), values
    )


def checked(matrix: Any) -> Any:
    """Refuse a compressed matrix that would send SciPy's own loops out of bounds."""
    if sparse.issparse(matrix) and matrix.format in {"csr", "csc"}:
        major, minor = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        indptr = checked_indptr(matrix.indptr, major, min(len(matrix.data), len(matrix.indices)))
        checked_indices(matrix.indices[: indptr[-1]], minor)
    return matrix


def sparsify(block: Block, shift: Array) -> SparseBlock:
    """Store `block - shift` as a sparse block, in the precision of `shift`."""
    n_rows, n_columns = block.shape
    size = n_rows * n_columns
    out = np.zeros(n_rows + 1, np.int64), np.empty(size, index_type(n_columns)), np.empty(size, shift.dtype)
    kernels.layout.sparsify(as_float(block.to_dense()), shift, out)
    indptr, indices, data = out
    return SparseBlock(block.rows, n_columns, indptr, indices[: indptr[-1]].copy(), data[: indptr[-1]].copy())


def checked_indptr(indptr: Array, n_rows: int, n_entries: int) -> Array:
    """Return `indptr` as int64, or refuse one that would send a kernel out of bounds."""
    indptr = np.asarray(indptr, np.int64)
    if len(indptr) != n_rows + 1 or indptr[0] != 0 or indptr[-1] > n_entries or (np.diff(indptr) < 0).any():
        raise ValueError(
            f"The sparse matrix is corrupt: its `indptr` does not describe its entries. {_REMEDY}"
        )
    return indptr


def checked_indices(indices: Array, n_columns: int) -> Array:
    """Return `indices` as unsigned, or refuse ones that would send a kernel out of bounds."""
    unsigned = _unsigned(indices, n_columns)
    return unsigned if unsigned.dtype == np.uint32 else unsigned.astype(index_type(n_columns))


def _unsigned(indices: Array, n_columns: int) -> Array:
    if indices.dtype.kind == "f" or not indices.dtype.isnative:  # As some programs write them to a file.
        indices = np.where(indices == np.floor(indices), np.clip(indices, -1.0, n_columns), -1).astype(
            np.int64
        )
    # Seen as unsigned, a negative index is a huge one.
    unsigned = np.ascontiguousarray(indices).view(f"u{indices.itemsize}")
    if unsigned.size and unsigned.max() >= n_columns:
        raise ValueError(
            f"The sparse matrix is corrupt: it has indices outside 0 to {n_columns - 1}. {_REMEDY}"
        )
    return unsigned


def as_float(data: Array) -> Array:
    """Convert to the narrowest float that holds these values exactly."""
    if data.dtype.kind == "f":
        single = data.itemsize <= 4
    else:
        single = max(int(data.max(initial=0)), -int(data.min(initial=0))) <= EXACT_IN_FLOAT32
    return np.ascontiguousarray(data, np.float32 if single else np.float64)


def _sum_duplicates(block: SparseBlock, original_type: np.dtype[Any]) -> SparseBlock:
    if not kernels.layout.has_duplicates(block.indptr, block.indices, np.full(block.n_columns, -1, np.int32)):
        return block
    # In the original type, as SciPy defines the matrix: for booleans, True + True is True.
    summed = block.to_scipy().copy()
    summed.data = summed.data.astype(original_type)
    summed.sum_duplicates()
    indices = summed.indices.astype(index_type(block.n_columns))
    return replace(block, indptr=summed.indptr.astype(np.int64), indices=indices, data=as_float(summed.data))
