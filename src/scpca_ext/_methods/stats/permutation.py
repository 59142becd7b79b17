"""Rearrangements of labels for permutation tests: all of them where they are few, else a random sample."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from math import lgamma

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .covariates import Covariate, group_sums

_TIE = 1e-10  # Equivalent arrangements give the same statistic only up to rounding.
_GROUPS_AT_ONCE = 2048  # Their sums stay in the cache.
_CODES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Arrangements:
    """Rows of rearranged values, one value for each unit."""

    values: Array
    is_exhaustive: bool
    min_pvalue: float
    """The smallest p-value that the design and the number of arrangements allow."""

    def pvalues(self, observed: Array, null: Array) -> Array:
        """Compare statistics with their values under each arrangement, one arrangement a row."""
        as_large = (null >= observed - _TIE * np.abs(observed)).sum(axis=0)
        itself = 0 if self.is_exhaustive else 1
        return np.maximum((as_large + itself) / (len(null) + itself), self.min_pvalue)


def arrange(
    units: Covariate, strata: Array, n_permutations: int, random: np.random.Generator
) -> Arrangements:
    """Rearrange the units' values within each stratum."""
    values = units.values
    order = np.argsort(strata, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    counts = [np.unique(values[rows], return_counts=True)[1] for rows in members]
    log_total = sum(lgamma(count.sum() + 1) - sum(lgamma(c + 1) for c in count) for count in counts)
    is_exhaustive = bool(log_total <= np.log(n_permutations + 1.5))
    if is_exhaustive:
        each = product(*(list(_distinct_orders(values[rows])) for rows in members))
        arranged = np.array([np.concatenate(parts) for parts in each])[:, np.argsort(order)]
    else:
        arranged = np.empty((n_permutations, len(values)), values.dtype)
        for rows in members:
            arranged[:, rows] = random.permuted(
                np.broadcast_to(values[rows], (n_permutations, len(rows))), axis=1
            )
    by_design = float(np.exp(min(0.0, _log_symmetries(units, members) - log_total)))
    return Arrangements(
        arranged, is_exhaustive, by_design if is_exhaustive else max(by_design, 1 / (n_permutations + 1))
    )


def sign_flips(n_units: int, n_permutations: int, random: np.random.Generator) -> Arrangements:
    """Give each unit a sign, for a statistic that does not change when all signs do."""
    if n_units <= np.log2(n_permutations + 1):
        return Arrangements(np.array(list(product((1.0, -1.0), repeat=n_units))), True, 2.0 ** (1 - n_units))
    signs = random.choice([1.0, -1.0], (n_permutations, n_units))
    return Arrangements(signs, False, max(2.0 ** (1 - n_units), 1 / (n_permutations + 1)))


def explained_under(arranged: Array, n_levels: int, sums: Array, sizes: Array) -> Array:
    """Compute each column's explained sum of squares under each arrangement, from the units' centred sums."""
    if not n_levels:
        centred = arranged - (arranged @ sizes / sizes.sum())[:, None]
        return (centred @ sums) ** 2 / (centred**2 @ sizes)[:, None]
    with_sizes = np.column_stack([sums, sizes])

    def explained(rows: slice) -> Array:
        count = rows.stop - rows.start
        groups = arranged[rows].T + n_levels * np.arange(count)
        totals = group_sums(with_sizes, groups, n_levels * count).reshape(count, n_levels, -1)
        return (totals[:, :, :-1] ** 2 / totals[:, :, -1:]).sum(axis=1)

    together = min(_GROUPS_AT_ONCE // n_levels, _CODES_AT_ONCE // len(sizes))
    return np.vstack(parallel.run(explained, parallel.spans(len(arranged), together)))


def value_per_sample(covariate: Covariate, samples: Covariate) -> Covariate | None:
    """Return each sample's value, or `None` if the covariate varies within one."""
    values = np.empty(samples.n_levels, covariate.values.dtype)
    values[samples.values] = covariate.values
    is_constant = (values[samples.values] == covariate.values).all()
    return Covariate(covariate.name, values, covariate.levels) if is_constant else None


def exchangeable_units(covariate: Covariate, samples: Covariate) -> tuple[Array, Covariate, Array]:
    """Group rows into units that move as one: a sample, or its part with one level of a factor.

    Returns each row's unit, the units' values, and their strata. Whole samples are exchanged with one
    another; the parts of a sample only among themselves, as in a paired test.
    """
    if (whole := value_per_sample(covariate, samples)) is not None:
        return samples.values, whole, np.zeros(samples.n_levels, int)
    pairs, unit_of_row = np.unique(
        samples.values * covariate.n_levels + covariate.values, return_inverse=True
    )
    sample, level = np.divmod(pairs, covariate.n_levels)
    strata = np.where(np.bincount(sample)[sample] > 1, sample, -1)
    return unit_of_row, Covariate(covariate.name, level, covariate.levels), strata


def _distinct_orders(values: Array) -> Iterator[Array]:
    first = values == values[0]
    if first.all():
        yield values
        return
    rests = list(_distinct_orders(values[~first]))
    for places in combinations(range(len(values)), int(first.sum())):
        others = np.ones(len(values), bool)
        others[list(places)] = False
        for rest in rests:
            arranged = np.full_like(values, values[0])
            arranged[others] = rest
            yield arranged


def _log_symmetries(units: Covariate, members: list[Array]) -> float:
    """Count arrangements that only rename levels or mirror a number, and so tie with the observed one."""
    values = units.values
    if units.levels is None:
        mirrored = values.min() + values.max() - values
        tolerance = _TIE * np.ptp(values)
        is_symmetric = all(
            np.abs(np.sort(values[r]) - np.sort(mirrored[r])).max() <= tolerance for r in members
        )
        return float(np.log(2) * is_symmetric)
    profiles = np.array([np.bincount(values[rows], minlength=units.n_levels) for rows in members]).T
    return sum(lgamma(count + 1) for count in Counter(map(tuple, profiles)).values())
