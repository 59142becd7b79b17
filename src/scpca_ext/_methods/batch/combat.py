"""Parametric ComBat (Johnson, Li and Rabinovic 2007), from each batch's means and variances alone."""

import numpy as np

from scpca_ext._matrix import CONSTANT
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

_MIN_FEATURES = 3
_SETTLED = 1e-4
_MOST_STEPS = 1000  # A handful settle it, unless an estimate is zero but for rounding.


def require_replicates(batch: Covariate) -> None:
    """Refuse a batch that has no variance to estimate."""
    if len(lone := np.flatnonzero(np.bincount(batch.values) < 2)):
        names = listing(np.array(batch.levels, dtype=object)[lone])
        raise ValueError(f"ComBat needs 2 samples in each batch, and {names} has one. Use method='limma'.")


def shrunk_effects(effects: Array, squares: Array, sizes: Array) -> tuple[Array, Array]:
    """Shrink the batches' (rows') effects and residual sums of squares across the features (columns).

    Returns the shifts in the units of the data, and the spreads relative to the pooled one.
    """
    if effects.shape[1] < _MIN_FEATURES:
        raise ValueError(f"ComBat pools over features, and {effects.shape[1]} vary. Use method='limma'.")
    pooled = squares.sum(axis=0) / sizes.sum()
    if ((squares / pooled).mean(axis=1) <= CONSTANT * sizes).any():
        raise ValueError("ComBat needs variance within every batch, and one has none. Use method='limma'.")
    posteriors = map(_posterior, effects / np.sqrt(pooled), squares / pooled, sizes)
    means, variances = np.swapaxes(list(posteriors), 0, 1)
    return means * np.sqrt(pooled), np.sqrt(variances)


def _posterior(means: Array, squares: Array, size: int) -> tuple[Array, Array]:
    """Estimate one batch under a normal prior on the means and an inverse gamma one on the variances."""
    variances = squares / (size - 1)
    center, spread = means.mean(), means.var()  # Scanpy's divisor; R's sva has one less.
    typical = variances.mean()
    dispersion = variances.var(ddof=1)
    # This is 1 / (the prior's shape − 1), which stays finite when all features vary alike.
    inverse_shape = dispersion / (typical**2 + dispersion)

    current = np.array([means, variances])
    for _ in range(_MOST_STEPS):
        mean = (size * spread * means + current[1] * center) / nonzero(size * spread + current[1])
        deviations = squares + size * (means - mean) ** 2
        variance = (typical + inverse_shape * deviations / 2) / (1 + inverse_shape * size / 2)
        previous, current = current, np.array([mean, variance])
        # Scanpy and sva also test only the positive estimates, so all three stop at the same step.
        if not (np.abs(current - previous) > _SETTLED * previous)[previous > 0].any():
            break
    return mean, variance
