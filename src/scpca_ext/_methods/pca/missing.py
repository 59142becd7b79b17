"""Filling NaN for a PCA: by means, by low values, or by regularised iterative PCA (Josse and Husson 2012)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scpca_ext._matrix import (
    Block,
    Recipe,
    Source,
    fill_missing,
    fill_with_means,
    missing_and_product,
    missing_counts,
)
from scpca_ext._methods.n_pcs.parallel_analysis import against_edge, standardising
from scpca_ext._util import log, parallel
from scpca_ext._util.arguments import require_choice
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array, Seed

from .detection_limit import low_values, sign_of_detection_limit
from .fit import Pca, component_count, fit_pca

MAX_ROUNDS = 200  # For each number of components. Features that are mostly missing settle slowest.
_BATCH_ENTRIES = 200_000  # Of the rows solved together: more cost fewer calls, and leave the cache.
_SETTLED = 1e-4  # Relative change of every variance in a round. Each further digit costs a few rounds.
# The same before a recount. The variance that unsettled guesses add is about its square, relative to their components.
_ROUGHLY_SETTLED = 3e-3
# Beside the first component, one this small cannot be told from unsettled guesses, as in data without noise.
_NEGLIGIBLE = 1e-4
_MOST_KEPT = 1 - 1e-6  # Keeps a row with fewer known values than components solvable.


@dataclass(frozen=True)
class Filler:
    """Predicts a missing value as `means + s @ weights.T`, where `s = (x − means) @ probes` for the filled row.

    A fill by constants, whether means or low values, has them as `means` and no components.
    """

    means: Array
    weights: Array
    probes: Array

    @classmethod
    def constant(cls, values: Array) -> "Filler":
        """Fill each feature with one value."""
        return cls(values, np.zeros((len(values), 0)), np.zeros((len(values), 0)))

    def apply(self, source: Source) -> Source:
        """Defer filling each row from its own known values alone."""
        means, weights, probes = self.means, self.weights, self.probes
        if not (count := weights.shape[1]):
            return fill_missing(source, means)

        def fixed_point(block: Block) -> Array:
            is_missing, scores = missing_and_product(block, means, probes)
            scores -= means @ probes
            for rows, lost in _alike_rows(is_missing, count):
                scores[rows] = _settled_scores(scores[rows], weights[lost], probes[lost])
            return scores

        scores = source.stack(fixed_point, (count,), np.float64)
        return fill_missing(source, means, (scores, weights)).cached()

    def select(self, features: Array) -> "Filler":
        """Keep some of the features."""
        return Filler(self.means[features], self.weights[features], self.probes[features])


def _alike_rows(is_missing: sparse.csr_array, n_components: int) -> Iterator[tuple[Array, Array]]:
    """Yield batches of rows with the same number of NaN, and the columns of those."""
    counts = np.diff(is_missing.indptr)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for batch in parallel.spans(len(alike), _BATCH_ENTRIES // (count * n_components)):
            yield alike[batch], is_missing.indices[is_missing.indptr[alike[batch], None] + np.arange(count)]


def _settled_scores(start: Array, weights: Array, probes: Array) -> Array:
    """Solve s = start + PᵀW s for each row, in the smaller of the spaces of its NaN and of the components."""
    start, probes = start[:, :, None], probes.mT
    n_missing, n_components = weights.shape[1:]
    if n_missing < n_components:  # This saves a third of an imputation of 15,000 cells.
        guesses = np.linalg.solve(np.eye(n_missing) - weights @ probes, weights @ start)
        scores = start + probes @ guesses
    else:
        scores = np.linalg.solve(np.eye(n_components) - probes @ weights, start)
    return scores[:, :, 0]


def fit_filler(source: Source, missing: str | None, rng: Seed, *, at_random: bool) -> Filler | None:
    """Learn how to fill NaN, if that is wanted. `at_random` vouches that being missing does not mean being low."""
    require_choice("missing", missing, [None, "mean", "impute", "low"])
    if missing is None:
        return None
    n_missing = missing_counts(source)
    means = fill_with_means(source, n_missing)[1]
    log.info(f"    filling {int(n_missing.sum()):,} missing values")
    if not np.isfinite(means).all():  # The fit refuses infinite values, and says where they are.
        return Filler.constant(np.zeros_like(means))
    if missing == "low":
        return Filler.constant(low_values(source, means, n_missing))
    if not at_random and (sign := sign_of_detection_limit(source, means, n_missing)):
        raise ValueError(
            f"Values seem to be missing because they are low: {sign}. missing={missing!r} would put ordinary "
            "values in their place, and can erase differences between groups. If NaN means below the detection "
            "limit, pass missing='low'. If it says nothing about the sample, as when a protein is absent from "
            "a whole TMT plex, pass missing_at_random=True."
        )
    if missing == "mean" or not n_missing.any():
        return Filler.constant(means)
    share, random = n_missing.mean() / source.shape[0], np.random.default_rng(rng)
    with progress("imputing", None, "rounds") as tracker:
        return _low_rank_filler(source, Filler.constant(means), share, random, tracker.advance)


def _low_rank_filler(
    source: Source,
    filler: Filler,
    missing_share: float,
    random: np.random.Generator,
    advance: Callable[[], None],
) -> Filler:
    """Predict from the components above noise, admitting the strong ones first.

    Until a component predicts the missing values, it leaves holes. Where samples share their NaN, the holes look
    like further components, and once admitted those would fit the guesses to themselves. They have at most about
    `missing_share` of its variance, so a component above the root of that share is safe.
    """
    recipe, n_tested = standardising(Recipe()), component_count(None, source.shape)
    filled, rank, variances = filler.apply(source), 0, np.empty(0)

    def settle(tolerance: float) -> bool:
        nonlocal filler, filled, variances
        for _ in range(MAX_ROUNDS):
            pca = fit_pca(filled, Recipe(scale=True), rank, rng=random)
            filler, before, variances = _shrunk(pca), variances, pca.variance
            filled = filler.apply(source)
            advance()
            if len(before) == rank and np.allclose(variances, before, rtol=tolerance, atol=0):
                return True
        return False

    while rank < n_tested:
        count = against_edge(fit_pca(filled, recipe, n_tested, rng=random), recipe)
        least = max(np.sqrt(missing_share) * count.observed[rank], _NEGLIGIBLE * count.observed[0])
        if not (admitted := int((count.observed[rank : count.rank] >= least).sum())):
            break
        rank += admitted
        settle(_ROUGHLY_SETTLED)
    if rank and not settle(_SETTLED):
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
