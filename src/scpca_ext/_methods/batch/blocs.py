"""Blocs: sets of batches that mix among themselves and not with each other, as the plates of two experiments do.

Every cell of a bloc has neighbours from other batches, so mixing alone looks fair while the type is split in two.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scpca_ext._util.types import Array

from .mixing import APART, FAIR_SIZE, NEIGHBORS, Mixing

_LEAST_BATCHES = 2  # One batch that lies apart shows in its own mixing.


@dataclass(frozen=True)
class Bloc:
    """The smaller of the two sets into which the batches of one type fall."""

    groups: Array
    mixing: float
    """With the other set, as a mean over the pairs of batches."""


def loose_blocs(mixing: Mixing) -> list[Bloc]:
    """Find the blocs that lie apart from the rest of their type, the loosest first."""
    return sorted((bloc for bloc in _blocs(mixing) if bloc.mixing < APART), key=lambda bloc: bloc.mixing)


def _blocs(mixing: Mixing) -> Iterator[Bloc]:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    sampled = mixing.sampled
    own, theirs = sampled.of_row[mixing.queries], sampled.of_row[mixing.neighbors]
    n_queries = np.bincount(own, minlength=len(sampled.sizes))
    is_judged = (sampled.sizes >= FAIR_SIZE) & (n_queries > 0)
    for kind in np.flatnonzero(np.bincount(sampled.types[is_judged]) >= 2 * _LEAST_BATCHES):
        groups = np.flatnonzero(is_judged & (sampled.types == kind))
        n = len(groups)
        place = np.full(len(is_judged), n)  # All other groups share the last place.
        place[groups] = np.arange(n)
        rows = place[own] < n
        edges = place[own[rows], None] * (n + 1) + place[theirs[rows]]
        links = np.bincount(edges.ravel(), minlength=n * (n + 1)).reshape(n, n + 1)[:, :n]
        shares = sampled.sizes[groups] / (sampled.sizes + sampled.n_others - 1)[groups]
        expected = np.outer(n_queries[groups] * NEIGHBORS, shares)
        pairs = squareform((links + links.T) / (expected + expected.T), checks=False)
        root = hierarchy.to_tree(hierarchy.linkage(pairs.max() - pairs, "average"))
        smaller = min(root.left, root.right, key=lambda side: side.count)
        if smaller.count >= _LEAST_BATCHES:
            yield Bloc(groups[np.sort(smaller.pre_order())], float(pairs.max() - root.dist))
