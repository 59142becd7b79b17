"""Whether the batches lie far enough apart for a neighbour graph to split them."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._methods.stats.permutation import arrange, exchangeable_units
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .blocs import Bloc, loosest_bloc
from .effects import without_biology
from .mixing import NEIGHBORS, Mixing

MIXED = 0.8
MIXED_IN_GROUP = 0.5  # One group may fall further than the whole before it makes a cluster of its own.
_MIXED_BLOC = MIXED_IN_GROUP / 2  # Lower still, as the bloc is the worst of many that could be formed.
# Shares of all cells. Real donors always leave a smaller pocket somewhere. With types, rare ones are judged on their
# own, so this is only a safety net; without, nothing else would show them.
_ISLANDS_WITH_TYPES, _ISLANDS_WITHOUT = 0.01, 0.002
_SIGNIFICANT = 0.01  # Strict, as the test of the components has used most of the 5% already.
_PAIRS = 2e8  # Distances for mixing: half a second, and every pair of 14,000 cells.
_PAIRS_FOR_BIOLOGY = 1e7  # This is only a mean over types, which a thousand cells give to about 0.01.
_RELABELLINGS = 199
UNLABELLED = "(no label)"


@dataclass(frozen=True)
class Separation:
    """Mixing, with the names of its groups and what it shows."""

    mixing: Mixing
    batch: Covariate
    types: Covariate | None
    """`None` if neighbours were sought among all cells."""
    comparable: float
    """The share of cells whose type also occurs in another batch."""
    is_low: bool
    is_found: bool
    """Whether mixing is low, and lower than chance could make it."""
    unmixed: Array
    """The groups to name, worst first."""
    on_islands: Array
    """Each group's cells that form a cluster of one batch, where that is the only finding; else zeros."""
    bloc: Bloc | None
    """Batches that lie apart together, where that is the only finding."""

    @property
    def worst(self) -> float:
        """The mixing of the worst group of a fair size, or NaN."""
        fair = self.mixing.by_group[self.mixing.is_fair]
        return float(fair.min()) if len(fair) else np.nan

    @property
    def is_apart(self) -> Array:
        """Which groups were found not to mix, in any of these ways."""
        is_apart = self.on_islands > 0
        is_apart[self.unmixed if self.bloc is None else self.bloc.groups] = True
        return is_apart


def measure_separation(
    scores: Array,
    batch: Covariate,
    biology: Covariate | None,
    samples: Covariate | None,
    random: np.random.Generator,
) -> Separation:
    """Measure mixing for a complete batch, and test it by moving rows, or else whole `samples`."""
    types, comparable = _types(biology), 1.0
    if types is None:
        scores = without_biology(scores, biology)
    else:
        mixing = Mixing.of(scores, batch.values, types.values, _PAIRS, random)
        comparable = float(np.average(mixing.groups.n_others > 0, weights=mixing.groups.sizes))
    if types is None or np.isnan(mixing.overall):
        types, mixing = None, Mixing.of(scores, batch.values, np.zeros_like(batch.values), _PAIRS, random)

    is_low_overall = mixing.overall < MIXED
    is_unmixed = mixing.is_fair & (mixing.by_group < MIXED_IN_GROUP)
    is_found = is_low = bool(is_low_overall or is_unmixed.any())
    if is_low and samples is not None:
        is_found = _relabelled_pvalue(mixing, batch, samples, random) <= _SIGNIFICANT
    elif is_low:
        overall, by_group = mixing.shuffle_test(random)
        is_unmixed &= by_group * mixing.is_fair.sum() <= _SIGNIFICANT
        is_found = bool((is_low_overall and overall <= _SIGNIFICANT) or is_unmixed.any())
    # A type that is split makes little difference to a mean, if it has no label of its own.
    on_islands = np.zeros(len(is_unmixed)) if is_found else mixing.cells_on_islands()
    least = (_ISLANDS_WITHOUT if types is None else _ISLANDS_WITH_TYPES) * len(scores)
    on_islands *= on_islands.sum() > max(NEIGHBORS, least)
    bloc = None if is_found or on_islands.any() else loosest_bloc(mixing)
    bloc = bloc if bloc and bloc.mixing < _MIXED_BLOC else None
    if on_islands.any() or bloc:
        is_low, is_found = True, samples is None
    unmixed = np.flatnonzero(is_unmixed)
    unmixed = unmixed[np.argsort(mixing.by_group[unmixed], kind="stable")]
    return Separation(mixing, batch, types, comparable, is_low, is_found, unmixed, on_islands, bloc)


def biology_kept(scores: Array, biology: Covariate, random: np.random.Generator) -> float:
    """Measure how well neighbours agree in their biology: 0 as by chance, and 1 entirely.

    Every type counts the same, so that the loss of a rare one shows. A number is cut into five equal parts.
    """
    scores, biology = scores[biology.known], biology.take(biology.known)
    codes = biology.values
    if biology.levels is None:
        fifths = np.digitize(codes, np.quantile(codes, [0.2, 0.4, 0.6, 0.8]), right=True)
        codes = np.unique(fifths, return_inverse=True)[1]
    by_type = Mixing.of(scores, codes, np.zeros_like(codes), _PAIRS_FOR_BIOLOGY, random).by_group
    return np.nan if np.isnan(by_type).all() else float(1 - np.nanmean(by_type))


def _types(biology: Covariate | None) -> Covariate | None:
    """Give unlabelled cells a type of their own: they are in the graph too."""
    if biology is None or biology.levels is None:
        return None
    codes = np.where(biology.known, biology.values, biology.n_levels)
    return Covariate(biology.name, codes, (*biology.levels, UNLABELLED)).without_unused_levels()


def _relabelled_pvalue(
    mixing: Mixing, batch: Covariate, samples: Covariate, random: np.random.Generator
) -> float:
    unit_of_row, units, strata = exchangeable_units(batch, samples)
    arrangements = arrange(units, strata, _RELABELLINGS, random)
    own = unit_of_row[mixing.rows]

    def apartness(labellings: Array) -> Array:
        overall = parallel.run(lambda values: mixing.overall_with(values[own].astype(np.intp)), labellings)
        return -np.array(overall)[:, None]

    return float(arrangements.pvalues(apartness(units.values[None])[0], apartness)[0])
