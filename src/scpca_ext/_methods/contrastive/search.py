"""Choosing the contrast's strength on held-out rows, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from scpca_ext._linalg.lanczos import ConvergenceError, dense_eigenpairs
from scpca_ext._linalg.solvers import explicit_eigenpairs, prefers_lapack
from scpca_ext._matrix import Operator, Scatter
from scpca_ext._methods.stats.covariates import Covariate, group_means
from scpca_ext._util import parallel
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

ALPHAS = np.array([0, 0.5, 1, 2, 4, 8, 16, 32, 64, 128])
N_FOLDS = 4
SHOWN_AXES = 2
SIGNIFICANT = 0.01  # After correcting for the number of alphas; stricter than usual, as the folds overlap.
LEAST_RATIO = 1.1
_NEGLIGIBLE = 1e-10
_ROUGH = 1e-2  # A tolerance for axes that are only compared or drawn.


@dataclass(frozen=True)
class Search:
    """For each of `ALPHAS`: target over background variance on held-out rows, and a corrected p-value."""

    ratios: Array
    pvalues: Array
    merits: Array
    """The ratio with a typical feature's variance added below. The bare ratio keeps rising with alpha,
    on axes where the background has vanished and little of the target is left."""

    @property
    def is_real(self) -> Array:
        """Which alphas give a contrast."""
        return (self.pvalues <= SIGNIFICANT) & (self.ratios >= LEAST_RATIO)

    @property
    def is_found(self) -> bool:
        """Whether any alpha does."""
        return bool(self.is_real.any())

    @property
    def best(self) -> int:
        """The position of the best alpha among those with a contrast, or of alpha = 1 if there is none."""
        return int(np.argmax(self.merits * self.is_real if self.is_found else ALPHAS == 1))


def contrast_axes(
    target: Array,
    background: Array,
    alpha: float,
    count: int,
    random: np.random.Generator,
    tolerance: float | None = None,
) -> tuple[Array, Array]:
    """Find the top eigenpairs of `target − alpha * background`."""
    contrast = background * target.dtype.type(-alpha)
    contrast += target
    if prefers_lapack(len(contrast), count):
        return dense_eigenpairs(contrast, count)
    # Eigenvalues near zero have no relative accuracy, so measure them against a typical variance.
    lift = np.trace(target) / len(target)
    contrast.flat[:: len(contrast) + 1] += lift
    try:
        values, vectors = explicit_eigenpairs(contrast, count, random, tolerance)
    except ConvergenceError:  # A large alpha crowds the top of a very wide spectrum.
        values, vectors = dense_eigenpairs(contrast, count)
    return values - lift, vectors


def search(
    matrix: Operator,
    parts: Sequence[Scatter],
    totals: Sequence[Scatter],
    codes: Array,
    samples: Covariate | None,
    typical_variance: float,
    random: np.random.Generator,
) -> Search:
    """Fit on all folds but one, and measure on that one.

    Part and code `2 * fold + role` has role 0 for the target. `totals` sums each role's parts.
    """
    count = min(SHOWN_AXES, matrix.shape[1])
    axes, centres = [], []
    with progress("choosing alpha", len(parts) // 2, "folds") as tracker:
        for fold in range(len(parts) // 2):
            target, background = (total - parts[2 * fold + role] for role, total in enumerate(totals))
            axes.append(rough_path(target.covariance(), background.covariance(), count, random))
            centres += [target.means[0] @ axes[-1], background.means[0] @ axes[-1]]
            tracker.advance()

    used = np.flatnonzero(codes >= 0)
    folds, roles = np.divmod(codes[used], 2)
    projected = matrix.uncentred().matmul(np.hstack(axes)).reshape(len(codes), len(axes), -1)
    held_out = projected[used, folds] - np.array(centres)[codes[used]]
    squares = (held_out**2).reshape(len(used), len(ALPHAS), count).sum(axis=2)
    sides = [squares[roles == role] for role in (0, 1)]
    in_target, in_background = (side.mean(axis=0) for side in sides)
    floor = _NEGLIGIBLE * typical_variance
    if samples is not None:
        units = [samples.take(used[roles == role]).values for role in (0, 1)]
        sides = [np.log(group_means(side, own) + floor) for side, own in zip(sides, units, strict=True)]
    return Search(
        ratios=in_target / np.maximum(in_background, floor),
        pvalues=np.minimum(_exceeds(*sides) * len(ALPHAS), 1),
        merits=in_target / (in_background + count * typical_variance),
    )


def rough_path(target: Array, background: Array, count: int, random: np.random.Generator) -> Array:
    """Put the leading axes for each of `ALPHAS` side by side."""
    unit = np.trace(target) + np.trace(background) or 1
    target, background = (np.divide(c, unit, out=np.empty(c.shape, np.float32)) for c in (target, background))

    def axes(task: tuple[float, np.random.Generator]) -> Array:
        return contrast_axes(target, background, task[0], count, task[1], _ROUGH)[1]

    return np.hstack(parallel.run(axes, zip(ALPHAS, random.spawn(len(ALPHAS)), strict=True)))


def _exceeds(first: Array, second: Array) -> Array:
    """Give one-sided p-values by Welch's test, with the second variance raised towards the first.

    Squares are skewed, so a small background that happens to have a low mean also has a low variance.
    """
    sizes = np.array([len(first), len(second)])[:, None]
    variances = np.array([first.var(axis=0, ddof=1), second.var(axis=0, ddof=1)])
    separate = (variances / sizes).sum(axis=0)
    pooled = np.minimum(variances[0], 4 * variances[1]) * (1 / sizes).sum()
    errors = np.maximum(separate, pooled)
    statistic = (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(np.maximum(errors, np.finfo(float).tiny))
    return special.stdtr(sizes.sum() - 2, -statistic)
