"""Rearrangements of labels for permutation tests: all of them where they are few, else a random sample."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice, product

import numpy as np
from scipy.special import gammaln

from scpca_ext._util import parallel
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

from .covariates import Covariate, group_sums

_TIE = 1e-10  # Equivalent arrangements give the same statistic only up to rounding.
_GROUPS_AT_ONCE = 2048  # Their sums stay in the cache.
# Arrangements are made and used in batches, which bounds the memory. A batch is drawn in parts, each by one
# thread from its own seed. Smaller parts would leave a statistic's vector lanes empty, or spend their time in Python.
_PARTS_PER_BATCH = 8
_LEAST_PER_PART = 32
_VALUES_PER_PART = 2**18


@dataclass(frozen=True)
class Arrangements:
    """Rearranged values, one for each unit. They are never all held at once."""

    batches: Callable[[], Iterator[Array]]
    """Yields a few at a time, as rows; the same ones on every call."""
    count: int
    is_exhaustive: bool
    min_pvalue: float
    """The smallest p-value that the design and the number of arrangements allow."""

    def pvalues(self, observed: Array, statistics: Callable[[Array], Array]) -> Array:
        """Compare statistics with their values under each arrangement, for which `statistics` gives a row."""
        as_large = np.zeros(observed.shape, int)
        with progress("permuting", self.count, "permutations") as tracker:
            for batch in self.batches():
                as_large += (statistics(batch) >= observed - _TIE * np.abs(observed)).sum(axis=0)
                tracker.advance(len(batch))
        itself = 0 if self.is_exhaustive else 1
        return np.maximum((as_large + itself) / (self.count + itself), self.min_pvalue)


def log_arrangements(values: Array, strata: Array) -> float:
    """Give the logarithm of the number of distinct ways to rearrange the values within each stratum."""
    codes = np.unique(values, return_inverse=True)[1]
    repeats = np.unique(strata * (codes.max() + 1) + codes, return_counts=True)[1]
    return float(gammaln(np.unique(strata, return_counts=True)[1] + 1).sum() - gammaln(repeats + 1).sum())


def arrange(
    units: Covariate,
    strata: Array,
    n_permutations: int,
    random: np.random.Generator,
    codes: Array | None = None,
) -> Arrangements:
    """Rearrange the units' values, or codes that stand for them, within each stratum.

    Codes may tell more units apart, but they do not lower the smallest p that the values allow.
    """
    values = units.values if codes is None else codes
    if values.dtype.kind == "i":  # Narrow codes are the fastest to copy.
        values = values.astype(np.min_scalar_type(-1 - values.max()))
    order = np.argsort(strata, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    log_total = log_arrangements(values, strata)
    log_distinct = log_total if codes is None else log_arrangements(units.values, strata)
    by_design = float(np.exp(min(0.0, _log_symmetries(units, members) - log_distinct)))
    if log_total <= np.log(n_permutations + 1.5):
        mixed = [rows for rows in members if np.ptp(values[rows])]
        return _listed(lambda: _all_orders(values, mixed), len(values), round(np.exp(log_total)), by_design)

    # Strata of one size are shuffled in one call.
    sizes = sorted({len(rows) for rows in members})
    stacks = [np.array([rows for rows in members if len(rows) == size]) for size in sizes]
    places = np.argsort(np.concatenate(stacks, axis=None))
    is_in_order = len(stacks) == 1 and (np.diff(places) > 0).all()

    def draw(count: int, random: np.random.Generator) -> Array:
        copies = (np.repeat(values[stack][None], count, axis=0) for stack in stacks)
        parts = [random.permuted(copy, axis=2, out=copy).reshape(count, -1) for copy in copies]
        return parts[0] if is_in_order else np.hstack(parts).take(places, axis=1)

    return _sampled(draw, len(values), n_permutations, by_design, random)


def sign_flips(n_units: int, n_permutations: int, random: np.random.Generator) -> Arrangements:
    """Give each unit a sign, for a statistic that does not change when all signs do."""
    by_design = 2.0 ** (1 - n_units)
    if n_units <= np.log2(n_permutations + 1):
        return _listed(lambda: product((1.0, -1.0), repeat=n_units), n_units, 2**n_units, by_design)

    def draw(count: int, random: np.random.Generator) -> Array:
        return random.choice([1.0, -1.0], (count, n_units))

    return _sampled(draw, n_units, n_permutations, by_design, random)


def by_level(arranged: Array, n_levels: int, values: Array, summary: Callable[[Array], Array]) -> Array:
    """Sum the rows of `values` by level under each arrangement, and summarise arrangements x levels x columns."""

    def summarised(rows: slice) -> Array:
        count = rows.stop - rows.start
        groups = np.add(arranged[rows].T, n_levels * np.arange(count), order="C")
        return summary(group_sums(values, groups, n_levels * count).reshape(count, n_levels, -1))

    together = min(_GROUPS_AT_ONCE // n_levels, _part_size(len(values)))
    return np.concatenate(parallel.run(summarised, parallel.spans(len(arranged), together)))


def explained_under(arranged: Array, n_levels: int, sums: Array, sizes: Array) -> Array:
    """Compute each column's explained sum of squares under each arrangement, from the units' centred sums."""
    if not n_levels:
        centred = arranged - (arranged @ sizes / sizes.sum())[:, None]
        return (centred @ sums) ** 2 / (centred**2 @ sizes)[:, None]
    with_sizes = np.column_stack([sums, sizes])
    return by_level(arranged, n_levels, with_sizes, lambda t: (t[:, :, :-1] ** 2 / t[:, :, -1:]).sum(axis=1))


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
    crossed = samples.values * covariate.n_levels + covariate.values
    pairs, unit_of_row = np.unique(crossed, return_inverse=True)
    sample, level = np.divmod(pairs, covariate.n_levels)
    strata = np.where(np.bincount(sample)[sample] > 1, sample, -1)
    return unit_of_row, Covariate(covariate.name, level, covariate.levels), strata


def _part_size(n_units: int) -> int:
    return _LEAST_PER_PART * max(1, _VALUES_PER_PART // (_LEAST_PER_PART * n_units))


def _listed(
    every: Callable[[], Iterator[object]], n_units: int, count: int, by_design: float
) -> Arrangements:
    def batches() -> Iterator[Array]:
        remaining = every()
        while batch := list(islice(remaining, _PARTS_PER_BATCH * _part_size(n_units))):
            yield np.array(batch)

    return Arrangements(batches, count, True, by_design)


def _sampled(
    draw: Callable[[int, np.random.Generator], Array],
    n_units: int,
    count: int,
    by_design: float,
    random: np.random.Generator,
) -> Arrangements:
    seed, size = int(random.integers(2**63)), _part_size(n_units)
    starts = range(0, count, size)

    def part(start: int) -> Array:
        return draw(min(size, count - start), np.random.default_rng([seed, start]))

    def batches() -> Iterator[Array]:
        for first in range(0, len(starts), _PARTS_PER_BATCH):
            yield np.vstack(parallel.run(part, starts[first : first + _PARTS_PER_BATCH]))

    return Arrangements(batches, count, False, max(by_design, 1 / (count + 1)))


def _all_orders(values: Array, members: list[Array]) -> Iterator[Array]:
    if not members:
        yield values
        return
    for order in _distinct_orders(values[members[0]]):
        arranged = values.copy()
        arranged[members[0]] = order
        yield from _all_orders(arranged, members[1:])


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
        asymmetries = (np.abs(np.sort(values[rows]) - np.sort(mirrored[rows])).max() for rows in members)
        is_symmetric = max(asymmetries) <= _TIE * np.ptp(values)
        return float(np.log(2) * is_symmetric)
    profiles = np.array([np.bincount(values[rows], minlength=units.n_levels) for rows in members]).T
    return float(sum(gammaln(count + 1) for count in Counter(map(tuple, profiles)).values()))
