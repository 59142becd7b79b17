"""Exact nearest neighbours."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

_TASK_PAIRS = 2_000_000  # Enough to hide scikit-learn's checks of its input, and few enough to share out.
_TASK_QUERIES = 256  # scikit-learn's own chunk; with fewer, its products slow down.


def nearest_others(searches: Sequence[tuple[Array, Array]], count: int) -> list[Array]:
    """For each pair of points and positions among them, find those points' `count` nearest others, in order.

    Where there are fewer others, the last is repeated.
    """
    from sklearn.neighbors import NearestNeighbors

    openmp = _openmp()

    def search(task: tuple[int, slice]) -> Array:
        points, queries = searches[task[0]]
        queries, n_found = queries[task[1]], min(count + 1, len(points))
        with openmp.limit(limits=1):
            index = NearestNeighbors(n_neighbors=n_found, algorithm="brute").fit(points)
            found = index.kneighbors(points[queries], return_distance=False)
        # A point need not come first among its own copies, or appear at all.
        others = np.take_along_axis(found, np.argsort(found == queries[:, None], kind="stable"), axis=1)
        return others[:, np.minimum(np.arange(count), n_found - 2)]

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
