"""Values that are missing because they are low: the signs of that, and what to put in their place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scpca_ext._matrix import Block, Source, dense_pieces
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

# Signs are sought once this many features lack this share of their values. With less, the fill hardly matters.
_MIN_FEATURES, _OFTEN = 5, 0.1
# Mean rank, from 0 to 1, of the features that hold the NaN. Chance gives 0.5, and a detection limit 0.1 to 0.25.
_LOW_RANK = 0.35
_BEYOND_CHANCE = 4  # Standard errors. A false alarm stops the call, so it must be far rarer than 5%.
_FLOOR_FEATURES = 100  # Fewer skewed features can share a floor by chance.
# Standard deviations within which features' least values count as one floor. Gaussian tails end about 1 apart.
_AT_FLOOR = 0.3
# The same, times the number of values. At a cut that is about 2, while a tail that thins out falls ever further behind.
_AT_CUT = 8
# Reach below the mean over reach above it. A Gaussian has 1, and one that has lost its lowest fifth about 0.5.
_CUT_SHORT = 0.65


@dataclass(frozen=True)
class _KnownValues:
    """Of each feature. One with no known value has infinite bounds."""

    least: Array
    greatest: Array
    deviation: Array


def low_values(source: Source, means: Array, n_missing: Array) -> Array:
    """Go one standard deviation below each feature's least value, but not below the least of the matrix.

    The least value itself would erase a feature that is steady in one group and absent from another.
    The matrix's would make an outlier of each chance dropout in an abundant feature.
    """
    known = _known_values(source, means, n_missing)
    return np.where(np.isfinite(known.least), np.maximum(known.least - known.deviation, known.least.min()), 0)


def sign_of_detection_limit(source: Source, means: Array, n_missing: Array) -> str | None:
    """Say in words what shows that low values are the missing ones, if anything does."""
    seen = n_missing < source.shape[0]
    often = np.flatnonzero(seen & (n_missing >= _OFTEN * source.shape[0]))
    if len(often) < _MIN_FEATURES:
        return None
    if sign := _lower_features_miss_more(means[seen], n_missing[seen] / source.shape[0]):
        return sign
    if len(often) < _FLOOR_FEATURES:
        return None
    known = _known_values(source.select_columns(often), means[often], n_missing[often])
    return _cut_at_one_floor(known, means[often], source.shape[0] - n_missing[often])


def _lower_features_miss_more(means: Array, shares: Array) -> str | None:
    ordered = np.sort(means)
    ranks = (ordered.searchsorted(means, "left") + ordered.searchsorted(means, "right")) / (2 * len(means))
    shortfall = 0.5 - np.average(ranks, weights=shares)
    standard_error = ranks.std() * shares.std() / shares.mean() / np.sqrt(len(means))
    if shortfall <= max(0.5 - _LOW_RANK, _BEYOND_CHANCE * standard_error):
        return None
    return (
        f"the less abundant half of the features lacks {shares[ranks < 0.5].mean():.0%} of its values, "
        f"and the other half {shares[ranks >= 0.5].mean():.0%}"
    )


def _cut_at_one_floor(known: _KnownValues, means: Array, n_known: Array) -> str | None:
    floor, deviation = known.least.min(), np.median(known.deviation)
    # Zero is a natural bound, and a floor that is itself recorded, as log(0 + 1) is, hides nothing below it.
    if 0 <= floor < _AT_FLOOR * deviation or np.median(known.least) == floor:
        return None
    if np.median(known.least) - floor >= min(_AT_FLOOR, _AT_CUT / np.median(n_known)) * deviation:
        return None
    if np.median(means - known.least) >= _CUT_SHORT * np.median(known.greatest - means):
        return None
    return f"the known values end abruptly at {floor:.3g}"


def _known_values(source: Source, means: Array, n_missing: Array) -> _KnownValues:
    prepare = source.prepare

    def measure(raw: Block) -> Array:
        found: list[Array] = []
        for values, _ in dense_pieces(prepare(raw)):
            is_known = ~np.isnan(values)  # R's NA is a signalling NaN, which `np.fmin` would not skip.
            filled = np.where(is_known, values, means)
            least = filled.min(axis=0, where=is_known, initial=np.inf)
            greatest = filled.max(axis=0, where=is_known, initial=-np.inf)
            found = [_merged([*found, np.array([least, greatest, np.square(filled - means).sum(axis=0)])])]
        return found[0]

    def add(batch: Sequence[Block], totals: list[Any]) -> None:
        totals[0] = [_merged([*totals[0], *parallel.run(measure, batch)])]

    # Bounds cannot be summed, so each of dask's tasks gives a list, and those are joined.
    def nothing() -> list[Any]:
        return [[]]

    least, greatest, squares = _merged(source.fold(add, nothing)[0])
    return _KnownValues(least, greatest, np.sqrt(squares / np.maximum(source.shape[0] - n_missing - 1, 1)))


def _merged(parts: Any) -> Array:
    least, greatest, squares = np.swapaxes(parts, 0, 1)
    return np.array([least.min(axis=0), greatest.max(axis=0), squares.sum(axis=0)])
