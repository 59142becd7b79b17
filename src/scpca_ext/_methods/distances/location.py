"""The statistic by which PERMANOVA ranks arrangements, which unequal spread does not inflate.

It is (explained − expected) / scale. `expected` is what the units' own variances would explain with no effect,
estimated without bias, and `scale` is proportional to its standard deviation. For two groups this ranks
arrangements as the modified F of Anderson, Walsh, Clarke, Gorley and Guerra-Castro (2017) does. For more, the
scale also allows for one noisy group standing in for all.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from scpca_ext._methods.stats.permutation import by_level
from scpca_ext._methods.stats.projection import NEGLIGIBLE, Projection
from scpca_ext._util import parallel
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .inner_products import VECTORS, InnerProducts
from .plan import Plan

# In the smallest designs the units' own variances can account for anything, and explained − expected is
# always 0. Leaving this share of `expected` out lets the explained sum of squares decide there.
_TIE_BREAK = 1e-4
_IN_CACHE = 2**16  # Values of a task's temporary arrays.

_Parts: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]
"""From rows of arranged codes to what is explained, what is expected, and the scale."""


def location_statistics(products: InnerProducts, plan: Plan) -> Callable[[Array], Array]:
    """Prepare this statistic, and beside it the explained sum of squares, on the units' residuals."""
    squares = products.diagonal
    variances = plan.nuisance.row_variances(squares)
    least_scale = NEGLIGIBLE * np.abs(squares).mean() or 1
    if plan.residuals is None:
        parts = _of_groups(products, plan.codes, plan.nuisance, variances)
    else:
        parts = _of_contrasts(products, plan.residuals, plan.nuisance, variances)

    def statistics(arranged: Array) -> Array:
        explained, expected, scale = parts(arranged)
        excess = explained - (1 - _TIE_BREAK) * expected
        return np.column_stack([excess / np.maximum(scale, least_scale), explained])

    return statistics


def _of_groups(products: InnerProducts, codes: Array, nuisance: Projection, variances: Array) -> _Parts:
    """For labels that move within blocks, with nothing else to adjust for. Only the groups' sums are needed."""
    blocks, sizes = nuisance.blocks, np.bincount(codes)
    n_levels, squares = len(sizes), products.diagonal[:, None]
    n_bytes = 24 * n_levels * (n_levels + len(nuisance.sizes))
    require_memory(n_bytes, f"Comparing {n_levels:,} groups", "Merge the rare ones.")
    # Permuting leaves each block's count of each group as it is, and so all that follows from the counts.
    counts = sparse.coo_array((np.ones(len(codes)), (blocks, codes))).toarray()
    shares = counts / nuisance.sizes[:, None]
    overlaps = np.eye(n_levels) - counts.T @ shares / np.sqrt(np.outer(sizes, sizes))
    within_df = (counts - shares).sum(axis=0) - np.diag(overlaps)
    weights = ((1 - 2 * shares) / sizes + (shares**2 @ (1 / sizes))[:, None]).ravel()
    starts = blocks * n_levels

    def parts(arranged: Array) -> tuple[Array, Array, Array]:
        between = products.group_squares(arranged, n_levels) / sizes
        within = by_level(arranged, n_levels, squares, lambda sums: sums[:, :, 0]) - between
        spreads = _mean_squares(within, within_df)
        scale = np.sqrt(np.abs(np.einsum("ij,ij->i", spreads @ overlaps**2, spreads)))

        def expected(rows: slice) -> Array:
            return weights.take(arranged[rows] + starts) @ variances

        spans = parallel.spans(len(arranged), _IN_CACHE // len(codes))
        return between.sum(axis=1), np.concatenate(parallel.run(expected, spans)), scale

    return parts


def _of_contrasts(products: InnerProducts, values: Array, nuisance: Projection, variances: Array) -> _Parts:
    """For any design, from an orthonormal basis V of each arrangement's residuals."""
    n_units, squares = len(variances), products.diagonal

    def of_some(moved: Array, images: Array) -> Array:
        lengths, rotation = np.linalg.eigh(moved.mT @ moved)
        rotation /= np.sqrt(np.where(lengths > NEGLIGIBLE, lengths, np.inf))[:, None]
        basis, images = moved @ rotation, images @ rotation
        between = basis.mT @ images
        leverage = np.einsum("aij,aij->ai", basis, basis)
        left = squares + np.einsum("aij,aij->ai", basis, basis @ between - 2 * images)
        spreads = _mean_squares(left, 1 - nuisance.leverage - leverage)
        scale = np.linalg.norm(basis.mT @ (basis * spreads[:, :, None]), axis=(1, 2))
        return np.array([np.trace(between, axis1=1, axis2=2), leverage @ variances, scale])

    def of_few(arranged: Array) -> list[Array]:
        columns = nuisance.residuals(values.take(arranged.T, axis=0).reshape(n_units, -1))
        shape = n_units, len(arranged), -1
        moved, images = (side.reshape(shape).swapaxes(0, 1) for side in (columns, products.times(columns)))
        spans = parallel.spans(len(arranged), _IN_CACHE // moved[0].size)
        return parallel.run(lambda rows: of_some(moved[rows], images[rows]), spans)

    def parts(arranged: Array) -> tuple[Array, Array, Array]:
        spans = parallel.spans(len(arranged), VECTORS // values.shape[1])
        explained, expected, scale = np.hstack([part for span in spans for part in of_few(arranged[span])])
        return explained, expected, scale

    return parts


def _mean_squares(squares: Array, df: Array) -> Array:
    """Divide along the last axis. An entry with no degree of freedom, such as a group of one, gets the mean."""
    has_df = df > np.sqrt(NEGLIGIBLE)
    pooled = squares.sum(axis=-1, keepdims=True) / np.maximum(df.sum(axis=-1, keepdims=True), 1)
    return np.where(has_df, squares / np.where(has_df, df, 1), pooled)
