"""Filling NaN for a PCA: by means, or by regularised iterative PCA (Josse and Husson 2012)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix import (
    Recipe,
    Source,
    fill_missing,
    fill_with_means,
    missing_and_product,
    missing_counts,
)
from scpca_ext._methods.n_pcs.parallel_analysis import parallel_analysis
from scpca_ext._util import log, parallel
from scpca_ext._util.arguments import require_choice
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array, Seed

from .fit import Pca, component_count, fit_pca

MAX_ROUNDS = 200
_BATCH_ENTRIES = 200_000
_SETTLED = 1e-4  # Relative change of every variance in a round.
_RECOUNT_AT = 3  # Gaps filled with means look like noise, and can hide weak components at first.
_MOST_KEPT = 1 - 1e-6  # Keeps a row with fewer known values than components solvable.


@dataclass(frozen=True)
class Filler:
    """Predicts a gap as `means + s @ weights.T`, where `s = (x − means) @ probes` for the filled row."""

    means: Array
    weights: Array
    probes: Array

    def apply(self, source: Source) -> Source:
        """Defer filling each row from its own known values alone."""
        means, weights, probes = self.means, self.weights, self.probes
        if not (count := weights.shape[1]):
            return fill_missing(source, means)

        def fixed_point(block: Any) -> Array:
            gaps, scores = missing_and_product(block, means, probes)
            scores -= means @ probes
            for rows, lost in _alike_rows(gaps, count):
                scores[rows] = _settled_scores(scores[rows], weights[lost], probes[lost])
            return scores

        return fill_missing(
            source, means, (source.stack(fixed_point, (count,), np.float64), weights)
        ).cached()

    def select(self, features: Array) -> "Filler":
        """Keep some of the features."""
        return Filler(self.means[features], self.weights[features], self.probes[features])


def _alike_rows(gaps: sparse.csr_array, n_components: int) -> Iterator[tuple[Array, Array]]:
    """Yield batches of rows with the same number of gaps, and the columns of those."""
    counts = np.diff(gaps.indptr)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for batch in parallel.spans(len(alike), _BATCH_ENTRIES // (count * n_components)):
            yield alike[batch], gaps.indices[gaps.indptr[alike[batch], None] + np.arange(count)]


def _settled_scores(start: Array, weights: Array, probes: Array) -> Array:
    """Solve s = start + PᵀW s for each row, in the smaller of the spaces of its gaps and of the components."""
    start, probes = start[:, :, None], probes.mT
    n_gaps, n_components = weights.shape[1:]
    if n_gaps < n_components:
        return (start + probes @ np.linalg.solve(np.eye(n_gaps) - weights @ probes, weights @ start))[:, :, 0]
    return np.linalg.solve(np.eye(n_components) - probes @ weights, start)[:, :, 0]


def fit_filler(source: Source, missing: str | None, rng: Seed) -> Filler | None:
    """Learn how to fill the gaps, if that is wanted."""
    require_choice("missing", missing, [None, "mean", "impute"])
    if missing is None:
        return None
    n_missing = missing_counts(source)
    filled, means = fill_with_means(source, n_missing)
    filler = Filler(means, np.zeros((len(means), 0)), np.zeros((len(means), 0)))
    log.info(f"    filling {int(n_missing.sum()):,} missing values")
    if missing == "mean" or not n_missing.any():
        return filler
    random = np.random.default_rng(rng)
    variances = np.empty(0)
    rank = 0
    with progress("imputing", None, "rounds") as tracker:
        for done in range(MAX_ROUNDS):
            # Only components above noise predict: further ones would fit the guesses to themselves.
            if done in {0, _RECOUNT_AT}:
                rank = parallel_analysis(
                    filled, Recipe(), component_count(None, source.shape), "edge", 0.95, 2, random
                ).rank
            if not rank:
                return filler
            pca = fit_pca(filled, Recipe(scale=True), rank, rng=random)
            filler = _shrunk(pca)
            if done > _RECOUNT_AT and np.allclose(pca.variance, variances, rtol=_SETTLED, atol=0):
                return filler
            filled, variances = filler.apply(source), pca.variance
            tracker.advance()
    log.warn(
        f"The imputed values had not settled after {MAX_ROUNDS} rounds. Remove features that are mostly missing."
    )
    return filler


def _shrunk(pca: Pca) -> Filler:
    """Shrink each component by the share of its variance that noise alone would give it."""
    n_directions = min(int(np.count_nonzero(pca.feature_variances)), len(pca.scores) - 1)
    noise = max(pca.total_variance - pca.variance.sum(), 0) / max(1, n_directions - len(pca.variance))
    kept = np.clip(1 - noise / np.where(pca.variance > 0, pca.variance, np.inf), 0, _MOST_KEPT)
    scale = pca.scaling.scale[:, None]
    return Filler(pca.scaling.coefficients[0], pca.loadings * kept * scale, pca.loadings / scale)
