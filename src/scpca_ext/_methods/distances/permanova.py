"""PERMANOVA (Anderson 2001; McArdle and Anderson 2001) and its test of dispersion (Anderson 2006)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scpca_ext._methods.stats.covariates import group_means, group_sums
from scpca_ext._methods.stats.permutation import explained_under
from scpca_ext._util.types import Array

from .geometry import Points
from .gower import ALL_EQUAL
from .inner_products import InnerProducts, inner_products
from .location import location_statistics
from .pairwise import Distances
from .plan import Plan

_EQUAL_SPREADS = 1e-8  # Distances are roots of differences, so rounding leaves this much of the typical one.
_NO_RESIDUAL = 1e-12  # Of the total sum of squares.


@dataclass(frozen=True)
class Test:
    """The classical pseudo-F and R², with a permutation p-value."""

    statistic: float
    r2: float
    pvalue: float


@dataclass(frozen=True)
class Permanova:
    """The test of location and, for a factor, the test of spread with each group's mean distance to its centroid."""

    location: Test
    classical_pvalue: float
    """From the same permutations, taking the spread to be equal."""
    dispersion: Test | None = None
    spreads: Array | None = None


def permanova(geometry: Points | Distances, plan: Plan) -> Permanova:
    """Carry out the plan on these distances."""
    products = inner_products(geometry, 0 if plan.pools_rows else plan.degrees_of_freedom)
    if not (total := float(products.diagonal.sum())) > 0:
        raise ValueError(ALL_EQUAL)
    if plan.covariates.rank > 1:
        products = products.residuals(plan.covariates)
    if (unexplained := float(products.diagonal.sum())) <= _NO_RESIDUAL * total:
        raise ValueError(
            "The covariates explain all of the distances, so nothing is left to test. Use fewer."
        )

    to_group = products.within_group(plan.variable.values) if plan.variable.levels else np.empty(0)
    if plan.contrasts is None:
        explained = float(
            (np.bincount(plan.variable.values, to_group) / np.bincount(plan.variable.values)).sum()
        )
    else:
        explained = float(np.vdot(plan.contrasts, products.times(plan.contrasts)))
    distances, statistics = None, []
    if plan.variable.levels:
        distances, unbiased = _distances_to_centroids(products, plan, to_group)
        if distances.std() > _EQUAL_SPREADS * np.sqrt(total / len(distances)):
            statistics.append(_spread_statistic(unbiased, plan))
    statistics.insert(0, location_statistics(_of_units(products, plan), plan))

    def together(arranged: Array) -> Array:
        return np.hstack([statistic(arranged) for statistic in statistics])

    observed = together(plan.codes[None])[0]
    pvalue, classical, *of_spread = plan.arrangements.pvalues(observed, together).tolist()
    residual_df = len(plan.unit_of_row) - plan.covariates.rank - plan.degrees_of_freedom
    location = Test(
        _f(explained, unexplained, plan.degrees_of_freedom, residual_df), explained / total, pvalue
    )
    if distances is None:
        return Permanova(location, classical)
    dispersion = _anova(distances, plan.variable.values, *of_spread) if of_spread else Test(0.0, 0.0, 1.0)
    return Permanova(location, classical, dispersion, group_means(distances, plan.variable.values))


def _of_units(products: InnerProducts, plan: Plan) -> InnerProducts:
    """Go from the rows' residuals to those of the units, each of which counts once."""
    if plan.pools_rows:
        return products.averaged(plan.unit_of_row).residuals(plan.nuisance)
    return products if plan.nuisance.rank == plan.covariates.rank else products.residuals(plan.nuisance)


def _f(explained: float, total: float, df: int, residual_df: int) -> float:
    """Distances that are not Euclidean can make the residual negative, and F is then as vegan has it."""
    residual = total - explained
    return explained / df / (residual / residual_df) if abs(residual) > _NO_RESIDUAL * total else np.inf


def _anova(values: Array, codes: Array, pvalue: float) -> Test:
    centred, sizes = values - values.mean(), np.bincount(codes)
    explained, total = float(sizes @ group_means(centred, codes) ** 2), float(centred @ centred)
    return Test(_f(explained, total, len(sizes) - 1, len(codes) - len(sizes)), explained / total, pvalue)


def _distances_to_centroids(products: InnerProducts, plan: Plan, to_group: Array) -> tuple[Array, Array]:
    """Return them as they are, and without the bias that comes of a sample being part of its own centroid.

    As in vegan's `betadisper`, imaginary axes subtract from the squared distance, down to zero. The unbiased square
    is the inner product of the ways to two centroids: the group's, and that of its other units.
    """
    codes, units, squares = plan.variable.values, plan.unit_of_row, products.diagonal
    to_unit = products.within_group(units) if plan.pools_rows else squares
    size, group_square = np.bincount(codes)[codes], np.bincount(codes, to_group)[codes]
    plain = squares - 2 * to_group / size + group_square / size**2

    n_others = size - np.bincount(units)[units]
    has_others = n_others > 0
    shared = (group_square - np.bincount(units, to_group)[units]) / size - (to_group - to_unit)
    unbiased = np.sqrt(np.maximum(squares - to_group / size + shared / np.maximum(n_others, 1), 0))
    unbiased[~has_others] = unbiased[has_others].mean() if has_others.any() else 0
    return np.sqrt(np.maximum(plain, 0)), unbiased


def _spread_statistic(distances: Array, plan: Plan) -> Callable[[Array], Array]:
    sums = group_sums(plan.covariates.residuals(distances[:, None]), plan.unit_of_row)
    sizes, n_levels = np.bincount(plan.unit_of_row), plan.units.n_levels
    levels = np.zeros(plan.codes.max() + 1, np.min_scalar_type(-n_levels))
    levels[plan.codes] = plan.units.values
    return lambda arranged: explained_under(
        arranged if plan.residuals is None else levels[arranged], n_levels, sums, sizes
    )
