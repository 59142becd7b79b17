"""The MOFA+ model with Gaussian likelihoods (Argelaguet et al. 2018, 2020), by mean-field inference.

In view m, y[n, d] ~ N(Σ_k z[n, k] s[d, k] w[d, k], 1 / τ[d, group of n]), with w ~ N(0, 1 / α[m, k]),
s ~ Bernoulli(θ[m, k]) and z ~ N(0, 1 / β[group, k]). With one group, β is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._limits import require_count
from scpca_ext._linalg.lanczos import Symmetric, top_eigenpairs
from scpca_ext._linalg.signs import signs
from scpca_ext._progress import progress
from scpca_ext._types import Array

from .covariates import group_sums
from .view_data import Tile
from .view_posterior import Gamma, ViewPosterior

_PRUNE_EVERY = 10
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


@dataclass(frozen=True)
class _State:
    views: list[ViewPosterior]
    means: Array
    variances: Array
    relevance: Array
    bounds: tuple[float, ...] = ()

    def strongest(self) -> Array:
        """Give each factor's share of variance in the view where it is largest."""
        return np.max([view.explained(self.means)[0] for view in self.views], axis=0)

    def keeping(self, factors: Array) -> "_State":
        views = [view.keeping(factors) for view in self.views]
        return _State(views, self.means[:, factors], self.variances[:, factors], self.relevance[:, factors])

    def step(self, patterns: list[Array], groups: Array) -> "_State":
        """Update the factors, and then the views in place."""
        means, variances = _update_factors(self.views, patterns, groups, self.relevance)
        # Moving scale between factors and weights leaves the fit alone, and is otherwise very slow.
        sizes = np.sqrt((means**2 + variances).mean(axis=0))
        means, variances = means / sizes, variances / sizes**2
        relevance, bound = _update_group_relevance(means, variances, groups)
        for view in self.views:
            view.rescale(sizes)
        bound += sum(view.update(means, variances) for view in self.views)
        return _State(self.views, means, variances, relevance, (*self.bounds, bound))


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
    units = np.sqrt(
        [sum(tile.values.column_squares().sum() for tile in tiles) for tiles in tiles_by_view] / sizes
    )
    views = [
        ViewPosterior([tile.rescaled(1 / unit) for tile in tiles], count)
        for tiles, unit in zip(tiles_by_view, units, strict=True)
    ]
    means, patterns = _principal_components(views, len(groups), count, random), _patterns(views, groups)
    for view in views:
        view.update(means, np.zeros_like(means))

    with progress("multi-omic factors", None, "iterations") as tracker:

        def climb(state: _State, to_beat: float = -np.inf) -> tuple[_State, bool]:
            for iteration in range(1, max_iter + 1):
                state = state.step(patterns, groups)
                tracker.advance()
                gain = state.bounds[-1] - state.bounds[-2] if len(state.bounds) > _PRUNE_EVERY else np.inf
                is_done = abs(gain) < tol * sizes.sum()
                if gain * _PATIENCE < to_beat - state.bounds[-1]:
                    break
                if is_done or iteration % _PRUNE_EVERY == 0:
                    shares = state.strongest()
                    if not (is_active := shares >= min(min_variance, float(shares.max()))).all():
                        state = state.keeping(is_active).step(patterns, groups)
                    elif is_done:
                        return state, True
            return state, False

        state, converged = climb(
            _State(views, means, np.zeros_like(means), np.ones((groups.max() + 1, count)))
        )
        # Coordinate ascent cannot merge a factor that is split in two, so try without the weakest.
        while converged and state.means.shape[1] > 1:
            shares = state.strongest()
            fewer, has_settled = climb(
                state.keeping(np.arange(len(shares)) != shares.argmin()), state.bounds[-1]
            )
            if not has_settled or fewer.bounds[-1] < state.bounds[-1]:
                break
            state = fewer

    alone, together = zip(*(view.explained(state.means) for view in state.views), strict=True)
    order = np.argsort(-np.sum(alone, axis=0), kind="stable")
    weights = [
        view.means[:, order] * (1 if scale_views else unit)
        for view, unit in zip(state.views, units, strict=True)
    ]
    flips, shares = signs(np.vstack(weights)), np.array(alone).T[order]
    factors = state.means[:, order] * flips
    return Factors(
        factors, [w * flips for w in weights], shares, np.array(together), np.array(state.bounds), converged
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


def _patterns(views: Sequence[ViewPosterior], groups: Array) -> list[Array]:
    """Group the samples by their group and the views they have: those share a posterior precision."""
    labels = np.zeros((len(groups), len(views) + 1), int)
    labels[:, -1] = groups
    for index, view in enumerate(views):
        for tile in view.tiles:
            labels[tile.rows, index] = 1
    codes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]


def _update_factors(
    views: Sequence[ViewPosterior], patterns: list[Array], groups: Array, relevance: Array
) -> tuple[Array, Array]:
    pull, terms = np.zeros((len(groups), relevance.shape[1])), []
    for view in views:
        for tile, precisions in zip(view.tiles, view.precisions, strict=True):
            pull[tile.rows] += tile.values.matmul(view.means * precisions[:, None])
            terms.append((tile, tile.feature_moments(view.means, view.variances, precisions)))
    means, variances = np.empty_like(pull), np.empty_like(pull)
    for rows in patterns:
        precision = np.diag(relevance[groups[rows[0]]])[None]
        for tile, moments in terms:
            if (places := tile.places[rows])[0] >= 0:
                precision = precision + (moments if len(moments) == 1 else moments[places])
        solved = (
            np.linalg.solve(precision[0], pull[rows].T).T
            if len(precision) == 1
            else np.linalg.solve(precision, pull[rows, :, None])[..., 0]
        )
        means[rows], variances[rows] = solved, 1 / np.diagonal(precision, axis1=1, axis2=2)
    return means, variances


def _update_group_relevance(means: Array, variances: Array, groups: Array) -> tuple[Array, float]:
    squares, entropy = means**2 + variances, (1 + np.log(variances)).sum() / 2
    if not groups.any():
        return np.ones((1, means.shape[1])), float(entropy - squares.sum() / 2)
    relevance = Gamma.given(np.bincount(groups)[:, None], group_sums(squares, groups))
    return relevance.mean, relevance.evidence() + float(entropy)
