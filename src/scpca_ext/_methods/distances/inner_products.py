"""The inner products G of centred samples, in whichever of three forms makes permuting cheapest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from scpca_ext._linalg import tall
from scpca_ext._linalg.solvers import as_symmetric
from scpca_ext._matrix import Design, Operator, within_group_sums
from scpca_ext._methods.stats.covariates import group_means, group_sums
from scpca_ext._methods.stats.permutation import by_level
from scpca_ext._methods.stats.projection import Projection
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .geometry import Points
from .gower import gower
from .pairwise import Distances

VECTORS = 128  # Multiplied at once. More would save passes over the data, and take more memory.
_FEW_COLUMNS = VECTORS  # A dense copy then takes no more room than a batch of vectors.
_LANES = 32  # Groupings that the kernel sums in one pass over G.
_MOST_EXPLICIT = 8000  # Samples. G then takes 0.5 GB, which is enough for what is only a faster alternative.
_PER_ENTRY = 4  # An entry of the points costs a permutation about as much as this many entries of G.
# G of points on disk takes two products for each row, and the usual 999 permutations one for each contrast.
_ROWS_PER_CONTRAST = 500
TOO_MANY = "Test a subset of the samples, or use a Euclidean metric."


@dataclass(frozen=True)
class Explicit:
    """G itself: for distances that are not between points, and for few samples with many features."""

    matrix: Array

    @property
    def diagonal(self) -> Array:
        """Each sample's squared distance from the centre."""
        return np.diag(self.matrix)

    def times(self, vectors: Array) -> Array:
        """Return `G @ vectors`."""
        return as_symmetric(self.matrix).apply(vectors)

    def within_group(self, codes: Array) -> Array:
        """Sum each row of G over its own group."""
        return group_sums(self.matrix, codes)[codes, np.arange(len(codes))]

    def group_squares(self, groupings: Array, n_levels: int) -> Array:
        """For each row of codes, give the squared length of each group's sum."""

        def squares(batch: Array) -> Array:
            parts = within_group_sums(self.matrix, batch)
            return np.array([np.bincount(*pair, n_levels) for pair in zip(batch, parts, strict=True)])

        return np.vstack(parallel.run(squares, np.split(groupings, range(_LANES, len(groupings), _LANES))))

    def averaged(self, codes: Array) -> "InnerProducts":
        """Replace the samples of each group by their centroid."""
        return Explicit(np.ascontiguousarray(group_means(group_means(self.matrix, codes).T, codes)))

    def residuals(self, projection: Projection) -> "InnerProducts":
        """Return M G M. It takes the place of G, as there may be no room for both."""

        def project(columns: Array) -> None:
            columns[:] = projection.residuals(columns)

        for side in (self.matrix, self.matrix.T):
            parallel.run(project, [side[:, span] for span in parallel.spans(len(side), VECTORS)])
        return self


@dataclass(frozen=True)
class Coordinates:
    """G = values @ values.T, for a dense matrix of few columns. More groups then cost no more time."""

    values: Array

    @property
    def diagonal(self) -> Array:
        """Each sample's squared distance from the centre."""
        return np.einsum("ij,ij->i", self.values, self.values)

    def times(self, vectors: Array) -> Array:
        """Return `G @ vectors`."""
        return tall.times(self.values, tall.inner(self.values, vectors))

    def within_group(self, codes: Array) -> Array:
        """Sum each row of G over its own group."""
        return np.einsum("ij,ij->i", self.values, group_sums(self.values, codes)[codes])

    def group_squares(self, groupings: Array, n_levels: int) -> Array:
        """For each row of codes, give the squared length of each group's sum."""
        return by_level(groupings, n_levels, self.values, lambda sums: np.square(sums).sum(axis=2))

    def averaged(self, codes: Array) -> "InnerProducts":
        """Replace the samples of each group by their centroid."""
        return _of_rows(group_means(self.values, codes))

    def residuals(self, projection: Projection) -> "InnerProducts":
        """Return M G M."""
        return Coordinates(projection.residuals(self.values))


@dataclass(frozen=True)
class Implicit:
    """G = A Aᵀ, for points that are too many for G and too wide to copy, or are on disk."""

    points: Operator

    @cached_property
    def diagonal(self) -> Array:
        """Each sample's squared distance from the centre."""
        return self.points.matmul_and_squares(np.zeros((self.points.shape[1], 1)))[1]

    def times(self, vectors: Array) -> Array:
        """Return `G @ vectors`."""
        return self.points.matmul(self.points.rmatmul(vectors))

    def within_group(self, codes: Array) -> Array:
        """Sum each row of G over its own group."""
        sums = np.empty(len(codes))
        for members in _indicators(codes):
            sums[members.any(axis=1)] = self.times(members)[members]
        return sums

    def group_squares(self, groupings: Array, n_levels: int) -> Array:
        """For each row of codes, give the squared length of each group's sum."""
        results = []
        for span in parallel.spans(len(groupings), VECTORS // (n_levels - 1)):
            members = np.eye(n_levels, n_levels - 1).take(groupings[span].T, axis=0)
            sums = self.points.rmatmul(members.reshape(len(members), -1)).reshape(-1, *members.shape[1:])
            # The points are centred, so the last group's sum balances the others'.
            results.append(np.square(np.dstack([sums, sums.sum(axis=2)])).sum(axis=0))
        return np.vstack(results)

    def averaged(self, codes: Array) -> "InnerProducts":
        """Replace the samples of each group by their centroid."""
        sums = np.vstack([self.points.rmatmul(members).T for members in _indicators(codes)])
        return _of_rows(sums / np.bincount(codes)[:, None])

    def residuals(self, projection: Projection) -> "InnerProducts":
        """Return M G M. The points' scales are all 0 or 1, so their offsets can simply be stacked."""
        points, basis = self.points, projection.removed()
        fits = [
            points.rmatmul(basis[:, span].toarray()).T for span in parallel.spans(basis.shape[1], VECTORS)
        ]
        design = Design(
            points.shape[0], sparse.hstack([sparse.csr_array(points.design[:]), basis], format="csr")
        )
        offsets = np.vstack([points.offsets, *fits])
        return Implicit(Operator(points.source, design, offsets, points.scales, points.dtype))


InnerProducts: TypeAlias = Explicit | Coordinates | Implicit


def inner_products(geometry: Points | Distances, n_contrasts: int) -> InnerProducts:
    """Prepare for permutations that each take this many contrasts between the rows."""
    if isinstance(geometry, Distances):
        square = geometry.square(TOO_MANY)
        return Explicit(gower(square, square))
    points = geometry.centred(np.float64)[0]
    n_rows, n_columns = points.shape
    if n_columns <= _FEW_COLUMNS:
        return _of_rows(points.to_array(np.float64))
    is_cheaper = n_rows**2 < _PER_ENTRY * points.source.n_entries * n_contrasts
    if points.source.row_gram_size() <= _MOST_EXPLICIT and is_cheaper:
        return Explicit(points.transposed().gram())
    implicit = Implicit(points.cached())
    if is_cheaper and n_rows <= min(_ROWS_PER_CONTRAST * n_contrasts, _MOST_EXPLICIT):
        return Explicit(np.hstack([implicit.times(units) for units in _indicators(np.arange(n_rows))]))
    return implicit


def _of_rows(values: Array) -> InnerProducts:
    is_cheaper = len(values) < min(_PER_ENTRY * values.shape[1], _MOST_EXPLICIT)
    return Explicit(values @ values.T) if is_cheaper else Coordinates(np.ascontiguousarray(values))


def _indicators(codes: Array) -> Iterator[Array]:
    groups = np.arange(codes.max() + 1)
    return (codes[:, None] == groups[span] for span in parallel.spans(len(groups), VECTORS))
