"""The exact search, in which every query meets every point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from scpca_ext._matrix import Grid, Shortlists, Tiles
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

_TINY = 1_500_000  # Multiplications that take about as long as setting up the kernel, let alone loading it.
_BAND_POINTS = 256  # They stay in the first cache while a task's queries pass.
_TASK_QUERIES = 256
_BLOCKS = 17  # Eight matches in each round. More would serve more threads, and make two wait more often.


@dataclass(frozen=True)
class Found:
    """Each query's nearest points, in order."""

    indices: Array
    distances: Array
    recall: float = 1.0
    """The share of the true neighbours that were found, estimated from a sample."""


@dataclass(frozen=True)
class Search:
    """The task of finding `count` points for each query, other than the one that `own` names."""

    points: Array
    queries: Array
    own: Array
    count: int

    @classmethod
    def of(cls, points: Array, queries: Array, own: Array, count: int) -> "Search":
        """Bring the arrays into a layout that the kernel is compiled for. `own` may be -1."""
        dtype = np.float32 if points.dtype == queries.dtype == np.float32 else np.float64
        ready = np.require(points, dtype, ["C", "W", "E"])
        queries = ready if queries is points else np.require(queries, dtype, ["C", "W", "E"])
        return cls(ready, queries, own.astype(np.int32), count)

    @property
    def is_tiny(self) -> bool:
        """Whether it is quicker without the kernel."""
        return self.points.size * len(self.queries) <= _TINY

    def blank(self) -> Found:
        """Make room for the result."""
        shape = len(self.queries), self.count
        return Found(np.empty(shape, np.int32), np.empty(shape, self.points.dtype))

    def shortlists(self, tiles: Tiles, rows: Array | slice) -> Shortlists:
        """Start the search of some queries."""
        return Shortlists(tiles, self.queries[rows], self.own[rows], self.count)

    def in_all(self, tiles: Tiles, rows: Array | slice) -> tuple[Array, Array]:
        """Return the nearest points of some queries, and their distances."""
        best, n_parts = self.shortlists(tiles, rows), len(tiles.starts) - 1
        best.meet(np.tile(np.arange(len(best.codes)), n_parts), len(best.codes) * np.arange(n_parts + 1))
        return best.finish()


def search_exactly(searches: Sequence[Search]) -> list[Found]:
    """Run several searches, which share the threads."""
    results = [search.blank() for search in searches]
    layouts = parallel.run(_in_bands, searches)

    def fill(task: tuple[int, slice]) -> None:
        number, rows = task
        search, tiles, found = searches[number], layouts[number], results[number]
        nearest = search.in_all(tiles, rows) if tiles else _directly(search, rows)
        found.indices[rows], found.distances[rows] = nearest

    spans = (parallel.spans(len(search.queries), _TASK_QUERIES) for search in searches)
    parallel.run(fill, [(number, rows) for number, own in enumerate(spans) for rows in own])
    return results


def search_mutually(search: Search) -> Found:
    """Search for all the points among themselves, which takes each distance only once."""
    if search.is_tiny:
        return search_exactly([search])[0]
    points, grid = search.points, Grid.around(search.points, search.points)
    edges = np.minimum(
        np.arange(_BLOCKS + 1) * Tiles.WIDTH * -(-len(points) // (_BLOCKS * Tiles.WIDTH)), len(points)
    )
    tiles = Tiles(points, grid, grid.codes(points), np.arange(len(points)), np.diff(edges))
    best = search.shortlists(tiles, slice(None))

    def meet(blocks: tuple[int, int]) -> None:
        asking, asked = np.arange(edges[blocks[0]], edges[blocks[0] + 1]), blocks[1]
        best.meet(asking, len(asking) * (np.arange(_BLOCKS + 1) > asked), mutually=blocks[0] != asked)

    parallel.run(meet, [(block, block) for block in range(_BLOCKS)])
    # As in a tournament, each block has one match in a round, so no two threads write to the same point.
    for turn in range(_BLOCKS):
        parallel.run(
            meet, [(one, other) for one in range(_BLOCKS) if one < (other := (turn - one) % _BLOCKS)]
        )
    return Found(*best.finish())


def _in_bands(search: Search) -> Tiles | None:
    if search.is_tiny:
        return None
    grid, n_points = Grid.around(search.points, search.queries), len(search.points)
    # In the order of a trajectory, every point could be nearer than the last.
    order = np.random.default_rng(0).permutation(n_points)
    sizes = np.diff([*range(0, n_points, _BAND_POINTS), n_points])
    return Tiles(search.points, grid, grid.codes(search.points), order, sizes)


def _directly(search: Search, rows: slice) -> tuple[Array, Array]:
    distances = cdist(search.queries[rows], search.points)
    distances[search.own[rows, None] == np.arange(len(search.points))] = np.inf
    row, least = (
        np.arange(len(distances))[:, None],
        distances.argpartition(search.count - 1)[:, : search.count],
    )
    order = least[row, distances[row, least].argsort()]
    return order, distances[row, order]
