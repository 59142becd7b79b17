"""Nearest neighbours: exact, unless there are very many points and very many queries."""

from collections.abc import Sequence

import numpy as np

from scpca_ext._util.types import Array

from .exact import Found, Search, search_exactly, search_mutually
from .lists import search_in_lists

# Within any of these, the time saved is not worth a missed neighbour.
_EXACT_POINTS, _EXACT_QUERIES, _EXACT_PAIRS = 10_000, 5000, 5_000_000_000
_EXACT_GRAPH = 30_000  # Points that all seek each other. Beyond, the lists are over twice as fast.


def nearest(points: Array, queries: Array, count: int) -> Array:
    """Find each query's `count` nearest points, in order, or all if there are fewer."""
    return find_nearest(points, queries, count, np.random.default_rng(0)).indices


def find_nearest(points: Array, queries: Array, count: int, random: np.random.Generator) -> Found:
    """Find them with their distances."""
    search = Search.of(points, queries, np.full(len(queries), -1), min(count, len(points)))
    is_exact = len(points) <= _EXACT_POINTS or len(queries) <= max(_EXACT_QUERIES, _EXACT_PAIRS / len(points))
    return search_exactly([search])[0] if is_exact else search_in_lists(search, random)


def nearest_others(searches: Sequence[tuple[Array, Array]], count: int) -> list[Array]:
    """For each pair of points and positions among them, find those points' `count` nearest others, exactly.

    Where there are fewer others, the last is repeated.
    """
    wanted = [Search.of(points, points[own], own, min(count, len(points) - 1)) for points, own in searches]
    found = [near.indices for near in search_exactly(wanted)]
    return [near[:, np.minimum(np.arange(count), near.shape[1] - 1)] for near in found]


def find_all_others(points: Array, count: int, random: np.random.Generator) -> Found:
    """Find every point's `count` nearest others. There must be so many."""
    search = Search.of(points, points, np.arange(len(points)), count)
    return search_mutually(search) if len(points) <= _EXACT_GRAPH else search_in_lists(search, random)
