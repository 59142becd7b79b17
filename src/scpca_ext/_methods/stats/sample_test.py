"""Tests of association in which samples, such as donors, and not rows are the independent units."""

from dataclasses import dataclass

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
    if covariate.levels is None and value_per_sample(covariate, samples) is None:
        arrangements, observed, null = _flip_slopes(centred, covariate, samples, n_permutations, random)
    else:
        unit_of_row, units, strata = exchangeable_units(covariate, samples)
        arrangements = arrange(units, strata, n_permutations, random)
        sums = group_sums(centred, unit_of_row)
        sizes = np.bincount(unit_of_row)
        observed = explained_under(units.values[None], units.n_levels, sums, sizes)[0]
        null = explained_under(arrangements.values, units.n_levels, sums, sizes)
    familywise = arrangements.pvalues(observed, null.max(axis=1, keepdims=True))
    return SampleTest(arrangements.pvalues(observed, null), familywise, arrangements.min_pvalue)


def _flip_slopes(
    centred: Array, covariate: Covariate, samples: Covariate, n_permutations: int, random: np.random.Generator
) -> tuple[Arrangements, Array, Array]:
    """Test a number that varies within samples: with no effect, each sample's slope has a random sign."""
    means = group_means(covariate.values, samples.values)
    slopes = group_sums(centred * (covariate.values - means[samples.values])[:, None], samples.values)
    flips = sign_flips(samples.n_levels, n_permutations, random)
    return flips, slopes.sum(axis=0) ** 2, (flips.values @ slopes) ** 2
