"""Values that are missing because they are low: the signs of that, and what to put in their place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from scpca_ext._matrix import Block, Source, dense_pieces
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

# Signs are sought once this many features lack this share of their values. With less, the fill hardly matters.
_MIN_FEATURES, _OFTEN = 5, 0.1
# Mean rank, from 0 to 1, of the features that hold the NaN. Chance gives 0.5, and a detection limit 0.1 to 0.25.
_LOW_RANK = 0.35
_BEYOND_CHANCE = 4  # Standard errors. A false alarm stops the call, so it must be far rarer than 5%.
_FLOOR_FEATURES, _FLOOR_VALUES = 100, 12  # Fewer features, or known values of each, do not show their shape.
_NEAR_ZERO = 0.3  # Standard deviations. A floor this close above zero is the natural bound.
# At a cut, half the features have their least value within the expected gap, and their means lie at the expected
# height. Each of these is about 3 standard errors less, for the fewest features.
_AT_CUT, _LEAST_HEIGHT = 0.35, 0.93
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
    if len(often) < _FLOOR_FEATURES or source.shape[0] - np.median(n_missing[often]) < _FLOOR_VALUES:
        return None
    known = _known_values(source.select_columns(often), means[often], n_missing[often])
    return _cut_at_one_floor(known, means[often], n_missing[often], source.shape[0])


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


def _cut_at_one_floor(known: _KnownValues, means: Array, n_missing: Array, n_rows: int) -> str | None:
    """Check that the known values are what is left of Gaussians whose missing shares lay below one floor.

    Skewed values can have a floor of their own, but then their shape has nothing to do with the share of NaN.
    """
    floor = known.least.min()
    # A floor that is itself recorded, as log(0 + 1) is, hides nothing below it.
    if 0 <= floor < _NEAR_ZERO * np.median(known.deviation) or np.median(known.least) == floor:
        return None
    gaps, heights = _above_a_cut(n_missing / n_rows, n_rows - n_missing) * known.deviation
    is_abrupt = np.mean(known.least - floor <= gaps) >= _AT_CUT
    if not is_abrupt or np.median(means - floor - _LEAST_HEIGHT * heights) < 0:
        return None
    if np.median(means - known.least) >= _CUT_SHORT * np.median(known.greatest - means):
        return None
    return f"the known values end abruptly at {floor:.3g}"


def _above_a_cut(shares: Array, n_known: Array) -> Array:
    """Give the median gap from the cut to the least value, and the height of the mean, in deviations of what is left.

    The values are Gaussian, and have lost these shares of their lowest.
    """
    cut = special.ndtri(shares)
    mean = np.exp(-(cut**2) / 2) / np.sqrt(2 * np.pi) / (1 - shares)
    least = special.ndtri(1 - (1 - shares) * 0.5 ** (1 / n_known))
    return np.array([least - cut, mean - cut]) / np.sqrt(1 + cut * mean - mean**2)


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
