"""Sparse PCA by the truncated power method (Yuan and Zhang 2013) with projection deflation (Mackey 2009).

Components are found one at a time, and then each is refitted against all the others for as long as
that raises the variance captured by their span.
"""

from dataclasses import dataclass

import numpy as np

from scpca_ext._linalg.lanczos import dense_eigenpairs
from scpca_ext._linalg.signs import signs
from scpca_ext._linalg.solvers import explicit_eigenpairs
from scpca_ext._matrix import Design, Recipe, Scaling, Source, score_rows, standardize
from scpca_ext._util.arguments import require_count
from scpca_ext._util.memory import require_memory
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

from .pca.fit import Pca, component_count, fit_pca, require_recipe, require_variance

DEFAULT_COMPONENTS = 10
CANDIDATES = 4000  # With more features, the search is among this many: their covariance must be explicit.
MAX_SWEEPS = 50
_POWER_STEPS = 300  # Only ends a cycle between supports: a climb stops when its support repeats.
_STARTS = 3  # More starts escape more local optima, and each costs a climb.
_GAIN = 1e-4  # A smaller relative gain in variance is not worth another sweep.
_DEPENDENT = 1e-10  # A unit vector with less squared length outside a span lies within it.
# For each candidate kept for its variance alone, this many are kept for a component. The first kind
# guards against a sparse component that the leading ones miss.
_VARIANCE_HANDICAP = 4


@dataclass(frozen=True)
class SparsePca:
    """Unit loadings, and each one's increment to the variance captured by their span."""

    scores: Array
    loadings: Array
    variance: Array
    total_variance: float
    converged: bool
    candidates: Array
    scaling: Scaling
    """Of the candidates."""

    def score(self, source: Source) -> Array:
        """Score other rows."""
        rows, loadings = source.select_columns(self.candidates), self.loadings[self.candidates]
        return score_rows(rows, self.scaling, Design(source.shape[0]), loadings, np.float64)


def sparse_pca(
    source: Source, recipe: Recipe, n_comps: int | None, n_genes: int, random: np.random.Generator
) -> SparsePca:
    """Find components with at most `n_genes` non-zero loadings each."""
    n_rows, n_features = source.shape
    count = component_count(n_comps, source.shape, DEFAULT_COMPONENTS)
    n_genes = min(require_count("n_genes", n_genes), n_features)
    n_candidates = min(n_features, max(CANDIDATES, 2 * n_genes, count * n_genes // 2))
    require_memory(16 * n_candidates**2, "The candidates' covariance", "Lower n_genes or n_comps.")
    require_recipe(recipe)
    candidates, total = np.arange(n_features), None
    if n_candidates < n_features:
        pca = fit_pca(source, recipe, min(2 * count + 10, *source.shape), rng=random)
        candidates = _screen(pca, n_candidates)
        total = pca.total_variance
        source = source.select_columns(candidates)
    matrix, scaling = standardize(source, recipe, np.float64, with_gram=True, keep_sparse=True)
    require_variance(matrix, recipe)
    gram = matrix.gram()
    unit = np.trace(gram)
    gram /= unit

    loadings, converged = _fit(gram, count, n_genes, random)
    loadings, increments = _ordered(gram, loadings)
    loadings *= signs(loadings)
    expanded = np.zeros((n_features, count))
    expanded[candidates] = loadings
    unit /= n_rows - 1
    return SparsePca(
        matrix.matmul(loadings),
        expanded + 0.0,  # Turns -0.0 into 0.0.
        increments * unit,
        total or float(unit),
        converged,
        candidates,
        scaling,
    )


def _screen(pca: Pca, count: int) -> Array:
    """Keep the features that a leading component explains most of, and a few of the most variable."""
    explained = (pca.loadings**2 * pca.variance).max(axis=1)
    by_variance = _VARIANCE_HANDICAP * _descending_ranks(pca.feature_variances)
    ranks = np.minimum(_descending_ranks(explained), by_variance)
    best = np.argsort(ranks, kind="stable")[:count]
    return np.sort(best)


def _descending_ranks(values: Array) -> Array:
    return np.argsort(np.argsort(-values, kind="stable"))


class _Deflated:
    """M = (I − QQᵀ) C (I − QQᵀ) for an orthonormal basis Q of some sparse vectors, as C − L Rᵀ."""

    def __init__(self, gram: Array, others: Array, products: Array) -> None:
        values, rotation = np.linalg.eigh(others.T @ others)
        rotation = rotation[:, values > _DEPENDENT] / np.sqrt(values[values > _DEPENDENT])
        self.gram, self.basis, along = gram, others @ rotation, products @ rotation
        half = along - self.basis @ (self.basis.T @ along) / 2
        self.left = np.hstack([self.basis, half])
        self.right = np.hstack([half, self.basis])

    def times(self, support: Array, weights: Array) -> Array:
        return weights @ self.gram[support] - self.left @ (weights @ self.right[support])

    def increment(self, vector: Array) -> float:
        """Return the variance that a unit vector adds to the span."""
        support = np.flatnonzero(vector)
        outside = 1 - np.square(vector[support] @ self.basis[support]).sum()
        return float(self.times(support, vector[support]) @ vector / outside) if outside > _DEPENDENT else 0.0

    def climb(self, vector: Array, n_genes: int) -> Array:
        """Alternate between the best loadings on a support and the best support for their scores."""
        support = np.empty(0, np.intp)
        for _ in range(_POWER_STEPS):
            chosen = np.sort(np.argpartition(-np.abs(vector), n_genes - 1)[:n_genes])
            if np.array_equal(chosen, support):
                break
            support = chosen
            block = self.gram[np.ix_(support, support)] - self.left[support] @ self.right[support].T
            weights = dense_eigenpairs(block, 1)[1][:, 0]
            vector = self.times(support, weights)
        result = np.zeros(len(vector))
        result[support] = np.where(np.abs(weights) > 1e-12, weights, 0)
        return result


def _fit(gram: Array, count: int, n_genes: int, random: np.random.Generator) -> tuple[Array, bool]:
    size = len(gram)
    values, leading = explicit_eigenpairs(gram.astype(np.float32), min(count + 5, size), random, 1e-2)
    leading = leading * np.sqrt(np.maximum(values, 0))
    loadings = np.zeros((size, count))
    products = np.zeros((size, count))
    with progress("sparse PCA", None, "components") as tracker:
        for sweep in range(MAX_SWEEPS):
            has_improved = False
            for index in range(count):
                others = np.arange(count) != index
                rest = _Deflated(gram, loadings[:, others], products[:, others])
                current = rest.increment(loadings[:, index]) if loadings[:, index].any() else _DEPENDENT
                starts = _fresh_starts(rest, leading) if sweep < 2 else []
                if sweep:
                    support = np.flatnonzero(loadings[:, index])
                    starts.append(rest.times(support, loadings[support, index]))
                best = max((rest.climb(start, n_genes) for start in starts), key=rest.increment)
                if rest.increment(best) > current * (1 + _GAIN):
                    support, has_improved = np.flatnonzero(best), True
                    loadings[:, index], products[:, index] = best, best[support] @ gram[support]
                tracker.advance()
            if not has_improved:
                return loadings, True
    return loadings, False


def _fresh_starts(rest: _Deflated, leading: Array) -> list[Array]:
    """Start from what is left of the leading components, and from the features that stand out in them."""
    left = leading - rest.basis @ (rest.basis.T @ leading)
    directions = left @ dense_eigenpairs(left.T @ left, min(_STARTS - 1, left.shape[1]))[1]
    variances = np.diag(rest.gram) - np.einsum("ij,ij->i", rest.left, rest.right)
    # Scaled features tie in variance, and rounding must not choose among them.
    most_variable = (variances >= variances.max() - _DEPENDENT).argmax()
    features = {int(np.einsum("ij,ij->i", left, left).argmax()), int(most_variable)}
    return [*directions.T, *(rest.times(np.array([feature]), np.ones(1)) for feature in sorted(features))]


def _ordered(gram: Array, loadings: Array) -> tuple[Array, Array]:
    """Order the components greedily by what each adds to the span of those before it."""
    used = np.flatnonzero(loadings.any(axis=1))
    gram, left = gram[np.ix_(used, used)], loadings[used]
    products, increments = gram @ left, []
    order: list[int] = []
    for _ in range(loadings.shape[1]):
        lengths = np.einsum("ij,ij->j", left, left)
        gains = np.einsum("ij,ij->j", left, products) / np.where(lengths > _DEPENDENT, lengths, np.inf)
        gains[order] = -1
        order.append(best := int(gains.argmax()))
        increments.append(max(gains[best], 0))
        overlaps = left[:, best] @ left / max(lengths[best], _DEPENDENT)
        left = left - np.outer(left[:, best], overlaps)
        products = products - np.outer(products[:, best], overlaps)
    return loadings[:, order], np.array(increments)
