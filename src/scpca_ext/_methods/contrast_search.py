"""Choosing the contrast's strength on held-out rows, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from scpca_ext import _parallel
from scpca_ext._linalg.lanczos import ConvergenceError, dense_eigenpairs
from scpca_ext._linalg.solvers import explicit_eigenpairs, prefers_lapack
from scpca_ext._matrix import Operator
from scpca_ext._matrix.groups import Scatter
from scpca_ext._progress import progress
from scpca_ext._types import Array

from .covariates import Covariate

ALPHAS = np.array([0, 0.5, 1, 2, 4, 8, 16, 32, 64, 128])
N_FOLDS = 4
SHOWN_AXES = 2
SIGNIFICANT = 0.01  # After correcting for the number of alphas; stricter than usual, as the folds overlap.
LEAST_RATIO = 1.1
ROUGH = 1e-2  # A tolerance for axes that are only compared or drawn.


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
    def best(self) -> int:
        """The position of the best alpha among those with a contrast, or of alpha = 1 if there is none."""
        return int(np.argmax(self.merits * self.is_real if self.is_real.any() else ALPHAS == 1))


def contrast_axes(
    target: Array,
    background: Array,
    alpha: float,
    count: int,
    random: np.random.Generator,
    tolerance: float | None = None,
) -> tuple[Array, Array]:
    """Find the top eigenpairs of `target − alpha * background`."""
    contrast = target - target.dtype.type(alpha) * background
    if not prefers_lapack(len(contrast), count):
        # Eigenvalues near zero have no relative accuracy, so measure them against a typical variance.
        lift = np.trace(target) / len(target)
        contrast.flat[:: len(contrast) + 1] += lift
        try:
            values, vectors = explicit_eigenpairs(contrast, count, random, tolerance)
        except ConvergenceError:  # A large alpha crowds the top of a very wide spectrum.
            values, vectors = dense_eigenpairs(contrast, count)
        return values - lift, vectors
    return dense_eigenpairs(contrast, count)


def search(
    matrix: Operator,
    parts: Sequence[Scatter],
    codes: Array,
    samples: Covariate | None,
    typical_variance: float,
    random: np.random.Generator,
) -> Search:
    """Fit on all folds but one and measure on that one. Part and code `2 * fold + role` has role 0 for the target."""
    totals = [sum(parts[role + 2 :: 2], parts[role]) for role in (0, 1)]
    count, unit = min(SHOWN_AXES, matrix.shape[1]), np.trace(totals[0].products) / totals[0].count
    axes, centres = [], []
    with progress("choosing alpha", len(parts) // 2, "folds") as tracker:
        for fold in range(len(parts) // 2):
            training = [total - parts[2 * fold + role] for role, total in enumerate(totals)]
            target, background = ((part.covariance() / unit).astype(np.float32) for part in training)
            axes.append(rough_path(target, background, count, random))
            centres += [part.sums / part.count @ axes[-1] for part in training]
            tracker.advance()
    projected, used = matrix.uncentred().matmul(np.hstack(axes)), np.flatnonzero(codes >= 0)
    own = (
        projected.reshape(len(codes), len(axes), -1)[used, codes[used] // 2] - np.array(centres)[codes[used]]
    )
    squares, roles = (own**2).reshape(len(used), len(ALPHAS), count).sum(axis=2), codes[used] % 2
    in_target, in_background = (squares[roles == role].mean(axis=0) for role in (0, 1))
    ratios = in_target / np.maximum(in_background, 1e-12 * unit)
    merits = in_target / (in_background + count * typical_variance)
    sides = []
    for role in (0, 1):
        values = squares[roles == role]
        if samples is not None:
            members = samples.take(used[roles == role]).indicators().T
            values = np.log(members @ values / members.sum(axis=1)[:, None] + 1e-12 * unit)
        sides.append(values)
    return Search(ratios, np.minimum(_exceeds(*sides) * len(ALPHAS), 1), merits)


def rough_path(target: Array, background: Array, count: int, random: np.random.Generator) -> Array:
    """Put the leading axes for each of `ALPHAS` side by side."""
    tasks = zip(ALPHAS, random.spawn(len(ALPHAS)), strict=True)
    return np.hstack(
        _parallel.run(
            lambda task: contrast_axes(target, background, task[0], count, task[1], ROUGH)[1], tasks
        )
    )


def _exceeds(first: Array, second: Array) -> Array:
    """Give one-sided p-values by Welch's test, taking neither variance as below the pooled one.

    Squares are skewed, so a small group that happens to have a low mean also has a low variance.
    """
    sizes = np.array([len(first), len(second)])[:, None]
    variances = np.array([first.var(axis=0, ddof=1), second.var(axis=0, ddof=1)])
    errors = np.maximum(
        (variances / sizes).sum(axis=0), np.minimum(variances[0], 4 * variances[1]) * (1 / sizes).sum()
    )
    statistic = (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(np.maximum(errors, np.finfo(float).tiny))
    return special.stdtr(sizes.sum() - 2, -statistic)
