"""What the nearest reference samples say about new ones: their labels, and whether they are of a new kind."""

from dataclasses import dataclass
from math import isqrt

import numpy as np
from scipy import linalg

from scpca_ext._linalg import tall
from scpca_ext._linalg.lanczos import dense_eigenpairs
from scpca_ext._matrix import Design, Scaling, Source, score_rows, select_rows, standardized_like
from scpca_ext._methods.neighbors.search import nearest
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

_NEIGHBORS = 15
_LEAST_WEIGHT = 0.1  # So that a fit with nothing above noise still has distances.
_EDGE_MARGIN = 2  # Genes of unequal variance reach beyond the edge of even noise.
# The search for what the reference lacks. More of each finds fainter and rarer types, and takes longer.
_DIRECTIONS, _POWER_STEPS, _SEARCHED_ROWS = 16, 3, 10_000
_UNIT_ROWS = 1000  # Enough for a median.
_TASK_ROWS = 2048
_TOUCHING = 1e-6  # Of the distance of the farthest neighbour.


def some_rows(n_rows: int, most: int) -> Array:
    """Choose up to `most` rows, always the same, and in no step with any order that they have."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False))


@dataclass(frozen=True)
class Neighbors:
    """The nearest reference samples of some queries, all in weighted scores."""

    points: Array
    queries: Array
    found: Array

    def offsets(self) -> Array:
        """Return each query less the mean of its neighbours."""

        def of(rows: slice) -> Array:
            return self.queries[rows] - self.points[self.found[rows]].mean(axis=1)

        return np.vstack(parallel.run(of, parallel.spans(len(self.found), _TASK_ROWS)))

    def vote(self, codes: Array) -> tuple[Array, Array]:
        """Return the winning code and its share of the votes, which fall with the squared distance."""

        def of(rows: slice) -> tuple[Array, Array]:
            found = self.found[rows]
            differences = self.points[found] - self.queries[rows, None]
            squares, own = np.einsum("ijk,ijk->ij", differences, differences), codes[found]
            votes = 1 / (squares / nonzero(squares.max(axis=1, keepdims=True)) + _TOUCHING**2)
            agrees = own[:, :, None] == own[:, None]
            shares = np.einsum("ijk,ik->ij", agrees, votes / votes.sum(axis=1)[:, None])
            return own[np.arange(len(own)), shares.argmax(axis=1)], np.minimum(shares.max(axis=1), 1)

        winners, shares = zip(*parallel.run(of, parallel.spans(len(self.found), _TASK_ROWS)), strict=True)
        return np.concatenate(winners), np.concatenate(shares)


@dataclass(frozen=True)
class Reference:
    """A PCA's samples, with each component weighted by the share of its variance that is above noise."""

    points: Array
    weights: Array
    least_variance: float
    """Of the components, and so the most that any other direction has in the reference."""
    residual_variance: float
    """Of an average other direction."""

    @classmethod
    def of(
        cls, scores: Array, variances: Array, total_variance: float, n_rows: int, n_features: int
    ) -> "Reference":
        """Weigh the scores of a fit on `n_rows` samples."""
        residual = max(0.0, total_variance - variances.sum()) / max(1, n_features - len(variances))
        noise = min(variances.min(), _noise_ceiling(residual, n_rows, n_features))
        above_noise = np.maximum(1 - noise / nonzero(variances), _LEAST_WEIGHT)
        weights = above_noise / np.sqrt(nonzero(variances.max()))
        return cls(np.multiply(scores, weights, dtype=np.float32), weights, variances.min(), residual)

    def neighbors(self, scores: Array, among: Array | slice = slice(None)) -> Neighbors:
        """Search all samples, or some. A small reference gives fewer neighbours, so that small groups can win."""
        points, queries = self.points[among], np.multiply(scores, self.weights, dtype=np.float32)
        return Neighbors(points, queries, nearest(points, queries, _neighbor_count(len(points))))

    def novelty(self, neighbors: Neighbors, residual_scores: Array) -> Array:
        """Measure each query's distance from its neighbours' mean, in units of the reference's own median.

        `residual_scores` are on directions in which the reference lies at zero.
        """
        own = self.points[some_rows(len(self.points), _UNIT_ROWS)]
        others = nearest(self.points, own, min(_neighbor_count(len(self.points)) + 1, len(self.points)))
        typical = Neighbors(self.points, own, others[:, 1:] if others.shape[1] > 1 else others).offsets()
        unit = np.median(np.linalg.norm(typical, axis=1))
        within = np.square(neighbors.offsets()).sum(axis=1)
        outside = np.square(residual_scores * self.weights.max()).sum(axis=1)
        return np.sqrt(within + outside) / (unit or 1)

    def residual_scores(self, source: Source, scaling: Scaling, design: Design, loadings: Array) -> Array:
        """Score new rows on the leading directions of their own residuals, weighted by their share above noise.

        A new type's markers were silent in the reference, so its components miss them. In one cell's residual they
        drown in noise, but cells of that type share them.
        """
        (n_rows, n_features), sample, rows = source.shape, source, design
        if (count := min(_DIRECTIONS, n_features - loadings.shape[1])) < 1:
            return np.zeros((n_rows, 0))
        if n_rows > _SEARCHED_ROWS:
            is_chosen = np.isin(np.arange(n_rows), some_rows(n_rows, _SEARCHED_ROWS))
            sample, rows = select_rows(source, is_chosen), design.take(is_chosen)
        matrix = standardized_like(sample, scaling, rows, np.float64).cached()
        span = linalg.orth(loadings)  # Features that the query lacks leave the loadings short.

        def outside(vectors: Array) -> Array:
            return vectors - span @ (span.T @ vectors)

        product = np.random.default_rng(0).standard_normal((n_features, count))
        for _ in range(_POWER_STEPS + 1):
            basis = outside(tall.orthonormalize(product / nonzero(np.abs(product).max()))[0])
            product = outside(matrix.normal(basis))
        variances, rotation = dense_eigenpairs(basis.T @ product / sample.shape[0], count)
        noise = max(self.least_variance, _noise_ceiling(self.residual_variance, sample.shape[0], n_features))
        if not (is_new := variances > noise).any():
            return np.zeros((n_rows, 0))
        directions = basis @ rotation[:, is_new] * (1 - noise / variances[is_new])
        return score_rows(source, scaling, design, directions, np.float64)


def _noise_ceiling(variance: float, n_rows: int, n_features: int) -> float:
    """Bound the variance of a component of noise, from the edge of Marchenko and Pastur's law."""
    return float(_EDGE_MARGIN * variance * (1 + np.sqrt(n_features / n_rows)) ** 2)


def _neighbor_count(n_points: int) -> int:
    return min(_NEIGHBORS, isqrt(n_points))
