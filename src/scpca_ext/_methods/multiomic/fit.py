"""The MOFA+ model with Gaussian likelihoods (Argelaguet et al. 2018, 2020), by mean-field inference.

In view m, y[n, d] ~ N(Σ_k z[n, k] s[d, k] w[d, k], 1 / τ[d, group of n]), with w ~ N(0, 1 / α[m, k]),
s ~ Bernoulli(θ[m, k]) and z ~ N(0, 1 / β[group, k]). With one group, β is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._linalg.lanczos import Symmetric, top_eigenpairs
from scpca_ext._linalg.signs import signs
from scpca_ext._util.arguments import require_count
from scpca_ext._util.progress import Progress, progress
from scpca_ext._util.types import Array

from .factor_posterior import Posterior
from .view_data import Tile
from .view_posterior import ViewPosterior

_PRUNE_EVERY = 10  # Steps. Pruning sooner saves work, but may drop a factor that has yet to grow.
_MOMENTUM_DELAY = 3  # Nesterov's schedule. A shorter delay gathers pace sooner, and overshoots more often.
_PATIENCE = 200  # A trial is given up if this many steps at its present pace would not catch up.


@dataclass(frozen=True)
class Factors:
    """Factors by falling variance explained, with one weight matrix for each view."""

    factors: Array
    weights: list[Array]
    variance_ratio: Array
    """Factors x views."""
    total_variance_ratio: Array
    elbo: Array
    converged: bool


def multiomic_factors(
    tiles_by_view: Sequence[Sequence[Tile]],
    groups: Array,
    n_factors: int,
    scale_views: bool,
    min_variance: float,
    max_iter: int,
    tol: float,
    random: np.random.Generator,
) -> Factors:
    """Fit the model, dropping factors that explain less than `min_variance` or do not raise the bound."""
    n_features = sum(tiles[0].values.shape[1] for tiles in tiles_by_view)
    count = min(require_count("n_factors", n_factors), len(groups) - 1, n_features)
    require_count("max_iter", max_iter)
    sizes = np.array([sum(tile.n_known.sum() for tile in tiles) for tiles in tiles_by_view])
    squares = [sum(tile.values.column_squares().sum() for tile in tiles) for tiles in tiles_by_view]
    units = np.sqrt(squares / sizes)
    views = [
        ViewPosterior([tile.rescaled(1 / unit) for tile in tiles], count)
        for tiles, unit in zip(tiles_by_view, units, strict=True)
    ]
    start = Posterior.starting_at(_principal_components(views, len(groups), count, random), views, groups)
    with progress("multi-omic factors", None, "iterations") as tracker:
        state, converged = _Ascent(min_variance, max_iter, tol * sizes.sum(), tracker).best_from(start)
    return _ordered(state, np.ones_like(units) if scale_views else units, converged)


@dataclass(frozen=True)
class _Ascent:
    """Coordinate ascent on the evidence bound, with pruning, and momentum that restarts if the bound falls."""

    min_variance: float
    max_iter: int
    least_gain: float
    tracker: Progress

    def best_from(self, start: Posterior) -> tuple[Posterior, bool]:
        state, converged = self.climb(start)
        # Coordinate ascent cannot merge a factor that is split in two, so try without the weakest.
        while converged and state.means.shape[1] > 1:
            shares = state.strongest()
            others = np.arange(len(shares)) != shares.argmin()
            fewer, has_settled = self.climb(state.keeping(others), to_beat=state.bounds[-1])
            if not has_settled or fewer.bounds[-1] < state.bounds[-1]:
                break
            state = fewer
        return state, converged

    def climb(self, state: Posterior, to_beat: float = -np.inf) -> tuple[Posterior, bool]:
        earlier, streak = state, 0  # The streak counts the steps since the momentum was last dropped.
        for _ in range(self.max_iter):
            self.tracker.advance()
            is_plain = not streak
            later = state.step(earlier, streak / (streak + _MOMENTUM_DELAY))
            if not is_plain and later.bounds[-1] < state.bounds[-1]:
                streak = 0
                continue
            earlier, state = state, later
            gain = state.bounds[-1] - state.bounds[-2] if len(state.bounds) > _PRUNE_EVERY else np.inf
            if gain * _PATIENCE < to_beat - state.bounds[-1]:
                break
            is_slow = abs(gain) < self.least_gain
            streak = 0 if is_slow else streak + 1
            # A step with momentum can gain little by overshooting, so only a plain one ends the climb.
            is_done = is_slow and is_plain
            if is_done or len(state.bounds) % _PRUNE_EVERY == 0:
                shares = state.strongest()
                is_active = shares >= min(self.min_variance, float(shares.max()))
                if not is_active.all():
                    earlier = state = state.keeping(is_active).step()
                    streak = 0
                elif is_done:
                    return state, True
        return state, False


def _ordered(state: Posterior, units: Array, converged: bool) -> Factors:
    """Sort the factors by variance explained, fix their signs, and give the weights their views' units."""
    alone, together = zip(*(view.explained(state.means) for view in state.views), strict=True)
    order = np.argsort(-np.sum(alone, axis=0), kind="stable")
    weights = [view.means[:, order] * unit for view, unit in zip(state.views, units, strict=True)]
    flips = signs(np.vstack(weights))
    return Factors(
        factors=state.means[:, order] * flips,
        weights=[own * flips for own in weights],
        variance_ratio=np.array(alone).T[order],
        total_variance_ratio=np.array(together),
        elbo=np.array(state.bounds),
        converged=converged,
    )


def _principal_components(
    views: Sequence[ViewPosterior], n_samples: int, count: int, random: np.random.Generator
) -> Array:
    def apply(vectors: Array) -> Array:
        out = np.zeros_like(vectors)
        for tile in (tile for view in views for tile in view.tiles):
            out[tile.rows] += tile.values.matmul(tile.values.rmatmul(vectors[tile.rows]))
        return out

    _, vectors = top_eigenpairs(
        Symmetric(apply, n_samples, np.float64), count, random, tolerance=1e-2, block=max(16, count)
    )
    return vectors * np.sqrt(n_samples)
