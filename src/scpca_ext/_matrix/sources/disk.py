"""One matrix in an h5ad or zarr file. It is only ever read, and by slices of its own datasets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import (
    checked_indices,
    checked_indptr,
    csr_block,
    dense_block,
    dense_ranges,
    row_ranges,
)
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._util.types import Array

from . import hdf5
from .damage import blaming, file_name, require_all_chunks
from .spill import Scratch, spill_columns
from .stream import Reader

# Entries read at a time where more than a block pays: fewer reads, against 32 MB for each one in flight.
SLAB_ENTRIES = 4_000_000
_CHUNKS_PER_PIECE = 4  # The chunk on the border of two pieces is decompressed for both, which adds a quarter.
_MOST_SLABS = 16  # A chunk larger than this many slabs is decompressed repeatedly, to bound the memory.


def file_reader(
    matrix: Any, columns: Array | None, *, by_name: bool = False, scratch: Callable[[], Scratch] = Scratch
) -> Reader:
    """Read an HDF5 or zarr array, or anndata's backed sparse matrix, by rows.

    With `by_name`, the reader outlives the open file. A CSC matrix is first copied to `scratch()`.
    """

    def rows_of(dataset: Any) -> Any:
        return hdf5.open_rows(dataset, by_name=by_name) if isinstance(dataset, h5py.Dataset) else dataset

    is_sparse = hasattr(matrix, "format")
    name = file_name(matrix.group if is_sparse else matrix)
    if not is_sparse:
        with blaming(name):
            reader = _dense_reader(matrix, rows_of(matrix), columns)
    else:
        # Slicing through anndata would check or load too much.
        with blaming(name):
            require_all_chunks(matrix)
            group = {key: matrix.group[key] for key in ("indptr", "indices", "data")}
            n_entries = min(group["indices"].size, group["data"].size)
            indptr, *entries = map(rows_of, group.values())
            indptr = checked_indptr(indptr[:], matrix.shape[matrix.format == "csc"], n_entries)
        if matrix.format == "csc":
            return _csc_reader(name, matrix.shape, (indptr, *entries), columns, scratch())
        chunk = max((group[key].chunks or (1,))[0] for key in ("indices", "data"))
        reader = csr_reader(matrix.shape[1], (indptr, *entries), chunk, columns)

    def read(piece: slice) -> list[Block]:
        with blaming(name):
            return reader.read(piece)

    return replace(reader, read=read)


def first_rows(matrix: Any, count: int) -> sparse.csr_array:
    """Read the first rows at little cost: of a large CSC matrix, only their first columns."""
    height, n_columns = matrix.shape
    n_rows = min(count, height)
    if not hasattr(matrix, "format"):
        return sparse.csr_array(np.asarray(matrix[:n_rows], np.float64))
    group, is_csr = matrix.group, matrix.format == "csr"
    indptr = group["indptr"][: n_rows + 1] if is_csr else group["indptr"][:]
    indptr = indptr if is_csr else indptr[: np.searchsorted(indptr, SLAB_ENTRIES) + 1]
    indices, data = (group[key][: int(indptr[-1])] for key in ("indices", "data"))
    shape = len(indptr) - 1, n_columns if is_csr else height
    indptr = checked_indptr(indptr, shape[0], min(len(indices), len(data)))
    part = sparse.csr_array((data.astype(np.float64), checked_indices(indices, shape[1]), indptr), shape)
    part = part if is_csr else part[:, :n_rows].T.tocsr()
    part.sum_duplicates()
    part.eliminate_zeros()
    return part


def _pieces(blocks: list[slice], block_entries: int, chunk_entries: int) -> dict[int, list[slice]]:
    """Group blocks into pieces, by first row. Reading part of a stored chunk decompresses all of it."""
    wanted = min(
        _CHUNKS_PER_PIECE * chunk_entries, max(chunk_entries, SLAB_ENTRIES), _MOST_SLABS * SLAB_ENTRIES
    )
    step = max(1, round(wanted / max(1, block_entries)))
    return {blocks[at].start: blocks[at : at + step] for at in range(0, len(blocks), step)}


def _spans(pieces: dict[int, list[slice]]) -> list[slice]:
    return [slice(start, blocks[-1].stop) for start, blocks in pieces.items()]


def _dense_reader(dataset: Any, values: Any, columns: Array | None) -> Reader:
    n_rows, n_columns = dataset.shape
    blocks = dense_ranges(n_rows, n_columns)
    pieces = _pieces(blocks, blocks[0].stop * n_columns, (dataset.chunks or (1,))[0] * n_columns)

    def read(piece: slice) -> list[Block]:
        held, top = np.asarray(values[piece]), piece.start
        return [dense_block(held[rows.start - top : rows.stop - top], rows, columns) for rows in pieces[top]]

    return Reader(_spans(pieces), read)


def csr_reader(n_columns: int, arrays: tuple[Any, ...], chunk: int, columns: Array | None) -> Reader:
    """Read from a checked `indptr`, and from `indices` and `data` that are stored in chunks of this length."""
    indptr, indices, data = arrays
    blocks = row_ranges(indptr)
    pieces = _pieces(blocks, int(indptr[-1]) // len(blocks), chunk)

    def read(piece: slice) -> list[Block]:
        top, entries = piece.start, slice(int(indptr[piece.start]), int(indptr[piece.stop]))
        held = indptr[top : piece.stop + 1] - entries.start, indices[entries], data[entries]
        return [
            csr_block(*held, slice(rows.start - top, rows.stop - top), n_columns, columns).at(rows.start)
            for rows in pieces[top]
        ]

    return Reader(_spans(pieces), read)


def _csc_reader(
    name: str, shape: tuple[int, int], arrays: tuple[Any, ...], columns: Array | None, scratch: Scratch
) -> Reader:
    indptr, indices, data = arrays

    def slab(span: slice) -> sparse.csc_array:
        entries = slice(int(indptr[span.start]), int(indptr[span.stop]))
        with blaming(name):
            rows = checked_indices(indices[entries], shape[0])
            values = data[entries]
        own_indptr = indptr[span.start : span.stop + 1] - entries.start
        return sparse.csc_array((values, rows, own_indptr), (shape[0], span.stop - span.start))

    cuts = np.unique([0, *np.searchsorted(indptr, np.arange(0, indptr[-1], SLAB_ENTRIES)), shape[1]]).tolist()
    kept = np.diff(indptr)[slice(None) if columns is None else columns].sum()
    return spill_columns(shape, cuts, slab, columns, int(kept), scratch)
