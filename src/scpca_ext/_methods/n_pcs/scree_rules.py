"""Rules that choose a number of components from their variances alone."""

import numpy as np

from scpca_ext._util.types import Array

CLEAR_BEND = 0.25  # Depth below the chord, as a share of the curve's height. Noise alone bends by about 0.15.
CLEAR_DROP = 1.5  # Fold drop in variance before the bend. A flatter curve can bend sharply by chance.
_NEARLY_TIED = 0.75  # Ratio of two variances above which resampling readily mixes their components.
# Customary: a graph suffers less from a few noise components than from lost signal.
NEIGHBOUR_RANGE = 30, 50


class NoChoiceError(ValueError):
    """A rule finds no number for these data."""


def elbow(variances: Array) -> int:
    """Count the components before the point where log variance lies furthest below its chord."""
    curve = np.log(variances[variances > 0])
    depth = np.linspace(curve[0], curve[-1], len(curve)) - curve
    corner = int(depth.argmax())
    if depth[corner] <= CLEAR_BEND * (curve[0] - curve[-1]) or curve[0] - curve[corner] < np.log(CLEAR_DROP):
        raise NoChoiceError(
            f"The {len(variances)} stored variances have no clear elbow. That does not mean there is no "
            "signal: use method='parallel', which tests each component against noise."
        )
    return corner


def cumulative(ratios: Array, threshold: float) -> int:
    """Count the components that together first reach a share of the variance."""
    if not 0 < threshold <= 1:
        raise ValueError(f"threshold={threshold!r} must be a share above 0 and at most 1, such as 0.8.")
    reached = np.cumsum(ratios) >= threshold - 1e-6
    if not reached.any():
        raise NoChoiceError(
            f"The {len(ratios)} stored components hold {ratios.sum():.1%} of the variance, short of "
            f"{threshold:.0%}. In single-cell data the rest is mostly noise: use method='parallel', or "
            "lower `threshold`."
        )
    return int(reached.argmax()) + 1


def gavish_donoho(variances: Array, total: float, shape: tuple[int, int]) -> int:
    """Count the components above the optimal hard threshold for white noise (Gavish and Donoho 2014)."""
    short, long = sorted((shape[0] - 1, shape[1]))
    beta = short / long
    if len(variances) > short // 2:
        omega = 0.56 * beta**3 - 0.95 * beta**2 + 1.82 * beta + 1.43
        median = np.sqrt(variances[[(short - 1) // 2, short // 2]]).mean()
        return int((np.sqrt(variances) > omega * median).sum())
    # The median is not stored, so the noise level comes from the variance outside the chosen components.
    optimum = 2 * (beta + 1) + 8 * beta / (beta + 1 + np.sqrt(beta**2 + 14 * beta + 1))
    count = 0
    while True:
        noise = max(total - variances[:count].sum(), 0) / ((short - count) * (long - count))
        if (above := int((variances > optimum * long * noise).sum())) <= count:
            return count
        count = above


def for_purpose(variances: Array, n_signal: int, purpose: str) -> int:
    """Apply the customary numbers: 2 or 3 to look at, and 30 to 50 ahead of neighbours or integration."""
    available = int(np.count_nonzero(variances))
    if purpose != "view":
        return min(int(np.clip(n_signal, *NEIGHBOUR_RANGE)), available)
    # If the third is nearly as large as the second, which of them is shown is nearly arbitrary.
    is_tied = min(n_signal, available) >= 3 and variances[2] >= _NEARLY_TIED * variances[1]
    return 3 if is_tied else min(2, available)
