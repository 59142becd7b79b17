"""Nearest neighbours."""

from collections.abc import Sequence
from functools import cache
from math import isqrt

import numpy as np
from threadpoolctl import ThreadpoolController

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

_TASK_PAIRS = 2_000_000  # Enough to hide scikit-learn's checks of its input, and few enough to share out.
_TASK_QUERIES = 256  # scikit-learn's own chunk; with fewer, its products slow down.
_EXACT_POINTS, _EXACT_PAIRS = (
    10_000,
    5_000_000_000,
)  # Within either, the time saved is not worth a missed neighbour.
_OVERLAP = 32  # The parts that each point is listed in. More miss fewer neighbours, and take longer.


def nearest_others(searches: Sequence[tuple[Array, Array]], count: int) -> list[Array]:
    """For each pair of points and positions among them, find those points' `count` nearest others, in order.

    Where there are fewer others, the last is repeated.
    """
    found = _search([(points, points[own]) for points, own in searches], count + 1)
    # A point need not come first among its own copies, or appear at all.
    return [
        np.take_along_axis(near, np.argsort(near == own[:, None], kind="stable"), axis=1)[
            :, np.minimum(np.arange(count), near.shape[1] - 2)
        ]
        for near, (_, own) in zip(found, searches, strict=True)
    ]


def nearest(points: Array, queries: Array, count: int) -> Array:
    """Find each query's `count` nearest points, in order: exactly, unless there are very many of both.

    Then each query meets only the points that have its nearest pivot among their own nearest.
    """
    if len(points) <= _EXACT_POINTS or len(points) * len(queries) <= _EXACT_PAIRS:
        return _search([(points, queries)], count)[0]
    pivots = points[
        np.random.default_rng(0).choice(len(points), isqrt(_OVERLAP * len(points)), replace=False)
    ]
    listed = _search([(pivots, points)], _OVERLAP)[0].ravel()
    lists = _members(listed, len(pivots))
    usable = np.flatnonzero([len(entries) >= count for entries in lists])
    asking = _members(usable[_search([(pivots[usable], queries)], 1)[0][:, 0]], len(pivots))
    found = np.empty((len(queries), count), np.intp)

    def search_part(part: int) -> None:
        rows, candidates = asking[part], lists[part] // _OVERLAP
        found[rows] = candidates[_search([(points[candidates], queries[rows])], count)[0]]

    parallel.run(search_part, [int(part) for part in usable if len(asking[part])])
    return found


def _members(codes: Array, n_groups: int) -> list[Array]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=n_groups))[:-1])


def _search(searches: Sequence[tuple[Array, Array]], count: int) -> list[Array]:
    """For each pair of points and queries, find up to `count` nearest points."""
    from sklearn.neighbors import NearestNeighbors

    openmp = _openmp()

    def search(task: tuple[int, slice]) -> Array:
        points, queries = searches[task[0]]
        with openmp.limit(limits=1):
            index = NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points)
            return index.kneighbors(queries[task[1]], return_distance=False)

    tasks = [
        (number, span)
        for number, (points, queries) in enumerate(searches)
        for span in parallel.spans(len(queries), max(_TASK_QUERIES, _TASK_PAIRS // len(points)))
    ]
    parts: list[list[Array]] = [[] for _ in searches]
    for (number, _), found in zip(tasks, parallel.run(search, tasks), strict=True):
        parts[number].append(found)
    return [np.vstack(part) for part in parts]


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
