"""Nearest neighbours."""

from collections.abc import Sequence
from functools import cached_property
from math import isqrt

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

# Fewer pairs or queries in a task spend its time in Python, and in repacking the points.
_TASK_PAIRS, _TASK_QUERIES = 250_000, 128
_BAND_POINTS = 32_768  # Their distances from a task's queries take 17 MB.
_RESOLVED = 1e-4  # Of a query's squared length. Float32 knows a squared distance this small to about 0.1%.
# Within either of these, the time saved is not worth a missed neighbour.
_EXACT_POINTS, _EXACT_PAIRS = 10_000, 5_000_000_000
_OVERLAP = 32  # The parts that each point is listed in. More miss fewer neighbours, and take longer.


def nearest_others(searches: Sequence[tuple[Array, Array]], count: int) -> list[Array]:
    """For each pair of points and positions among them, find those points' `count` nearest others, in order.

    Where there are fewer others, the last is repeated.
    """
    found = _search([(points, points[own]) for points, own in searches], count + 1)

    def others(near: Array, own: Array) -> Array:
        # A point need not come first among its own copies, or appear at all.
        itself_last = np.take_along_axis(near, np.argsort(near == own[:, None], kind="stable"), axis=1)
        return itself_last[:, np.minimum(np.arange(count), near.shape[1] - 2)]

    return [others(near, own) for near, (_, own) in zip(found, searches, strict=True)]


def nearest(points: Array, queries: Array, count: int) -> Array:
    """Find each query's `count` nearest points, in order: exactly, unless there are very many of both.

    Then each query meets only the points that have its nearest pivot among their own nearest.
    """
    if len(points) <= _EXACT_POINTS or len(points) * len(queries) <= _EXACT_PAIRS:
        return _search([(points, queries)], count)[0]
    n_pivots = isqrt(_OVERLAP * len(points))
    pivots = points[np.random.default_rng(0).choice(len(points), n_pivots, replace=False)]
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
    indexes = parallel.run(_Points, [points for points, _ in searches])
    tasks = [
        (number, span)
        for number, (points, queries) in enumerate(searches)
        for span in parallel.spans(len(queries), max(_TASK_QUERIES, _TASK_PAIRS // len(points)))
    ]

    def search(task: tuple[int, slice]) -> Array:
        number, span = task
        return indexes[number].nearest(searches[number][1][span], count)

    parts: list[list[Array]] = [[] for _ in searches]
    for (number, _), found in zip(tasks, parallel.run(search, tasks), strict=True):
        parts[number].append(found)
    return [np.vstack(part) for part in parts]


class _Points:
    """Points p as the rows (−2p, |p|²), whose product with (q, 1) is the squared distance from q, less |q|²."""

    def __init__(self, points: Array) -> None:
        self.points, self.center = points, points.mean(axis=0, dtype=np.float64)
        self.unit = float(points.max()) - float(points.min()) or 1.0  # Keeps the squares within float32.
        self.single = self._rows(np.float32)

    def nearest(self, queries: Array, count: int) -> Array:
        """Search in float32, and again in float64 where that cannot tell the neighbours apart."""
        queries = (queries - self.center) / self.unit
        lengths = np.einsum("ij,ij->i", queries, queries)
        found, farthest = _least_products(queries, self.single, count)
        if (is_blurred := farthest + lengths < _RESOLVED * lengths).any():
            found[is_blurred] = _least_products(queries[is_blurred], self.double, count)[0]
        return found

    @cached_property
    def double(self) -> Array:
        return self._rows(np.float64)

    def _rows(self, dtype: Precision) -> Array:
        centred: Array = ((self.points - self.center) / self.unit).astype(dtype)
        return np.column_stack([-2 * centred, np.einsum("ij,ij->i", centred, centred)])


def _least_products(queries: Array, rows: Array, count: int) -> tuple[Array, Array]:
    """Find the rows with the least products with each (q, 1), in order. Also give the last of those products."""
    queries = np.column_stack([queries, np.ones(len(queries))]).astype(rows.dtype)
    places, values = [], []
    for band in parallel.spans(len(rows), _BAND_POINTS):
        products = queries @ rows[band].T
        columns = _candidates(products, count)
        places.append(band.start + columns)
        values.append(np.take_along_axis(products, columns, axis=1))
    kept = np.hstack(values)
    order = np.argsort(kept, axis=1)[:, :count]
    return np.take_along_axis(np.hstack(places), order, axis=1), kept[np.arange(len(kept)), order[:, -1]]


def _candidates(values: Array, count: int) -> Array:
    """List columns that include each row's `count` least, without ordering the whole row.

    The columns are dealt into groups, and those least lie in the `count` groups with the least minima.
    """
    n_rows, n_columns = values.shape
    if (size := isqrt(n_columns // (2 * count))) < 2:
        return np.broadcast_to(np.arange(n_columns), values.shape)
    n_groups = n_columns // size
    minima = values[:, : size * n_groups].reshape(n_rows, size, n_groups).min(axis=1)
    groups = np.argpartition(minima, count - 1, axis=1)[:, None, :count]
    members = (groups + n_groups * np.arange(size)[:, None]).reshape(n_rows, -1)
    return np.hstack([members, np.tile(np.arange(size * n_groups, n_columns), (n_rows, 1))])
