"""Dask arrays, and files on a cluster.

Each pass is one graph: block work runs where the chunks are, and is summed in a tree.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import dask
import numpy as np
from numpy.typing import DTypeLike

from scpca_ext._matrix.blocks.canonical import joined
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.source import Source, Totals
from scpca_ext._util import parallel
from scpca_ext._util.progress import Progress, progress
from scpca_ext._util.types import Array

from .chunks import SAMPLE_ROWS, Part, piece_parts
from .damage import suspecting

_FAN_IN = 4  # A wider tree has fewer tasks, but each waits for, and holds, more Gram matrices.
_BATCH_BLOCKS = 4  # As in memory: a longer batch spreads the cost of a sum, and holds more temporaries.

T = TypeVar("T")
Load: TypeAlias = Callable[[slice, Any], list[Block]]


@dataclass(frozen=True, kw_only=True)
class DaskSource(Source):
    """A source whose blocks are made, and used, inside dask tasks."""

    parts: Sequence[Part]
    load: Load
    """Makes a part's blocks from its rows and its computed inputs."""
    first: Block
    files: Sequence[str] = ()
    """Those that the graph reads, for messages."""

    def raw_head(self) -> Block:
        """Return the first rows before any step."""
        return self.first

    def raw_batches(self) -> Iterator[Sequence[Block]]:
        """Refuse: the blocks stay with the workers."""
        raise ValueError(
            "This would bring every row from dask's workers to one process. Use svd_solver='auto'."
        )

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
        [totals] = _compute(level, leaves, self.files)
        return list(totals)

    def stack(self, function: Callable[[Any], Array], row_shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Gather `function(block)` from the workers."""
        prepare = self.prepare
        out = np.empty((self.shape[0], *row_shape), dtype)
        tasks = self._tasks(
            lambda blocks: np.concatenate([function(prepare(b)).astype(dtype, copy=False) for b in blocks])
        )
        for part, values in zip(self.parts, _compute(tasks, tasks, self.files), strict=True):
            out[part.rows] = values
        return out

    def persisted(self, reduce: Callable[[Block], tuple[Block, T]]) -> tuple[Source, list[T]] | None:
        """Keep each reduced block on a cluster's workers, if there is one, and fetch what came with it."""
        if (cluster := client()) is None:
            return None
        prepare = self.prepare

        def reduce_part(blocks: list[Block]) -> tuple[Block, list[T]]:
            reduced, findings = zip(*(reduce(prepare(block)) for block in blocks), strict=True)
            return joined(reduced), list(findings)

        kept = cluster.persist(self._tasks(reduce_part), optimize_graph=False)
        summaries = [dask.delayed(_summary)(part) for part in kept]
        rows, sizes, findings = zip(*_compute(summaries, summaries, self.files), strict=True)
        filled = {own.start: part for own, part in zip(rows, kept, strict=True) if own.start < own.stop}
        n_rows, n_entries = rows[-1].stop, sum(sizes)
        groups = piece_parts([own for own in rows if own.start < own.stop], n_entries / n_rows)
        parts = [Part(group.rows, [filled[own.start] for own in group.inputs]) for group in groups]
        first = dask.delayed(_first_rows)(filled[0]).compute(optimize_graph=False)
        copy = replace(self, shape=(n_rows, first.shape[1]), n_entries=n_entries, steps=(), files=())
        return replace(copy, parts=parts, load=_kept_blocks, first=first), [*chain(*findings)]

    def _tasks(self, work: Callable[[list[Block]], Any]) -> list[Any]:
        # One node of the graph, so that the operands are sent once and not with every task.
        job = dask.delayed(_Job(work, self.load), traverse=False)
        return [dask.delayed(_Job.run)(job, part.rows, part.inputs) for part in self.parts]


class _Job:
    """What every task of a pass needs. Dask would take a dataclass apart."""

    def __init__(self, work: Callable[[list[Block]], Any], load: Load) -> None:
        self.work, self.load = work, load

    def run(self, rows: slice, inputs: Any) -> Any:
        return self.work(self.load(rows, inputs))


def _summary(kept: tuple[Block, list[T]]) -> tuple[slice, int, list[T]]:
    return kept[0].rows, kept[0].stored().size, kept[1]


def _first_rows(kept: tuple[Block, Any]) -> Block:
    return kept[0].take(slice(0, min(SAMPLE_ROWS, kept[0].shape[0])))


def _kept_blocks(_: slice, kept: list[tuple[Block, Any]]) -> list[Block]:
    return [block for block, _ in kept]


def _add_up(*terms: Totals) -> Totals:
    return [sum(arrays[1:], arrays[0]) for arrays in zip(*terms, strict=True)]


def client() -> Any:
    """Return the active `distributed` client, if there is one."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "gather") else None


def _compute(wanted: list[Any], leaves: list[Any], files: Sequence[str]) -> Iterator[Any]:
    """Yield the wanted results in order, letting go of each, and count the leaves for the progress bar."""
    with suspecting(files), progress("computing", len(leaves), "parts") as tracker:
        if (cluster := client()) is None:
            yield from _on_threads(wanted, leaves, tracker)
        else:
            yield from _on_cluster(cluster, wanted, leaves, tracker)


def _on_threads(wanted: list[Any], leaves: list[Any], tracker: Progress) -> Iterator[Any]:
    keys = {leaf.key for leaf in leaves}
    # Dask's hooks are start, start_state, pretask, posttask and finish.
    hooks = None, None, None, lambda key, *_: tracker.advance(key in keys), None
    options = {"num_workers": parallel.n_threads(), "callbacks": [hooks]}
    results = list(dask.compute(*wanted, optimize_graph=False, **options))
    while results:
        yield results.pop(0)


def _on_cluster(cluster: Any, wanted: list[Any], leaves: list[Any], tracker: Progress) -> Iterator[Any]:
    from distributed import as_completed

    futures = cluster.compute([*wanted, *leaves], optimize_graph=False)
    finished = as_completed(futures[len(wanted) :])
    futures = futures[: len(wanted)]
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
