"""Rows as parts of even size, one for each dask task: from a dask array's chunks, or a file's pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import anndata as ad
import dask
import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import checked, to_blocks
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.design import dense
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .damage import blaming, file_name, require_all_chunks
from .spill import Scratch, spill_columns
from .stream import Reader

# A part carries its own Gram matrix, so it should be much larger than one; small ones balance better.
PART_ENTRIES = 8_000_000
_MIN_PARTS = 8  # Smaller matrices still get enough parts to keep a few workers busy,
_MIN_PART_ROWS = 4096  # unless adding up their Gram matrices would then cost more than making them.
_SPLIT_FACTOR = 4  # Splitting a chunk copies it, which pays only if it would make this many parts.
FULL_BLOCKS = 2**40  # As a total number of entries, it asks for blocks of the full size.
SAMPLE_ROWS = 1024  # Enough to estimate the density and the means, and small to send to the client.


@dataclass(frozen=True)
class Part:
    """Consecutive rows, and what a task makes their blocks from: delayed chunks, or pieces of a file."""

    rows: slice
    inputs: Any


def checked_files(array: Any) -> list[str]:
    """Name the files that anndata's lazy arrays in this graph read, and check their sparse zarr matrices.

    A task cannot do that: a lost chunk reaches it as mere zeros.
    """
    names = []
    for layer in array.dask.layers.values():
        for argument, _ in getattr(layer, "indices", ()):
            if isinstance(argument, partial) and argument.args:
                if isinstance(stored := argument.args[0], Path):
                    names.append(str(stored))
                elif isinstance(stored, ad.abc.CSRDataset | ad.abc.CSCDataset):
                    names.append(file_name(stored.group))
                    with blaming(names[-1]):
                        require_all_chunks(stored)
    return names


def grid_blocks(rows: slice, grid: list[list[Any]], *, columns: Array | None, is_sparse: bool) -> list[Block]:
    """Make a part's blocks from its chunks."""
    return to_blocks(join(grid, is_sparse=is_sparse), columns, rows.start, FULL_BLOCKS)


def piece_parts(pieces: Sequence[slice], entries_per_row: float) -> list[Part]:
    """Group a reader's pieces into parts."""
    n_rows = pieces[-1].stop
    groups = parallel.spans(len(pieces), _part_rows(n_rows, entries_per_row) * len(pieces) // n_rows)
    return [Part(slice(pieces[g.start].start, pieces[g.stop - 1].stop), pieces[g]) for g in groups]


def _part_rows(n_rows: int, entries_per_row: float) -> int:
    by_entries = PART_ENTRIES / max(entries_per_row, 1)
    return max(1, int(min(by_entries, max(n_rows / _MIN_PARTS, _MIN_PART_ROWS))))


def join(grid: list[list[Any]], *, is_sparse: bool) -> Any:
    """Assemble a grid of chunks as one dense or CSR matrix."""
    if is_sparse:
        chunks = [[sparse.csr_array(checked(chunk)) for chunk in row] for row in grid]
        bands = [row[0] if len(row) == 1 else sparse.hstack(row, format="csr") for row in chunks]
        return bands[0] if len(bands) == 1 else sparse.vstack(bands, format="csr")
    arrays = [[np.asarray(dense(chunk)) for chunk in row] for row in grid]
    return arrays[0][0] if len(arrays) == len(arrays[0]) == 1 else np.block(arrays)


def sample(array: Any, columns: Array | None, *, is_sparse: bool) -> tuple[Block, float]:
    """Fetch the first rows as a block, with the share of entries that their chunks store."""

    def first_rows(chunks: list[Any]) -> tuple[Block, float]:
        matrix = join([[_rows_of(chunk, slice(SAMPLE_ROWS)) for chunk in chunks]], is_sparse=is_sparse)
        density = matrix.size / (matrix.shape[0] * matrix.shape[1])
        return to_blocks(matrix, columns, 0, FULL_BLOCKS)[0], density

    first_filled = int(np.argmax(np.array(array.chunks[0]) > 0))
    return dask.delayed(first_rows)(array.to_delayed()[first_filled].tolist()).compute()


def column_reader(array: Any, columns: Array | None) -> Reader:
    """Read an array that is cut by columns alone, as anndata's lazy CSC is, without holding all of it."""
    cuts = np.cumsum([0, *array.chunks[1]]).tolist()
    chunks = array.to_delayed()[0]
    chunk_at = dict(zip(cuts, chunks, strict=False))
    first = checked(chunks[0].compute())
    n_entries = first.size * (array.shape[1] if columns is None else len(columns)) // max(1, first.shape[1])
    return spill_columns(
        array.shape, cuts, lambda span: checked(chunk_at[span.start].compute()), columns, n_entries, Scratch()
    )


def cut(array: Any, density: float) -> list[Part]:
    """Join short chunks and split tall ones, so that parts have similar sizes whatever the chunking."""
    n_rows, n_columns = array.shape
    target = _part_rows(n_rows, density * n_columns)
    bounds = pairwise(np.cumsum([0, *array.chunks[0]]).tolist())
    parts, start, held = [], 0, []
    for (top, bottom), chunks in zip(bounds, array.to_delayed().tolist(), strict=True):
        pieces = parallel.spans(bottom - top, _SPLIT_FACTOR * target) if top < bottom else []
        for rows in pieces:
            trim = dask.delayed(partial(_rows_of, rows=rows))
            held.append(chunks if len(pieces) == 1 else [trim(chunk) for chunk in chunks])
            if (stop := top + rows.stop) - start >= target or stop == n_rows:
                parts.append(Part(slice(start, stop), held))
                start, held = stop, []
    return parts


def _rows_of(chunk: Any, rows: slice) -> Any:
    return checked(chunk)[rows]
