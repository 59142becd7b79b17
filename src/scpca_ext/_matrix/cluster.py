"""Dask arrays. Each pass is one graph: block work runs where the chunks are, and is summed in a tree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from scpca_ext import _parallel
from scpca_ext._progress import progress
from scpca_ext._types import Array

from .canonical import Block, checked, to_blocks
from .design import dense
from .disk import Reader
from .source import Source, Totals
from .spill import spill_columns

# A part carries its own Gram matrix, so it should be much larger than one; small ones balance better.
PART_ENTRIES = 8_000_000
_MIN_PARTS = 8
_LARGE = 2**40  # As a total number of entries, it asks for blocks of the full size.
_SAMPLE_ROWS = 1024
_FAN_IN = 4
_BATCH_BLOCKS = 4


@dataclass(frozen=True)
class Part:
    """Consecutive rows, as a grid of delayed chunks."""

    rows: slice
    grid: list[list[Any]]


@dataclass(frozen=True, kw_only=True)
class DaskSource(Source):
    """A source whose blocks are made, and used, inside dask tasks."""

    parts: Sequence[Part]
    columns: Array | None
    first: Block
    has_sparse_chunks: bool

    def raw_head(self) -> Block:
        """Return the first rows before any step."""
        return self.first

    def raw_batches(self) -> Iterator[Sequence[Block]]:
        """Refuse: the blocks stay with the workers."""
        raise ValueError("This would bring every row of a dask array to one process. Use svd_solver='auto'.")

    def fold(self, add: Callable[[Sequence[Block], Totals], None], zeros: Callable[[], Totals]) -> Totals:
        """Add up each part on its own, and then the parts in a fixed tree."""

        def fold_part(blocks: list[Block]) -> Totals:
            totals = zeros()
            for start in range(0, len(blocks), _BATCH_BLOCKS):
                add(blocks[start : start + _BATCH_BLOCKS], totals)
            return totals

        level = leaves = self._tasks(fold_part)
        while len(level) > 1:
            level = [dask.delayed(_add_up)(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        [totals] = compute(level, leaves)
        return list(totals)

    def stack(self, function: Callable[[Any], Array], row_shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Gather `function(block)` from the workers."""
        prepare, out = self.prepare, np.empty((self.shape[0], *row_shape), dtype)
        tasks = self._tasks(
            lambda blocks: np.concatenate([function(prepare(b)).astype(dtype, copy=False) for b in blocks])
        )
        for part, values in zip(self.parts, compute(tasks, tasks), strict=True):
            out[part.rows] = values
        return out

    def _tasks(self, work: Callable[[list[Block]], Any]) -> list[Any]:
        # One node of the graph, so that the operands are sent once and not with every task.
        job = dask.delayed(_Job(work, self.columns, self.has_sparse_chunks), traverse=False)
        return [dask.delayed(_Job.run)(job, part.rows.start, part.grid) for part in self.parts]


class _Job:
    """What every task of a pass needs. Dask would take a dataclass apart."""

    def __init__(self, work: Callable[[list[Block]], Any], columns: Array | None, is_sparse: bool) -> None:
        self.work, self.columns, self.is_sparse = work, columns, is_sparse

    def run(self, first_row: int, grid: list[list[Any]]) -> Any:
        return self.work(to_blocks(join(grid, is_sparse=self.is_sparse), self.columns, first_row, _LARGE))


def _add_up(*terms: Totals) -> Totals:
    return [sum(arrays[1:], arrays[0]) for arrays in zip(*terms, strict=True)]


def join(grid: list[list[Any]], *, is_sparse: bool) -> Any:
    """Assemble a grid of chunks as one dense or CSR matrix."""
    if is_sparse:
        chunks = [[sparse.csr_array(checked(chunk)) for chunk in row] for row in grid]
        bands = [row[0] if len(row) == 1 else sparse.hstack(row, format="csr") for row in chunks]
        return bands[0] if len(bands) == 1 else sparse.vstack(bands, format="csr")
    arrays = [[np.asarray(dense(chunk)) for chunk in row] for row in grid]
    return arrays[0][0] if len(arrays) == len(arrays[0]) == 1 else np.block(arrays)


def client() -> Any:
    """Return the active `distributed` client, if there is one."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "gather") else None


def compute(wanted: list[Any], leaves: list[Any]) -> Iterator[Any]:
    """Yield the wanted results in order, letting go of each, and count the leaves for the progress bar."""
    with progress("computing", len(leaves), "parts") as tracker:
        if (cluster := client()) is None:
            keys = {leaf.key for leaf in leaves}
            counter = (
                None,
                None,
                None,
                lambda key, *_: tracker.advance(key in keys),
                None,
            )  # After each task.
            results = list(
                dask.compute(
                    *wanted, num_workers=_parallel.n_threads(), callbacks=[counter], optimize_graph=False
                )
            )
            while results:
                yield results.pop(0)
            return
        from distributed import as_completed

        futures = cluster.compute([*wanted, *leaves], optimize_graph=False)
        finished, futures = as_completed(futures[len(wanted) :]), futures[: len(wanted)]
        try:
            for leaf in finished:
                if leaf.status == "error":
                    leaf.result()
                tracker.advance()
            while futures:
                yield futures[0].result()
                futures.pop(0)
        finally:
            finished.clear()
            cluster.cancel(futures)


def sample(array: Any, columns: Array | None, *, is_sparse: bool) -> tuple[Block, float]:
    """Fetch the first rows as a block, with the share of entries that their chunks store."""

    def first_rows(chunks: list[Any]) -> tuple[Block, float]:
        matrix = join([[_rows_of(chunk, slice(_SAMPLE_ROWS)) for chunk in chunks]], is_sparse=is_sparse)
        return to_blocks(matrix, columns, 0, _LARGE)[0], matrix.size / (matrix.shape[0] * matrix.shape[1])

    first_filled = int(np.argmax(np.array(array.chunks[0]) > 0))
    return dask.delayed(first_rows)(array.to_delayed()[first_filled].tolist()).compute()


def column_reader(array: Any, columns: Array | None) -> Reader:
    """Read an array that is cut by columns alone, as anndata's lazy CSC is, without holding all of it."""
    cuts, chunks = np.cumsum([0, *array.chunks[1]]).tolist(), array.to_delayed()[0]
    chunk_at, first = dict(zip(cuts, chunks, strict=False)), checked(chunks[0].compute())
    n_entries = first.size * (array.shape[1] if columns is None else len(columns)) // max(1, first.shape[1])
    return spill_columns(
        array.shape, cuts, lambda span: checked(chunk_at[span.start].compute()), columns, n_entries
    )


def cut(array: Any, density: float) -> list[Part]:
    """Join short chunks and split tall ones, so that parts have similar sizes whatever the chunking."""
    (n_rows, n_columns), grid = array.shape, array.to_delayed()
    target = max(1, int(min(PART_ENTRIES / max(density * n_columns, 1), max(n_rows / _MIN_PARTS, 4096))))
    parts, start, held = [], 0, []
    for (top, bottom), chunks in zip(
        pairwise(np.cumsum([0, *array.chunks[0]]).tolist()), grid.tolist(), strict=True
    ):
        if top == bottom:
            continue
        for rows in _parallel.spans(bottom - top, 4 * target):
            is_whole = rows.stop - rows.start == bottom - top
            held.append(
                chunks
                if is_whole
                else [dask.delayed(partial(_rows_of, rows=rows))(chunk) for chunk in chunks]
            )
            if (stop := top + rows.stop) - start >= target or stop == n_rows:
                parts.append(Part(slice(start, stop), held))
                start, held = stop, []
    return parts


def _rows_of(chunk: Any, rows: slice) -> Any:
    return checked(chunk)[rows]
