"""Which cells to find neighbours for, and among which, when there are too many to pair them all."""

import numpy as np

from scpca_ext._util.types import Array

# The cells to search among outnumber those to search for by its square. Sparse neighbourhoods flatter mixing.
_DEPTH = 3
_LEAST_QUERIES = 30  # In a group, so that its mean is known to about 0.05.


def stratified_sample(
    groups: Array, sizes: Array, strata: Array, n_pairs: float, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return the rows to search among, in random order within each stratum, and which of them to search for.

    `groups` codes each row, and `sizes` and `strata` describe each group. About `n_pairs` distances
    are then needed. Small groups are kept whole.
    """
    totals = np.bincount(strata, sizes)
    side = np.sqrt(n_pairs * totals / totals.sum())
    most_queries = np.where(totals <= side, totals, side / _DEPTH)
    in_proportion = np.ceil(sizes * (most_queries / totals)[strata])
    n_queries = np.minimum(sizes, np.maximum(in_proportion, _LEAST_QUERIES))
    # Of very many groups, a random choice is searched for.
    chosen = np.minimum(1, side / np.bincount(strata, n_queries))
    n_queries *= random.random(len(sizes)) < np.where(totals <= side, 1, chosen)[strata]
    searched = side**2 / np.maximum(np.bincount(strata, n_queries), 1)
    n_kept = np.maximum(n_queries, np.ceil(sizes * (searched / totals)[strata]))

    shuffled = random.permutation(len(groups))
    shuffled_groups = groups[shuffled].astype(np.min_scalar_type(len(sizes)))
    by_group = np.argsort(shuffled_groups, kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[by_group] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    kept = np.flatnonzero(ranks < n_kept[shuffled_groups])
    kept = kept[np.argsort(strata[shuffled_groups[kept]], kind="stable")]
    return shuffled[kept], ranks[kept] < n_queries[shuffled_groups[kept]]
