"""Features that only a few samples have. Standardised, they add as much noise as any other, and hide weak signal."""

import numpy as np

from scpca_ext._matrix import Block, Operator, Source
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

# Effective samples that a feature needs. At 10, signal within NK cells stays hidden; at 40, depth shows more.
ENOUGH_SAMPLES = 20
_ENOUGH_SHARE = 0.1  # Of the samples, in a small study. A Gaussian feature reaches a third.
# Share of the variance in rare features that repays a second PCA. Less moves the edge by under a quarter.
_WORTH_REMOVING = 0.25


def common_features(matrix: Operator, clip: float) -> Array | None:
    """Find the features of a standardised, clipped matrix that are not rare, if leaving the rest out would matter."""
    squares = matrix.column_squares()
    enough = min(ENOUGH_SAMPLES, _ENOUGH_SHARE * matrix.shape[0])
    least_removed = _WORTH_REMOVING * squares.sum()
    # No entry adds more than clip² to a sum of squares, so large data are cleared without a pass.
    if squares[squares < enough * clip**2].sum() < least_removed:
        return None
    is_rare = effective_samples(matrix.source) < enough
    common = np.flatnonzero(~is_rare & (squares > 0))
    return common if squares[is_rare].sum() >= least_removed and len(common) > 1 else None


def effective_samples(source: Source) -> Array:
    """Give each feature's (Σd²)² / Σd⁴ for the deviations d from its mean: n over its kurtosis.

    For a gene with like values in a few cells, that is about their number. Unlike a count of non-zero
    values, it is the same after centring and scaling.
    """

    def power_sums(block: Block) -> Array:
        ones, values = np.ones((block.shape[0], 1)), block.stored().astype(np.float64)
        squares = values * values
        cubes = block.with_values(squares * values).sums(ones)[:1]
        return np.vstack([block.sums(ones)[:1], cubes, block.with_values(squares).sums(ones)])

    n_rows = source.shape[0]
    mean, third, second, fourth = source.total(power_sums, (4, source.shape[1])) / n_rows
    central_fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    return n_rows * (second - mean**2) ** 2 / nonzero(central_fourth)
