"""How many components stand above noise (Horn 1965), counted on the standardised matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from scpca_ext import _parallel
from scpca_ext._limits import require_choice, require_count, require_memory
from scpca_ext._linalg import tall
from scpca_ext._linalg.svd import noise_eigenvalues
from scpca_ext._matrix import Operator, Recipe, Source, as_source, shuffled_columns, standardize
from scpca_ext._matrix.standardize import least_squares
from scpca_ext._progress import progress
from scpca_ext._types import Array

from .covariates import unestimable
from .noise_edge import fluctuation, upper_edge
from .pca import Pca, fit_pca

CLIP = 10.0
_LEAST_FREEDOM = 1e-3  # Below this, what is left of a row is rounding error.
_SMALL_DRAW = 15_000_000  # Entries of a matrix and its Gram matrix.
IN_SPAN = 0.5  # Share of a stored component's variance that must be signal.


@dataclass(frozen=True)
class ParallelAnalysis:
    """Variances of the standardised components, and what noise reaches."""

    observed: Array
    threshold: Array
    pvalues: Array | None
    scores: Array

    @property
    def rank(self) -> int:
        """The number of components before the first that does not exceed its threshold."""
        return int(np.append(self.observed > self.threshold, False).argmin())

    def components_with_signal(self, stored_scores: Array) -> int:
        """Count other components up to the last that lies mostly in the span of those above noise."""
        if not self.rank:
            return 0
        count, both = self.rank, np.hstack([self.scores[:, : self.rank], stored_scores])
        sums = both.sum(axis=0, dtype=np.float64)
        products = tall.gram(both) - np.outer(sums, sums) / len(both)
        cross, totals = products[:count, count:], np.diag(products)[count:]
        explained = np.einsum("ij,ij->j", least_squares(products[:count, :count], cross), cross)
        return int(np.flatnonzero((explained >= IN_SPAN * totals) & (totals > 0)).max(initial=-1)) + 1


def parallel_analysis(
    source: Source,
    recipe: Recipe,
    n_comps: int | None,
    method: str,
    quantile: float,
    n_draws: int,
    random: np.random.Generator,
) -> ParallelAnalysis:
    """Compare with the computed edge, or with simulated noise. `recipe` gives covariates and weights."""
    require_choice("method", method, ["edge", *_NULLS])
    require_count("n_draws", n_draws, 2)
    if not 0 < quantile < 1:
        raise ValueError(f"quantile={quantile!r} must lie strictly between 0 and 1, such as 0.95.")
    if method in {"permute", "signflip"}:
        source.require_in_memory(f"method={method!r}", "Use the default, method='edge'")
    recipe = replace(recipe, center=True, scale=True, max_value=CLIP)
    pca = fit_pca(source, recipe, n_comps, rng=random.spawn(1)[0])
    divisor = source.shape[0] - 1
    if method == "edge":
        return ParallelAnalysis(pca.variance, _edges(pca, recipe, quantile) / divisor, None, pca.scores)
    null = _null_spectra(_NULLS[method](source, recipe, pca, random), pca, n_draws, random) / divisor
    pvalues = (1 + (null >= pca.variance).sum(axis=0)) / (1 + n_draws)
    return ParallelAnalysis(pca.variance, np.quantile(null, quantile, axis=0), pvalues, pca.scores)


def _null_spectra(draws: Iterator[Operator], pca: Pca, n_draws: int, random: np.random.Generator) -> Array:
    count = len(pca.variance)

    def spectrum(task: tuple[Operator, np.random.Generator]) -> Array:
        values = noise_eigenvalues(task[0], count, task[1])
        return np.pad(values, (0, count - len(values)))

    # A small solve has serial stretches, so a thread each is quicker; large ones would not fit together.
    n_rows, n_columns = pca.matrix.shape
    size = pca.matrix.source.n_entries + min(n_rows, n_columns) ** 2
    together = _parallel.n_threads() if size <= _SMALL_DRAW else 1
    tasks, spectra = zip(islice(draws, n_draws), random.spawn(n_draws), strict=True), []
    with progress("simulating noise", n_draws, "draws") as tracker:
        while batch := list(islice(tasks, together)):
            spectra += _parallel.run(spectrum, batch)
            tracker.advance(len(batch))
    return np.array(spectra)


def _residual_rows(matrix: Operator) -> int:
    return matrix.shape[0] - matrix.design.n_terms + len(unestimable(matrix.design))


def _edges(pca: Pca, recipe: Recipe, quantile: float) -> Array:
    """Bound each component by noise with the variances that are left after the earlier ones.

    Removing a component also removes noise: from each row and column, in proportion to its leverage.
    Putting that back row by row, not on average, matters when a few samples are much noisier than the rest.
    """
    matrix, n_rows = pca.matrix, pca.matrix.shape[0]
    rows, columns = (
        matrix.matmul_and_squares(pca.loadings[:, :1])[1].astype(np.float64),
        matrix.column_squares(),
    )
    n_columns, free_rows = int(np.count_nonzero(columns)), _residual_rows(matrix)
    row_freedom, column_freedom = np.full(n_rows, free_rows / n_rows), np.ones(len(columns))
    weights = 1 if recipe.weights is None else recipe.weights
    thresholds = np.full(len(pca.variance), np.inf)
    for k, square in enumerate(pca.singular_values[pca.singular_values > 0] ** 2):
        edge = upper_edge(
            np.maximum(rows, 0) / np.maximum(row_freedom, _LEAST_FREEDOM),
            np.maximum(columns, 0) / np.maximum(column_freedom, _LEAST_FREEDOM),
        )
        thresholds[k] = edge / max(columns.sum(), square) * fluctuation(n_rows, n_columns, quantile)
        removed, loadings = weights * pca.scores[:, k].astype(np.float64) ** 2, pca.loadings[:, k] ** 2
        rows, row_freedom = rows - removed, row_freedom - removed / square
        columns, column_freedom = columns - square * loadings, column_freedom - loadings
    return thresholds


def _permuted(source: Source, recipe: Recipe, pca: Pca, random: np.random.Generator) -> Iterator[Operator]:
    for copy in shuffled_columns(source, random):
        yield standardize(copy, recipe, pca.matrix.dtype)[0]


def _gaussian(source: Source, recipe: Recipe, pca: Pca, random: np.random.Generator) -> Iterator[Operator]:
    """Yield Bartlett's triangular factor of a Gaussian matrix, which has its spectrum at far fewer rows."""
    n_rows, n_columns = source.shape[0], int(np.count_nonzero(pca.feature_variances))
    freedom = _residual_rows(pca.matrix)
    if recipe.weights is not None:  # Kish's effective sample size.
        freedom = max(1, round(freedom / np.mean(recipe.weights**2)))
    size = min(freedom, n_columns)
    require_memory(12 * size * n_columns, "Each Gaussian draw", "Use method='edge'.")
    while True:
        factor = np.triu(random.standard_normal((size, n_columns), np.float32))
        np.fill_diagonal(factor, np.sqrt(random.chisquare(freedom - np.arange(size))))
        factor *= np.sqrt(n_rows - 1) / np.linalg.norm(factor, axis=0)
        yield Operator.plain(as_source(factor))


def _sign_flipped(
    source: Source, recipe: Recipe, pca: Pca, random: np.random.Generator
) -> Iterator[Operator]:
    require_memory(
        14 * source.shape[0] * source.shape[1], "Flipping signs", "Use method='edge' or 'permute'."
    )
    values = pca.matrix.to_array(np.float32)
    while True:
        bits = np.unpackbits(
            random.integers(256, size=-(-values.size // 8), dtype=np.uint8), count=values.size
        )
        yield Operator.plain(as_source(values * (1 - 2 * bits.view(np.int8)).reshape(values.shape)))


_NULLS: dict[str, Callable[[Source, Recipe, Pca, Any], Iterator[Operator]]] = {
    "permute": _permuted,
    "gaussian": _gaussian,
    "signflip": _sign_flipped,
}
