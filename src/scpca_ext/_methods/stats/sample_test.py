"""Tests of association in which samples, such as donors, and not rows are the independent units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .covariates import Covariate, group_means, group_sums
from .permutation import (
    Arrangements,
    arrange,
    exchangeable_units,
    explained_under,
    sign_flips,
    value_per_sample,
)

_Scheme: TypeAlias = tuple[Arrangements, Array, Callable[[Array], Array]]
"""The arrangements, the one that was observed, and what gives each component's statistic under them."""


@dataclass(frozen=True)
class SampleTest:
    """P-values from permuting whole samples."""

    pvalues: Array
    familywise: Array
    """Corrected for the number of components, by the maximum statistic (Westfall and Young 1993)."""
    min_pvalue: float


def permute_samples(
    scores: Array, covariate: Covariate, samples: Covariate, n_permutations: int, random: np.random.Generator
) -> SampleTest:
    """Test a covariate with samples, not rows, as the independent units."""
    rows = np.flatnonzero(covariate.known)
    covariate = covariate.take(rows)
    samples = samples.complete().take(rows)
    centred = scores[rows] - scores[rows].mean(axis=0, dtype=np.float64)
    norms = np.linalg.norm(centred, axis=0)
    centred /= nonzero(norms)
    varies_within = covariate.levels is None and value_per_sample(covariate, samples) is None
    scheme = _flip_slopes if varies_within else _exchange_units
    arrangements, as_observed, statistics = scheme(centred, covariate, samples, n_permutations, random)

    def with_maximum(arranged: Array) -> Array:
        each = statistics(arranged)
        return np.stack(np.broadcast_arrays(each, each.max(axis=1, keepdims=True)), axis=1)

    observed = np.repeat(statistics(as_observed[None]), 2, axis=0)
    pvalues, familywise = arrangements.pvalues(observed, with_maximum)
    return SampleTest(pvalues, familywise, arrangements.min_pvalue)


def _exchange_units(
    centred: Array, covariate: Covariate, samples: Covariate, n_permutations: int, random: np.random.Generator
) -> _Scheme:
    unit_of_row, units, strata = exchangeable_units(covariate, samples)
    sums, sizes = group_sums(centred, unit_of_row), np.bincount(unit_of_row)
    arrangements = arrange(units, strata, n_permutations, random)
    return arrangements, units.values, lambda arranged: explained_under(arranged, units.n_levels, sums, sizes)


def _flip_slopes(
    centred: Array, covariate: Covariate, samples: Covariate, n_permutations: int, random: np.random.Generator
) -> _Scheme:
    """Test a number that varies within samples: with no effect, each sample's slope has a random sign."""
    means = group_means(covariate.values, samples.values)
    slopes = group_sums(centred * (covariate.values - means[samples.values])[:, None], samples.values)
    flips = sign_flips(samples.n_levels, n_permutations, random)
    return flips, np.ones(samples.n_levels), lambda signs: (signs @ slopes) ** 2
