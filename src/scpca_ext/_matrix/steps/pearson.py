"""Analytic Pearson residuals (Lause, Berens and Kobak 2021), as a sparse matrix minus one of low rank.

With μ = the row's total x the gene's share, the residual is (x − μ) / √(μ + μ² / θ). At a zero count it is a
smooth function of the row's log total, which a short Chebyshev series gives to the working precision.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from scpca_ext._matrix.blocks import kernels
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.design import Design
from scpca_ext._matrix.reductions.counts import Moments, sum_by_group
from scpca_ext._matrix.source import Source
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array, Precision

from .basic import Pad

THETA = 100.0  # The overdispersion that Lause et al. found in negative controls, and Scanpy's default.
_SERIES_ERROR = {np.float32: 1e-7, np.float64: 1e-12}  # Each further digit costs two or three terms.
# A gene with this mean count has few zeros to store, and its residuals would be small differences of large terms.
_FULL_MEAN = 2.0


@dataclass(frozen=True)
class PearsonExcess:
    """Turns stored counts into residuals, less the residual of a zero for the genes in `is_in_series`."""

    totals: Array
    shares: Array
    is_in_series: Array
    clip: float
    dtype: Precision

    def __call__(self, block: Any) -> Block:
        out, genes = np.empty(len(block.data), self.dtype), (self.shares, self.is_in_series.astype(float))
        kernels.counts.pearson_excess(*block.arrays, self.totals[block.rows], genes, THETA, self.clip, out)
        return block.with_values(out)


def pearson_residuals(counts: Source, totals: Array, shares: Array, clip: float) -> Source:
    """Defer the residuals of sparse counts, clipped at ±`clip`. Empty rows and genes get zeros."""
    is_in_series = ~_is_clipped(totals, shares, clip) & (shares * totals.mean() < _FULL_MEAN)
    padded = np.flatnonzero(~is_in_series)
    excess = counts.map(Pad(padded)).map(PearsonExcess(totals, shares, is_in_series, clip, counts.precision))
    series = _Series.over(totals, _SERIES_ERROR[counts.precision])
    coefficients = series.coefficients(-_of_zero(series.nodes[:, None] * (shares * is_in_series)))
    return excess.cached().minus(Design(len(totals), series.basis(totals)), coefficients)


def residual_variances(counts: Source, groups: Array, totals: Array, shares: Array, clip: float) -> Array:
    """Give the variance (ddof=0) of each gene's residuals in each group, which has its own row of `shares`."""
    is_in_series = ~_is_clipped(totals, shares.max(axis=0), clip)
    genes = shares.ravel(), is_in_series.astype(float)

    def add_rows(block: SparseBlock, _: Array, starts: Array, out: Array) -> None:
        kernels.counts.add_pearson_excess(*block.arrays, starts, totals[block.rows], genes, THETA, clip, out)

    _, [excess] = sum_by_group(counts.map(Pad(np.flatnonzero(~is_in_series))), groups, 2, add_rows)
    series = _Series.over(totals, _SERIES_ERROR[np.float64])
    sums, squares = excess.sums.copy(), excess.squares.copy()
    for group, own_shares in enumerate(shares * is_in_series):
        weights = series.weights(totals[groups == group])
        at_nodes = _of_zero(series.nodes[:, None] * own_shares)
        sums[group] += weights @ at_nodes
        squares[group] += weights @ at_nodes**2
    return Moments(sums, squares, excess.n_rows).variances(ddof=0)


def _of_zero(expected: Array) -> Array:
    return -np.sqrt(expected / (1 + expected / THETA))


def _is_clipped(totals: Array, shares: Array, clip: float) -> Array:
    """Mark the genes whose zeros can be clipped, which no series follows. That takes `clip` below √θ."""
    return _of_zero(totals.max() * shares) < -clip


@dataclass(frozen=True)
class _Series:
    """Chebyshev interpolation in the logarithm of the total."""

    middle: float
    radius: float
    n_terms: int

    @classmethod
    def over(cls, totals: Array, error: float) -> "_Series":
        logs = np.log(totals[totals > 0]) if totals.any() else np.zeros(1)
        low, high = logs.min(), logs.max()
        if low == high:
            return cls(low, 1.0, 1)
        # The residual's nearest singularity is π off the real axis, which sets the rate of convergence.
        radius = (high - low) / 2
        rate = np.arcsinh(np.pi / radius)
        return cls((high + low) / 2, radius, 1 + int(np.ceil(-np.log(error) / rate)))

    @property
    def nodes(self) -> Array:
        return np.exp(self.middle + self.radius * chebyshev.chebpts1(self.n_terms))

    def basis(self, totals: Array) -> Array:
        """Evaluate each polynomial at each total. Empty rows get zeros."""
        places = np.clip((np.log(nonzero(totals)) - self.middle) / self.radius, -1, 1)
        return np.ascontiguousarray(chebyshev.chebvander(places, self.n_terms - 1) * (totals > 0)[:, None])

    def coefficients(self, at_nodes: Array) -> Array:
        return self._from_nodes() @ at_nodes

    def weights(self, totals: Array) -> Array:
        """Weigh the nodes so that they stand for a sum over these totals."""
        return self.basis(totals).sum(axis=0) @ self._from_nodes()

    def _from_nodes(self) -> Array:
        return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(self.n_terms), self.n_terms - 1))
