"""The variational posterior of the factors, with those of all views; `multiomic` states the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._methods.stats.covariates import group_sums
from scpca_ext._util.types import Array

from .view_data import as_index
from .view_posterior import Gamma, ViewPosterior


@dataclass(frozen=True)
class Posterior:
    """The factors' means, variances and relevance in each group, and the bound after each step so far."""

    views: list[ViewPosterior]
    groups: Array
    patterns: list[Array | slice]
    means: Array
    variances: Array
    relevance: Array
    bounds: tuple[float, ...] = ()

    @classmethod
    def starting_at(cls, means: Array, views: list[ViewPosterior], groups: Array) -> "Posterior":
        """Fit the views to factors that are taken as known."""
        variances = np.zeros_like(means)
        for view in views:
            view.update(means, variances)
        relevance = np.ones((groups.max() + 1, means.shape[1]))
        return cls(views, groups, _patterns(views, groups), means, variances, relevance)

    def strongest(self) -> Array:
        """Give each factor's share of variance in the view where it is largest."""
        return np.max([view.explained(self.means)[0] for view in self.views], axis=0)

    def keeping(self, factors: Array) -> "Posterior":
        """Copy, with only some factors."""
        return replace(
            self,
            views=[view.keeping(factors) for view in self.views],
            means=self.means[:, factors],
            variances=self.variances[:, factors],
            relevance=self.relevance[:, factors],
            bounds=(),
        )

    def step(self, earlier: "Posterior | None" = None, momentum: float = 0.0) -> "Posterior":
        """Update the factors and then the views, from a point beyond this one on the way from `earlier`."""
        pairs = zip(self.views, (earlier or self).views, strict=True)
        views = [view.ahead_of(before, momentum) for view, before in pairs]
        means, variances = _update_factors(views, self.patterns, self.groups, self.relevance)
        # Moving scale between factors and weights leaves the fit alone, and is otherwise very slow.
        # `einsum` sums a few long columns several times as fast as `sum` does.
        sizes = np.sqrt((np.einsum("ij,ij->j", means, means) + np.einsum("ij->j", variances)) / len(means))
        means /= sizes
        variances /= sizes**2
        relevance, bound = _update_group_relevance(means, variances, self.groups)
        for view in views:
            view.rescale(sizes)
        bound += sum(view.update(means, variances) for view in views)
        return Posterior(
            views, self.groups, self.patterns, means, variances, relevance, (*self.bounds, bound)
        )


def _patterns(views: Sequence[ViewPosterior], groups: Array) -> list[Array | slice]:
    """Group the samples by their group and the views they have: those share a posterior precision."""
    labels = np.zeros((len(groups), len(views) + 1), int)
    labels[:, -1] = groups
    for index, view in enumerate(views):
        for tile in view.tiles:
            labels[tile.rows, index] = 1
    codes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    return [as_index(np.flatnonzero(codes == code)) for code in range(codes.max() + 1)]


def _update_factors(
    views: Sequence[ViewPosterior], patterns: list[Array | slice], groups: Array, relevance: Array
) -> tuple[Array, Array]:
    # Each sample's Gaussian in information form: the mean is precision⁻¹ @ information.
    information = np.zeros((len(groups), relevance.shape[1]))
    terms = []
    for view in views:
        for tile, precisions in zip(view.tiles, view.precisions, strict=True):
            information[tile.rows] += tile.values.matmul(view.means * precisions[:, None])
            terms.append((tile, tile.feature_moments(view.means, view.variances, precisions)))
    means, variances = np.empty_like(information), np.empty_like(information)
    for rows in patterns:
        precision = np.diag(relevance[groups[rows][0]])[None]
        for tile, moments in terms:
            if (places := tile.places[rows])[0] >= 0:
                precision = precision + (moments if len(moments) == 1 else moments[places])
        if len(precision) == 1:
            means[rows] = tall.times(information[rows], np.linalg.inv(precision[0]))
        else:
            means[rows] = np.linalg.solve(precision, information[rows, :, None])[..., 0]
        variances[rows] = 1 / np.diagonal(precision, axis1=1, axis2=2)
    return means, variances


def _update_group_relevance(means: Array, variances: Array, groups: Array) -> tuple[Array, float]:
    entropy = (variances.size + np.log(variances).sum()) / 2
    if not groups.any():  # The factors have unit mean square.
        return np.ones((1, means.shape[1])), float(entropy - means.size / 2)
    relevance = Gamma.given(np.bincount(groups)[:, None], group_sums(means**2 + variances, groups))
    return relevance.mean, relevance.evidence() + float(entropy)
