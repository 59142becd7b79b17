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
N_FOLDS = 4  # Each costs ten eigenproblems. With fewer, the axes are fitted on too little of the data.
SHOWN_AXES = 2
SIGNIFICANT = 0.01  # After correcting for the number of alphas.
# Weaker evidence is enough to prefer an alpha. With few donors, the picture would otherwise turn on the seed.
_SUGGESTIVE = 0.1
LEAST_RATIO = 1.1  # With thousands of rows a smaller excess is significant, yet invisible in a plot.
# Each unit also helps to fit the other folds' axes, so their results rise and fall together. This factor on the
# variance brings false contrasts between donors to about `SIGNIFICANT`; a larger one would cost power.
_FOLD_OVERLAP = 4 / 3
_MOST_SKEW = 4  # Raising the background's variance by more would hide a contrast that comes of a few rows.
_NEGLIGIBLE = 1e-10  # Of a typical variance.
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
    def is_found(self) -> bool:
        """Whether any alpha gives a contrast."""
        return bool(((self.pvalues <= SIGNIFICANT) & (self.ratios >= LEAST_RATIO)).any())

    @property
    def best(self) -> int:
        """The position of the best alpha among those that may have a contrast, or of alpha = 1 if none may."""
        is_candidate = (self.pvalues <= _SUGGESTIVE) & (self.ratios >= LEAST_RATIO)
        return int(np.argmax(self.merits * is_candidate if is_candidate.any() else ALPHAS == 1))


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


def search_alphas(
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
        for role, rows in enumerate((roles == 0, roles == 1)):
            units = samples.take(used[rows]).values
            sides[role] = np.log(_unit_variances(held_out[rows], units, folds[rows]) + floor)
    pvalues = _exceeds(sides[0], sides[1], 1 if samples is None else _FOLD_OVERLAP)
    return Search(
        ratios=in_target / np.maximum(in_background, floor),
        pvalues=np.minimum(pvalues * len(ALPHAS), 1),
        merits=in_target / (in_background + count * typical_variance),
    )


def rough_path(target: Array, background: Array, count: int, random: np.random.Generator) -> Array:
    """Put the leading axes for each of `ALPHAS` side by side."""
    unit = np.trace(target) + np.trace(background) or 1
    target, background = (np.divide(c, unit, out=np.empty(c.shape, np.float32)) for c in (target, background))

    def axes(task: tuple[float, np.random.Generator]) -> Array:
        return contrast_axes(target, background, task[0], count, task[1], _ROUGH)[1]

    return np.hstack(parallel.run(axes, zip(ALPHAS, random.spawn(len(ALPHAS)), strict=True)))


def _unit_variances(held_out: Array, units: Array, folds: Array) -> Array:
    """Give each unit's mean square for each alpha, less the part that is error in the centre it is measured from.

    That centre is the mean of the other folds' units, so a group of few units would seem to vary more.
    """
    sizes, fold = np.bincount(units).astype(float), group_means(folds, units).round().astype(int)
    others, squared = (terms.sum() - np.bincount(fold, terms)[fold] for terms in (sizes, sizes**2))
    error = squared / others**2  # The centre's variance, as a share of that between units.
    from_centre = (error / (1 + error))[:, None] * group_means(held_out, units) ** 2
    squares = group_means(held_out**2, units) - from_centre
    return squares.reshape(len(sizes), len(ALPHAS), -1).sum(axis=2)


def _exceeds(first: Array, second: Array, inflation: float) -> Array:
    """Give one-sided p-values by a t test, with the largest of three estimates of its variance, inflated.

    Welch's fails when a few units happen to agree, and Student's when the variances differ. The third raises
    the second variance towards the first: squares are skewed, so a low mean comes with a low variance.
    """
    sizes = np.array([len(first), len(second)])[:, None]
    variances = np.array([first.var(axis=0, ddof=1), second.var(axis=0, ddof=1)])
    separate = (variances / sizes).sum(axis=0)
    pooled = ((sizes - 1) * variances).sum(axis=0) / (sizes.sum() - 2)
    raised = np.minimum(variances[0], _MOST_SKEW * variances[1])
    errors = inflation * np.maximum(separate, np.maximum(pooled, raised) * (1 / sizes).sum())
    statistic = (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(np.maximum(errors, np.finfo(float).tiny))
    return special.stdtr(sizes.sum() - 2, -statistic)
