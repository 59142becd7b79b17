"""The variational posterior of one view's weights and noise; `multiomic` states the model."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .view_data import Tile

_GAMMA_PRIOR = 1e-3  # Shape and rate. Each view is given unit variance, so this is scale-free.


@dataclass
class Gamma:
    """The posterior of a precision."""

    shape: Array
    rate: Array

    @classmethod
    def given(cls, count: Array | float, squares: Array) -> "Gamma":
        """Update the prior with this many Gaussian values and their sum of squares."""
        return cls(_GAMMA_PRIOR + np.asarray(count) / 2, _GAMMA_PRIOR + np.maximum(squares, 0) / 2)

    @property
    def mean(self) -> Array:
        """E[x]."""
        return self.shape / self.rate

    @property
    def log_mean(self) -> Array:
        """E[log x]."""
        return special.digamma(self.shape) - np.log(self.rate)

    def evidence(self) -> float:
        """Return the bound's terms from this precision and its Gaussians, when it is optimal for them."""
        prior = _GAMMA_PRIOR * np.log(_GAMMA_PRIOR) - special.gammaln(_GAMMA_PRIOR)
        return float(np.sum(special.gammaln(self.shape) - self.shape * np.log(self.rate) + prior))


class ViewPosterior:
    """The variational posterior of one view's weights and noise."""

    def __init__(self, tiles: Sequence[Tile], count: int) -> None:
        self.tiles, size = tiles, tiles[0].values.shape[1]
        self.squares = [tile.values.column_squares() for tile in tiles]
        self.means = np.zeros((size, count))
        self.variances = np.zeros((size, count))
        self.relevance = np.ones(count)
        self.log_odds = np.zeros(count)
        # A constant feature says nothing, and would have infinite precision.
        self.precisions: list[Array] = [
            (squares > 0) * Gamma.given(t.n_known, squares).mean
            for t, squares in zip(tiles, self.squares, strict=True)
        ]

    def update(self, means: Array, variances: Array) -> float:
        """Update everything in the view given the factors, and return its part of the bound."""
        stats = self._statistics(means, variances)
        noise = [(tau[:, None], *pair) for tau, pair in zip(self.precisions, stats, strict=True)]
        cross: Any = sum(tau * products for tau, products, _ in noise)
        included = np.empty_like(self.means)
        slab_precision = np.empty_like(self.means)
        for k in range(self.means.shape[1]):
            self.means[:, k] = 0
            coupling: Any = sum(tau * moments[:, k] for tau, _, moments in noise)
            information = cross[:, k] - np.einsum("dj,dj->d", coupling, self.means)
            slab_precision[:, k] = precision = coupling[:, k] + self.relevance[k]
            odds = self.log_odds[k] + (np.log(self.relevance[k] / precision) + information**2 / precision) / 2
            included[:, k] = chance = special.expit(odds)
            self.means[:, k] = chance * information / precision
            self.variances[:, k] = chance * (1 / precision + (1 - chance) * (information / precision) ** 2)
        return self._update_priors(included, slab_precision) + self._update_noise(stats)

    def _statistics(self, means: Array, variances: Array) -> list[tuple[Array, Array]]:
        own = [(tile, means[tile.rows], variances[tile.rows]) for tile in self.tiles]
        return [(tile.values.rmatmul(mean), tile.sample_moments(mean, spread)) for tile, mean, spread in own]

    def _update_priors(self, included: Array, slab_precision: Array) -> float:
        # An excluded weight follows its prior, so it is integrated out and α rests on the included ones.
        n_in = included.sum(axis=0)
        n_out = (1 - included).sum(axis=0)
        relevance = Gamma.given(n_in, (self.means**2 + self.variances).sum(axis=0))
        self.relevance = relevance.mean
        self.log_odds = (
            special.digamma(1 + n_in)
            - special.digamma(1 + n_out)
            + (relevance.log_mean - np.log(relevance.mean)) / 2
        )
        entropy = (
            special.entr(included) + special.entr(1 - included) + included * (1 - np.log(slab_precision)) / 2
        )
        return relevance.evidence() + float(special.betaln(1 + n_in, 1 + n_out).sum() + entropy.sum())

    def _update_noise(self, stats: list[tuple[Array, Array]]) -> float:
        bound = 0.0
        for index, (cross, moments) in enumerate(stats):
            tile, squares = self.tiles[index], self.squares[index]
            spread = (self.variances * np.diagonal(moments, axis1=1, axis2=2)).sum(axis=1)
            varies = squares > 0
            noise = Gamma.given(tile.n_known[varies], (squares - self._fit(cross, moments) + spread)[varies])
            self.precisions[index][varies] = noise.mean
            bound += noise.evidence() - tile.n_known[varies].sum() * np.log(2 * np.pi) / 2
        return bound

    def _fit(self, cross: Array, moments: Array) -> Array:
        implied = (
            self.means @ moments[0] if len(moments) == 1 else np.einsum("dj,djk->dk", self.means, moments)
        )
        return np.einsum("dk,dk->d", self.means, 2 * cross - implied)

    def explained(self, means: Array) -> tuple[Array, float]:
        """Return the share of the view's variance that each factor explains alone, and all together."""
        stats = self._statistics(means, np.zeros_like(means))
        total = sum(squares.sum() for squares in self.squares)
        alone = sum(
            (self.means * (2 * c - self.means * np.diagonal(m, axis1=1, axis2=2))).sum(axis=0)
            for c, m in stats
        )
        return np.maximum(alone / total, 0), float(sum(self._fit(c, m).sum() for c, m in stats) / total)

    def keeping(self, factors: Array) -> "ViewPosterior":
        """Copy, with only some factors."""
        other = copy(self)
        other.means = self.means[:, factors]
        other.variances = self.variances[:, factors]
        other.relevance = self.relevance[factors]
        other.log_odds = self.log_odds[factors]
        other.precisions = [precisions.copy() for precisions in self.precisions]
        return other

    def ahead_of(self, earlier: "ViewPosterior", momentum: float) -> "ViewPosterior":
        """Copy, with the weights and the noise moved on by this share of their change since `earlier`."""
        other = copy(self)
        other.means = self.means + momentum * (self.means - earlier.means)
        other.precisions = [
            now * (now / nonzero(before)) ** momentum
            for now, before in zip(self.precisions, earlier.precisions, strict=True)
        ]
        return other

    def rescale(self, sizes: Array) -> None:
        """Take up the scale that the factors have given away."""
        self.means, self.variances = self.means * sizes, self.variances * sizes**2
        self.relevance = self.relevance / sizes**2
