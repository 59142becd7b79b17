"""The inner products G of centred samples, in whichever form makes permuting labels cheapest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from scpca_ext._linalg.solvers import as_symmetric
from scpca_ext._matrix import Operator, within_group_sums
from scpca_ext._methods.stats.covariates import group_sums
from scpca_ext._methods.stats.permutation import explained_under
from scpca_ext._util import parallel
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

from .geometry import Points
from .gower import gower
from .pairwise import Distances

_FEW_COLUMNS = 128  # A dense copy then takes no more room than a batch of vectors.
_VECTORS = 128
_LANES = 32
_KERNEL_WORK = 3e8  # Multiply-adds. Fewer are not worth loading the kernel for.
_MOST_EXPLICIT = 8000  # Samples. G takes 0.5 GB, and is only an alternative to the points.
# What one permutation costs, in entries of an explicit G.
_PER_ENTRY, _PER_ROW = 4, 200


@dataclass(frozen=True)
class Explicit:
    """G itself."""

    matrix: Array

    @property
    def diagonal(self) -> Array:
        """Each sample's squared distance from the centre."""
        return np.diag(self.matrix)

    def within_group(self, codes: Array) -> Array:
        """Sum each row of G over its own group."""
        return group_sums(self.matrix, codes)[codes, np.arange(len(codes))]

    def pooled(self, codes: Array) -> "InnerProducts":
        """Sum the samples of each group into one."""
        return Explicit(group_sums(group_sums(self.matrix, codes).T, codes))

    def explained(self, orders: Array, n_levels: int, sizes: Array) -> Array:
        """Compute the explained sum of squares under each order of the values, for units of these sizes."""
        if n_levels * len(orders) * self.matrix.size <= _KERNEL_WORK:
            times = as_symmetric(self.matrix).apply
            return _by_contrasts(lambda v: np.einsum("ij,ij->j", v, times(v)), orders, n_levels, sizes)

        def by_kernel(groupings: Array) -> Array:
            group_sizes = np.array([np.bincount(codes, sizes)[codes] for codes in groupings])
            return (within_group_sums(self.matrix, groupings) / group_sizes).sum(axis=1)

        results = []
        for batch in _batches(orders, 4 * _LANES * parallel.n_threads()):
            results += parallel.run(by_kernel, np.split(batch, range(_LANES, len(batch), _LANES)))
        return np.concatenate(results)


@dataclass(frozen=True)
class Coordinates:
    """G = values @ values.T, for a dense matrix of few columns."""

    values: Array

    @property
    def diagonal(self) -> Array:
        """Each sample's squared distance from the centre."""
        return np.einsum("ij,ij->i", self.values, self.values)

    def within_group(self, codes: Array) -> Array:
        """Sum each row of G over its own group."""
        return np.einsum("ij,ij->i", self.values, group_sums(self.values, codes)[codes])

    def pooled(self, codes: Array) -> "InnerProducts":
        """Sum the samples of each group into one."""
        return _of_rows(group_sums(self.values, codes))

    def explained(self, orders: Array, n_levels: int, sizes: Array) -> Array:
        """Compute the explained sum of squares under each order of the values, for units of these sizes."""
        shares = (
            explained_under(batch, n_levels, self.values, sizes) for batch in _batches(orders, _VECTORS)
        )
        return np.concatenate([share.sum(axis=1) for share in shares])


@dataclass(frozen=True)
class Implicit:
    """G = A Aᵀ, for points that may be sparse or on disk."""

    points: Operator

    @cached_property
    def diagonal(self) -> Array:
        """Each sample's squared distance from the centre."""
        return self.points.matmul_and_squares(np.zeros((self.points.shape[1], 1)))[1]

    def within_group(self, codes: Array) -> Array:
        """Sum each row of G over its own group."""
        sums = np.empty(len(codes))
        for members in _indicators(codes):
            sums[members.any(axis=1)] = self.points.matmul(self.points.rmatmul(members))[members]
        return sums

    def pooled(self, codes: Array) -> "InnerProducts":
        """Sum the samples of each group into one."""
        return _of_rows(np.vstack([self.points.rmatmul(members).T for members in _indicators(codes)]))

    def explained(self, orders: Array, n_levels: int, sizes: Array) -> Array:
        """Compute the explained sum of squares under each order of the values, for units of these sizes."""
        return _by_contrasts(lambda v: np.square(self.points.rmatmul(v)).sum(axis=0), orders, n_levels, sizes)


InnerProducts: TypeAlias = Explicit | Coordinates | Implicit


def inner_products(geometry: Points | Distances, n_contrasts: int) -> InnerProducts:
    """Prepare for permutations that each take this many contrasts between the rows."""
    if isinstance(geometry, Distances):
        square = geometry.square("Test a subset of the samples, or use a Euclidean metric.")
        return Explicit(gower(square, square))
    points = geometry.centred(np.float64)[0]
    n_rows, n_columns = points.shape
    source = points.source
    if n_columns <= _FEW_COLUMNS:
        return _of_rows(points.to_array(np.float64))
    is_cheaper = n_rows**2 < _PER_ENTRY * source.n_entries * n_contrasts
    if source.row_gram_size() <= _MOST_EXPLICIT and is_cheaper:
        return Explicit(points.transposed().gram())
    return Implicit(points.cached())


def _of_rows(values: Array) -> InnerProducts:
    is_cheaper = len(values) < min(_PER_ROW + _PER_ENTRY * values.shape[1], _MOST_EXPLICIT)
    return Explicit(values @ values.T) if is_cheaper else Coordinates(values)


def _indicators(codes: Array) -> Iterator[Array]:
    groups = np.arange(codes.max() + 1)
    return (codes[:, None] == groups[span] for span in parallel.spans(len(groups), _VECTORS))


def _batches(orders: Array, size: int) -> Iterator[Array]:
    with progress("permuting", len(orders), "permutations") as tracker:
        for start in range(0, len(orders), size):
            yield (batch := orders[start : start + size])
            tracker.advance(len(batch))


def _by_contrasts(quadratic: Callable[[Array], Array], orders: Array, n_levels: int, sizes: Array) -> Array:
    """Sum vᵀGv over orthonormal contrasts v between the levels, or take the one along a number."""
    results = []
    for batch in _batches(orders, max(1, _VECTORS // max(1, n_levels - 1))):
        if n_levels:
            tables = _helmert(np.array([np.bincount(codes, sizes) for codes in batch]))
            contrasts = tables[np.arange(len(batch)), batch.T].reshape(len(sizes), -1)
        else:
            contrasts = batch.T - batch @ sizes / sizes.sum()
            contrasts /= np.sqrt(sizes @ contrasts**2)
        results.append(quadratic(contrasts).reshape(len(batch), -1).sum(axis=1))
    return np.concatenate(results)


def _helmert(counts: Array) -> Array:
    """For each row of the levels' sizes, set each level against those before it: levels x contrasts."""
    own = counts[:, None, 1:]
    before = np.cumsum(counts, axis=1)[:, None, :-1]
    level, contrast = np.ogrid[: counts.shape[1], 1 : counts.shape[1]]
    return ((level == contrast) / own - (level < contrast) / before) / np.sqrt(1 / own + 1 / before)
