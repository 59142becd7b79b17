"""The sign rule."""

from collections.abc import Callable

import numpy as np

from scpca_ext._util.types import Array

_TIED = 1e-5  # Relative difference that rounding can decide either way.


def signs(loadings: Array, scores_of: Callable[[int], Array] | None = None) -> Array:
    """Return ±1 for each component, so that its loading of largest magnitude becomes positive.

    Where a positive and a negative loading tie, as they do for two scaled features, the scores are
    made right-skewed, which depends on neither the solver nor the order of the features.
    """
    highest = loadings.max(axis=0)
    lowest = -loadings.min(axis=0)
    result = np.where(highest >= lowest, 1.0, -1.0)
    for tied in np.flatnonzero(np.abs(highest - lowest) < _TIED * highest):
        column = loadings[:, tied]
        values = (column if scores_of is None else scores_of(int(tied))).astype(np.float64)
        cubes = (values / (np.abs(values).max() or 1)) ** 3
        if abs(cubes.sum()) > _TIED * np.abs(cubes).sum():
            result[tied] = np.sign(cubes.sum())
        else:
            result[tied] = np.sign(column[np.argmax(np.abs(column) > (1 - _TIED) * highest[tied])])
    return result
