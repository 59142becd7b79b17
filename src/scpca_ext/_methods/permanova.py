"""PERMANOVA (Anderson 2001; McArdle and Anderson 2001) and its test of dispersion (Anderson 2006)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scpca_ext import _parallel
from scpca_ext._limits import require_memory
from scpca_ext._linalg.solvers import as_symmetric
from scpca_ext._matrix.pairs import within_group_sums
from scpca_ext._progress import progress
from scpca_ext._types import Array

from .association import explained_under, group_sums
from .covariates import Covariate
from .distances import Distances
from .geometry import Points
from .pcoa import ALL_EQUAL, gower
from .permutation import Arrangements, arrange, exchangeable_units, value_per_sample

_LANES = 32
_VECTORS = 128
_KERNEL_WORK = 2e9  # Multiply-adds. Below this, BLAS is done before the kernel is loaded.


@dataclass(frozen=True)
class Test:
    """A pseudo-F statistic with its permutation p-value."""

    statistic: float
    r2: float
    pvalue: float


@dataclass(frozen=True)
class Permanova:
    """The test of location and, for a factor, the test of spread with each group's mean distance to its centroid."""

    location: Test
    arrangements: Arrangements
    dispersion: Test | None = None
    spreads: Array | None = None


@dataclass(frozen=True)
class _Products:
    """The inner products G of centred samples, explicit or known by their action."""

    times: Callable[[Array], Array]
    diagonal: Array
    explicit: Array | None = None

    @classmethod
    def of(cls, geometry: Points | Distances) -> "_Products":
        if isinstance(geometry, Distances):
            square = geometry.square("Test a subset of the samples, or use a Euclidean metric.")
            return cls.of_matrix(gower(square, square))
        matrix = geometry.centred(np.float64)[0].cached()
        diagonal = matrix.matmul_and_squares(np.zeros((matrix.shape[1], 1)))[1]
        return cls(lambda vectors: matrix.matmul(matrix.rmatmul(vectors)), diagonal)

    @classmethod
    def of_matrix(cls, matrix: Array) -> "_Products":
        return cls(as_symmetric(matrix).apply, np.diag(matrix), matrix)

    def summed(self, codes: Array) -> Array:
        """Return ZᵀG, a few groups at a time, for the groups' indicators Z."""
        groups = np.arange(codes.max() + 1)
        parts = (codes[:, None] == groups[span] for span in _parallel.spans(len(groups), _VECTORS))
        return np.hstack([self.times(part.astype(np.float64)) for part in parts])


def permanova(
    geometry: Points | Distances,
    covariate: Covariate,
    strata: Covariate | None,
    samples: Covariate | None,
    n_permutations: int,
    random: np.random.Generator,
) -> Permanova:
    """Test a complete covariate, permuting rows or whole samples, within any strata."""
    n, n_coefficients = len(covariate.values), max(1, covariate.n_levels - 1)
    unit_of_row, units, blocks = _units(covariate, strata, samples)
    require_memory(
        (16 if units.levels is None else 4) * n_permutations * len(blocks),
        f"{n_permutations:,} permutations",
        "Lower n_permutations.",
    )
    if units.levels is not None:  # The arrangements can be the largest array here.
        units = replace(units, values=units.values.astype(np.min_scalar_type(-units.n_levels)))
    arrangements, sizes = arrange(units, blocks, n_permutations, random), np.bincount(unit_of_row)
    if len(arrangements.values) == 1 and arrangements.is_exhaustive:
        raise ValueError(
            f"obs[{covariate.name!r}] is constant within each stratum, so permuting within them changes nothing. "
            "Pass that column as `sample_key` in place of `strata`."
        )
    orders = np.vstack([units.values, arrangements.values])

    def test(explained: Array, total: float) -> Test:
        r2 = float(explained[0] / total)
        ratio = r2 / (1 - r2) if r2 < 1 else np.inf
        return Test(
            ratio * (n - 1 - n_coefficients) / n_coefficients,
            r2,
            float(arrangements.pvalues(explained[0], explained[1:])),
        )

    products = _Products.of(geometry)
    if not (total := products.diagonal.sum()) > 0:
        raise ValueError(ALL_EQUAL)
    by_unit = (
        products
        if samples is None
        else _Products.of_matrix(group_sums(products.summed(unit_of_row), unit_of_row))
    )
    location = test(_explained(by_unit, orders, units.n_levels, sizes), total)
    if covariate.levels is None:
        return Permanova(location, arrangements)
    spread = _distances_to_centroids(products, covariate.values)
    centred, means = (
        spread - spread.mean(),
        group_sums(spread, covariate.values) / np.bincount(covariate.values),
    )
    if spread.std() <= 1e-8 * np.sqrt(total / n):
        return Permanova(location, arrangements, Test(0.0, 0.0, 1.0), means)
    explained = explained_under(orders, units.n_levels, group_sums(centred[:, None], unit_of_row), sizes)[
        :, 0
    ]
    return Permanova(location, arrangements, test(explained, float(centred @ centred)), means)


def _units(
    covariate: Covariate, strata: Covariate | None, samples: Covariate | None
) -> tuple[Array, Covariate, Array]:
    unit_of_row, units, blocks = (
        np.arange(len(covariate.values)),
        covariate,
        np.zeros(len(covariate.values), int),
    )
    if samples is not None:
        if covariate.levels is None and value_per_sample(covariate, samples.complete()) is None:
            raise ValueError(
                f"obs[{covariate.name!r}] varies within {samples.name!r}, so whole samples cannot be permuted. "
                f"Pass strata={samples.name!r} to permute within them."
            )
        unit_of_row, units, blocks = exchangeable_units(covariate, samples.complete())
    if strata is None:
        return unit_of_row, units, blocks
    stratum = np.empty(len(blocks), int)
    stratum[unit_of_row] = strata.complete().values
    if (stratum[unit_of_row] != strata.values).any():
        raise ValueError(
            f"Some samples span several levels of {strata.name!r}. Choose strata that hold whole samples."
        )
    return unit_of_row, units, blocks * strata.n_levels + stratum


def _explained(products: _Products, orders: Array, n_levels: int, sizes: Array) -> Array:
    """Compute the explained sum of squares under each order of the units' values."""
    matrix = products.explicit

    def by_kernel(groupings: Array) -> Array:
        assert matrix is not None
        group_sizes = np.array([np.bincount(codes, sizes)[codes] for codes in groupings])
        return (within_group_sums(matrix, groupings) / group_sizes).sum(axis=1)

    def by_products(values: Array) -> Array:
        if n_levels:
            vectors = (values.T[:, :, None] == np.arange(n_levels)).reshape(len(sizes), -1).astype(np.float64)
        else:
            vectors = values.T - values @ sizes / sizes.sum()
        shares = np.einsum("ij,ij->j", vectors, products.times(vectors)) / (sizes @ vectors**2)
        return shares.reshape(len(values), -1).sum(axis=1)

    uses_kernel = matrix is not None and n_levels * len(orders) * matrix.size > _KERNEL_WORK
    step = _LANES if uses_kernel else max(1, _VECTORS // max(1, n_levels))
    batches = [orders[start : start + step] for start in range(0, len(orders), step)]
    results = []
    with progress("permutations", len(orders), "permutations") as tracker:
        for span in _parallel.spans(len(batches), 4 * _parallel.n_threads() if uses_kernel else 1):
            results += _parallel.run(by_kernel if uses_kernel else by_products, batches[span])
            tracker.advance(sum(map(len, batches[span])))
    return np.concatenate(results)


def _distances_to_centroids(products: _Products, codes: Array) -> Array:
    """As vegan's `betadisper`, imaginary axes subtract from the squared distance."""
    sizes = np.bincount(codes)
    own = products.summed(codes)[np.arange(len(codes)), codes] / sizes[codes]
    return np.sqrt(np.abs(products.diagonal - 2 * own + (np.bincount(codes, own) / sizes)[codes]))
