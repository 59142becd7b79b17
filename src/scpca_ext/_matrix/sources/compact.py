"""A copy of part of a matrix, so that later passes never go back to the whole.

It is held in memory up to a limit and in a temporary file beyond, or by the workers of a dask cluster.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from scpca_ext._matrix.blocks.canonical import joined, thick_runs
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.source import Source, Totals
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .memory import held
from .spill import Scratch
from .stream import StreamSource

T = TypeVar("T")

# Normalised and clipped values take as much again and more, and all of it must stay under a third of a file.
_SHARE_OF_SOURCE = 0.1
_BYTES_PER_ENTRY = 8
MEMORY_BYTES = (32_000_000, 400_000_000)  # The least and the most that a copy may take.


def compact_copy(
    source: Source, reduce: Callable[[Block], tuple[Block, T]], rows: Array | None, columns: Array | None
) -> tuple[Source, list[T]]:
    """Make one pass, in which `reduce` gives each block's part of `rows` and `columns`, and some findings."""
    n_rows = source.shape[0] if rows is None else len(rows)
    shape = n_rows, source.shape[1] if columns is None else len(columns)
    names = source.names_of(rows, columns)
    if on_workers := source.persisted(reduce):
        return replace(on_workers[0], names=names), on_workers[1]
    allowed = np.clip(_SHARE_OF_SOURCE * _BYTES_PER_ENTRY * source.n_entries, *MEMORY_BYTES)
    store, prepare = _Store(np.inf if source.in_memory else allowed), source.prepare

    def keep(raw: Block) -> tuple[_Kept, T]:
        block, findings = reduce(prepare(raw))
        return store.keep(block), findings

    def add(batch: Sequence[Block], totals: Totals) -> None:
        totals[0] += parallel.run(keep, batch)

    kept, findings = zip(*source.fold(add, lambda: [[]])[0], strict=True)
    groups = _grouped([part for part in kept if part.rows.stop > part.rows.start])

    def read(piece: slice) -> list[Block]:
        return [joined([store.load(part) for part in groups[piece.start]])]

    pieces = [slice(group[0].rows.start, group[-1].rows.stop) for group in groups.values()]
    if not store.scratch:
        blocks = [block for [block] in parallel.run(read, pieces)]
        return held(source, blocks, shape=shape, names=names), list(findings)
    copy = StreamSource(
        shape=shape,
        is_sparse=source.is_sparse,
        n_entries=sum(part.n_entries for part in kept),
        precision=source.precision,
        names=names,
        pieces=pieces,
        read=read,
        first=read(pieces[0]),
    )
    return copy, list(findings)


def select_rows(source: Source, mask: Array) -> Source:
    """Copy the rows that a boolean mask marks, in one pass."""
    if parts := source.difference:
        return select_rows(parts.base, mask).minus(parts.design.take(mask), parts.coefficients)
    rows = np.flatnonzero(mask)

    def reduce(block: Block) -> tuple[Block, None]:
        return block.select_rows(mask[block.rows]).at(int(np.searchsorted(rows, block.rows.start))), None

    return compact_copy(source, reduce, rows, None)[0]


def for_many_selections(source: Source) -> tuple[Source, bool]:
    """Run the steps, and read any file, once. Also tell whether each thread can afford a selection of its own."""
    if parts := source.difference:
        base, is_small = for_many_selections(parts.base)
        return base.minus(parts.design, parts.coefficients), is_small
    ready = source.cached() if source.in_memory else select_rows(source, np.ones(source.shape[0], bool))
    return ready, ready.in_memory and _BYTES_PER_ENTRY * ready.n_entries <= MEMORY_BYTES[1]


@dataclass(frozen=True)
class _Kept:
    """A block, or one without its arrays and their places in the temporary file."""

    block: Any
    places: dict[str, Any]
    rows: slice
    n_entries: int


class _Store:
    """Keeps blocks from any thread: in memory until the room is used up, and then in a file."""

    def __init__(self, room: float) -> None:
        self.room, self.lock = room, threading.Lock()
        self.scratch: Scratch | None = None

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return _Store, (np.inf,)  # Dask's process pool cannot share the file, and sends the blocks back.

    def keep(self, block: Any) -> _Kept:
        values = {field.name: getattr(block, field.name) for field in fields(block)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        with self.lock:
            self.room -= sum(array.nbytes for array in arrays.values())
            if self.room >= 0 or not block.shape[0]:
                return _Kept(block, {}, block.rows, block.stored().size)
            scratch = self.scratch = self.scratch or Scratch()
        places = {name: (scratch.write(array.ravel()), array.shape) for name, array in arrays.items()}
        return _Kept(replace(block, **dict.fromkeys(arrays)), places, block.rows, block.stored().size)

    def load(self, kept: _Kept) -> Block:
        if not (kept.places and self.scratch):
            return kept.block
        arrays = {
            name: self.scratch.read(place).reshape(shape) for name, (place, shape) in kept.places.items()
        }
        return replace(kept.block, **arrays)


def _grouped(parts: Sequence[_Kept]) -> dict[int, Sequence[_Kept]]:
    """Gather consecutive parts into blocks of a useful size, under their first rows."""
    runs = thick_runs((part.rows.stop - part.rows.start, part.n_entries) for part in parts)
    return {parts[run.start].rows.start: parts[run] for run in runs}
