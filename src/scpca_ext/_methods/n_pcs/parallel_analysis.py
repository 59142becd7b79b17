"""How many components stand above noise (Horn 1965), counted on the standardised matrix."""

from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._matrix import Design, Recipe, Source, dense, least_squares
from scpca_ext._methods.pca.fit import Pca, fit_pca
from scpca_ext._util import parallel
from scpca_ext._util.arguments import require_choice, require_count
from scpca_ext._util.types import Array

from .noise_edge import fluctuation, upper_edge
from .rare_features import common_features
from .simulated_noise import NULLS, null_spectra

CLIP = 10.0  # Scanpy's customary bound. Lower would flatten the markers of rare populations.
QUANTILE = 0.95
# Share of a stored component's variance that must be signal: more signal than noise.
IN_SPAN = 0.5
_MOST_LEVERAGE = 0.999  # Above this, what is left of a row or column is rounding error.
# With this many components found, the few that rare features can hide do not repay a second PCA.
_PLENTY = 10
_FOLLOWS_DEPTH = 0.5  # R² with the samples' totals above which a component is mostly depth.
_SPAN_ENTRIES = 1_000_000  # Of a dense piece of the design: fewer save memory, and cost calls.


@dataclass(frozen=True)
class ParallelAnalysis:
    """Variances of the standardised components, and what noise reaches."""

    observed: Array
    threshold: Array
    pvalues: Array | None
    scores: Array
    n_rare: int = 0
    """The number of rare or constant features that were left out to see this many components."""

    @property
    def rank(self) -> int:
        """The number of components before the first that does not exceed its threshold."""
        return int(np.append(self.observed > self.threshold, False).argmin())

    def components_with_signal(self, stored_scores: Array, design: Design | None) -> int:
        """Count other components up to the last that lies mostly in the span of those above noise.

        What `design` explains of them is set aside first, since the count did not see it.
        """
        if not (count := self.rank):
            return 0
        if design:  # The last components of corrected values are what little is left of the design itself.
            stored_scores = stored_scores[:, : design.n_rows - design.rank()]
        both = np.hstack([self.scores[:, :count], stored_scores])
        sums = both.sum(axis=0, dtype=np.float64)
        products = tall.gram(both) - np.outer(sums, sums) / len(both)
        if design:
            by_term = design[:].T @ (both - sums / len(both))
            products = products - by_term.T @ least_squares(design.gram(), by_term)
        cross, left = products[:count, count:], np.diag(products)[count:]
        explained = np.einsum("ij,ij->j", least_squares(products[:count, :count], cross), cross)
        is_signal = (explained >= IN_SPAN * left) & (left > 0)
        return int(np.flatnonzero(is_signal).max(initial=-1)) + 1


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
    recipe = standardising(recipe)
    pca = fit_pca(source, recipe, n_comps, rng=random.spawn(1)[0])
    if method == "edge":
        return _edge_with_and_without_rare_features(source, recipe, pca, quantile, random)
    draws = NULLS[method](source, recipe, pca, random)
    null = null_spectra(draws, len(pca.variance), n_draws, random) / (source.shape[0] - 1)
    pvalues = (1 + (null >= pca.variance).sum(axis=0)) / (1 + n_draws)
    return ParallelAnalysis(pca.variance, np.quantile(null, quantile, axis=0), pvalues, pca.scores)


def standardising(recipe: Recipe) -> Recipe:
    """Return the recipe on which components are counted, with the same covariates and weights."""
    return replace(recipe, center=True, scale=True, max_value=CLIP)


def against_edge(pca: Pca, recipe: Recipe, quantile: float = QUANTILE) -> ParallelAnalysis:
    """Bound each component by noise with the variances that are left after the earlier ones.

    Removing a covariate or a component also removes noise: from each row and column, in proportion to its
    leverage. Putting that back row by row, not on average, matters when a few samples are much noisier.
    """
    matrix, n_rows = pca.matrix, pca.matrix.shape[0]
    rows = matrix.matmul_and_squares(pca.loadings[:, :1])[1].astype(np.float64)
    columns = matrix.column_squares()
    margin = fluctuation(n_rows, int(np.count_nonzero(columns)), quantile)
    row_leverage, column_leverage = _leverage(recipe, n_rows), np.zeros(len(columns))
    weights = 1 if recipe.weights is None else recipe.weights
    thresholds = np.full(len(pca.variance), np.inf)
    for k, square in enumerate(pca.singular_values[pca.singular_values > 0] ** 2):
        edge = upper_edge(_noise(rows, row_leverage), _noise(columns, column_leverage))
        thresholds[k] = margin * edge / max(columns.sum(), square)
        removed = weights * pca.scores[:, k].astype(np.float64) ** 2
        loadings = pca.loadings[:, k] ** 2
        rows, row_leverage = rows - removed, row_leverage + removed / square
        columns, column_leverage = columns - square * loadings, column_leverage + loadings
    return ParallelAnalysis(pca.variance, thresholds / (n_rows - 1), None, pca.scores)


def _edge_with_and_without_rare_features(
    source: Source, recipe: Recipe, pca: Pca, quantile: float, random: np.random.Generator
) -> ParallelAnalysis:
    """Take the larger count. Rare features hide weak gradients, but are all that shows a rare population."""
    on_all = against_edge(pca, recipe, quantile)
    if on_all.rank >= min(_PLENTY, len(pca.variance)):
        return on_all
    if (common := common_features(pca.matrix, CLIP)) is None:
        return on_all
    second = fit_pca(source.select_columns(common), recipe, min(len(pca.variance), len(common)), rng=random)
    on_common = against_edge(second, recipe, quantile)
    # The logarithm leaves a trace of depth in common genes, which alone is no reason to overrule "no signal".
    if on_common.rank <= on_all.rank or (on_common.rank == 1 and _first_follows_depth(second)):
        return on_all
    return replace(on_common, n_rare=source.shape[1] - len(common))


def _first_follows_depth(pca: Pca) -> bool:
    totals = pca.matrix.matmul(np.ones((pca.matrix.shape[1], 1)))[:, 0].astype(np.float64)
    first = pca.scores[:, 0].astype(np.float64)
    return bool((totals @ first) ** 2 > _FOLLOWS_DEPTH * (totals @ totals) * (first @ first))


def _noise(residual_squares: Array, leverage: Array) -> Array:
    return np.maximum(residual_squares, 0) / (1 - np.minimum(leverage, _MOST_LEVERAGE))


def _leverage(recipe: Recipe, n_rows: int) -> Array:
    """Give the diagonal of the covariates' hat matrix, or its mean where that is larger.

    The members of a small batch lose the most noise. For the others, the mean errs toward fewer components.
    """
    if recipe.design is None:
        return np.full(n_rows, 1 / n_rows)
    design = recipe.design if recipe.weights is None else recipe.design.scale_rows(np.sqrt(recipe.weights))
    inverse = least_squares(design.gram(), np.eye(design.n_terms))
    pieces = (design[rows] for rows in parallel.spans(n_rows, _SPAN_ENTRIES // design.n_terms))
    diagonal = np.concatenate([np.einsum("ij,ij->i", piece @ inverse, dense(piece)) for piece in pieces])
    return np.maximum(diagonal, diagonal.mean())
