"""How many components stand above noise (Horn 1965), counted on the standardised matrix."""

from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._matrix import Recipe, Source, least_squares
from scpca_ext._methods.pca.fit import Pca, fit_pca
from scpca_ext._util.arguments import require_choice, require_count
from scpca_ext._util.types import Array

from .noise_edge import fluctuation, upper_edge
from .simulated_noise import NULLS, null_spectra

CLIP = 10.0
_LEAST_FREEDOM = 1e-3  # Below this, what is left of a row is rounding error.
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
        count = self.rank
        both = np.hstack([self.scores[:, : self.rank], stored_scores])
        sums = both.sum(axis=0, dtype=np.float64)
        products = tall.gram(both) - np.outer(sums, sums) / len(both)
        cross = products[:count, count:]
        totals = np.diag(products)[count:]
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
    require_choice("method", method, ["edge", *NULLS])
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
    null = null_spectra(NULLS[method](source, recipe, pca, random), pca, n_draws, random) / divisor
    pvalues = (1 + (null >= pca.variance).sum(axis=0)) / (1 + n_draws)
    return ParallelAnalysis(pca.variance, np.quantile(null, quantile, axis=0), pvalues, pca.scores)


def _edges(pca: Pca, recipe: Recipe, quantile: float) -> Array:
    """Bound each component by noise with the variances that are left after the earlier ones.

    Removing a component also removes noise: from each row and column, in proportion to its leverage.
    Putting that back row by row, not on average, matters when a few samples are much noisier than the rest.
    """
    matrix, n_rows = pca.matrix, pca.matrix.shape[0]
    rows = matrix.matmul_and_squares(pca.loadings[:, :1])[1].astype(np.float64)
    columns = matrix.column_squares()
    n_columns = int(np.count_nonzero(columns))
    free_rows = n_rows - matrix.design.rank()
    row_freedom = np.full(n_rows, free_rows / n_rows)
    column_freedom = np.ones(len(columns))
    weights = 1 if recipe.weights is None else recipe.weights
    thresholds = np.full(len(pca.variance), np.inf)
    for k, square in enumerate(pca.singular_values[pca.singular_values > 0] ** 2):
        edge = upper_edge(
            np.maximum(rows, 0) / np.maximum(row_freedom, _LEAST_FREEDOM),
            np.maximum(columns, 0) / np.maximum(column_freedom, _LEAST_FREEDOM),
        )
        thresholds[k] = edge / max(columns.sum(), square) * fluctuation(n_rows, n_columns, quantile)
        removed = weights * pca.scores[:, k].astype(np.float64) ** 2
        loadings = pca.loadings[:, k] ** 2
        rows, row_freedom = rows - removed, row_freedom - removed / square
        columns = columns - square * loadings
        column_freedom = column_freedom - loadings
    return thresholds
