"""PERMANOVA (Anderson 2001; McArdle and Anderson 2001) and its test of dispersion (Anderson 2006)."""

from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._methods.stats.covariates import Covariate, group_means, group_sums
from scpca_ext._methods.stats.permutation import (
    Arrangements,
    arrange,
    exchangeable_units,
    explained_under,
    value_per_sample,
)
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .geometry import Points
from .gower import ALL_EQUAL
from .inner_products import InnerProducts, inner_products
from .pairwise import Distances

_EQUAL_SPREADS = 1e-8  # Distances are roots of differences, so rounding leaves this much of the typical one.


@dataclass(frozen=True)
class Test:
    """A pseudo-F statistic with its permutation p-value."""

    statistic: float
    r2: float
    pvalue: float


@dataclass(frozen=True)
class Permanova:
    """The test of location and, for a factor, the test of spread with each group's mean distance to its centroid."""

    location: Test
    arrangements: Arrangements
    dispersion: Test | None = None
    spreads: Array | None = None


def permanova(
    geometry: Points | Distances,
    covariate: Covariate,
    strata: Covariate | None,
    samples: Covariate | None,
    n_permutations: int,
    random: np.random.Generator,
) -> Permanova:
    """Test a complete covariate, permuting rows or whole samples, within any strata."""
    unit_of_row, units, blocks = _units(covariate, strata, samples)
    arrangements = _arrange(units, blocks, n_permutations, random)
    orders = np.vstack([units.values, arrangements.values])
    sizes = np.bincount(unit_of_row)
    n_rows = len(unit_of_row)
    n_coefficients = max(1, covariate.n_levels - 1)

    def test(explained: Array, total: float) -> Test:
        r2 = float(explained[0] / total)
        statistic = r2 / (1 - r2) * (n_rows - 1 - n_coefficients) / n_coefficients if r2 < 1 else np.inf
        return Test(statistic, r2, float(arrangements.pvalues(explained[0], explained[1:])))

    products = inner_products(geometry, n_coefficients if samples is None else 0)
    if not (total := products.diagonal.sum()) > 0:
        raise ValueError(ALL_EQUAL)
    by_unit = products if samples is None else products.pooled(unit_of_row)
    location = test(by_unit.explained(orders, units.n_levels, sizes), total)
    if covariate.levels is None:
        return Permanova(location, arrangements)

    spread = _distances_to_centroids(products, covariate.values)
    means = group_means(spread, covariate.values)
    if spread.std() <= _EQUAL_SPREADS * np.sqrt(total / n_rows):
        return Permanova(location, arrangements, Test(0.0, 0.0, 1.0), means)
    centred = spread - spread.mean()
    explained = explained_under(orders, units.n_levels, group_sums(centred[:, None], unit_of_row), sizes)
    return Permanova(location, arrangements, test(explained[:, 0], float(centred @ centred)), means)


def _arrange(
    units: Covariate, blocks: Array, n_permutations: int, random: np.random.Generator
) -> Arrangements:
    if units.levels is not None:  # The arrangements can be the largest array here.
        units = replace(units, values=units.values.astype(np.min_scalar_type(-units.n_levels)))
    n_bytes = 2 * n_permutations * units.values.nbytes
    require_memory(n_bytes, f"{n_permutations:,} permutations", "Lower n_permutations.")
    arrangements = arrange(units, blocks, n_permutations, random)
    if len(arrangements.values) == 1 and arrangements.is_exhaustive:
        raise ValueError(
            f"obs[{units.name!r}] is constant within each stratum, so permuting within them changes nothing. "
            "Pass that column as `sample_key` in place of `strata`."
        )
    return arrangements


def _units(
    covariate: Covariate, strata: Covariate | None, samples: Covariate | None
) -> tuple[Array, Covariate, Array]:
    """Return each row's exchangeable unit, the units' values, and the blocks within which they move."""
    n_rows = len(covariate.values)
    unit_of_row = np.arange(n_rows)
    units = covariate
    blocks = np.zeros(n_rows, int)
    if samples is not None:
        if covariate.levels is None and value_per_sample(covariate, samples.complete()) is None:
            raise ValueError(
                f"obs[{covariate.name!r}] varies within {samples.name!r}, so whole samples cannot be permuted. "
                f"Pass strata={samples.name!r} to permute within them."
            )
        unit_of_row, units, blocks = exchangeable_units(covariate, samples.complete())
    if strata is None:
        return unit_of_row, units, blocks
    stratum = np.empty(len(blocks), int)
    stratum[unit_of_row] = strata.complete().values
    if (stratum[unit_of_row] != strata.values).any():
        raise ValueError(
            f"Some samples span several levels of {strata.name!r}. Choose strata that hold whole samples."
        )
    return unit_of_row, units, blocks * strata.n_levels + stratum


def _distances_to_centroids(products: InnerProducts, codes: Array) -> Array:
    """As vegan's `betadisper`, imaginary axes subtract from the squared distance."""
    sizes = np.bincount(codes)
    own = products.within_group(codes) / sizes[codes]
    return np.sqrt(np.abs(products.diagonal - 2 * own + (np.bincount(codes, own) / sizes)[codes]))
