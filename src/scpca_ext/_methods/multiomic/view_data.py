"""One view of one group of samples, centred, with missing values counting for nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._matrix import Operator, Recipe, Source, standardize
from scpca_ext._matrix.steps.gaps import fill_with_means, gap_indicator, missing_counts
from scpca_ext._matrix.steps.shift import as_sparse
from scpca_ext._matrix.steps.values import row_sums
from scpca_ext._util.types import Array

_SPARSE_GAPS = 0.3  # With a smaller share of gaps, their indicator is quicker as a sparse matrix.
_WORTH_KERNELS = 1_000_000  # Entries.


@dataclass(frozen=True)
class Tile:
    """Centred values with zeros in the gaps, and the indicator of the gaps if there are any."""

    rows: Array
    places: Array
    """Each sample's row in this tile, or -1."""
    values: Operator
    gaps: Operator | None
    n_known: Array
    """For each feature."""

    def sample_moments(self, means: Array, variances: Array) -> Array:
        """Sum E[z zᵀ] over the samples in which each feature is known: 1 or p matrices of k x k."""
        return _known_sums(means, variances, None, None if self.gaps is None else self.gaps.rmatmul)

    def feature_moments(self, means: Array, variances: Array, precisions: Array) -> Array:
        """Sum τ E[w wᵀ] over the features known in each sample: 1 or n matrices of k x k."""
        return _known_sums(means, variances, precisions, None if self.gaps is None else self.gaps.matmul)

    def rescaled(self, factor: float) -> "Tile":
        """Multiply the values."""
        return replace(self, values=self.values.with_scales(self.values.scales * factor))


def _known_sums(
    means: Array, variances: Array, weights: Array | None, over_gaps: Callable[[Array], Array] | None
) -> Array:
    weighted, spread = means, variances
    if weights is not None:
        weighted, spread = means * weights[:, None], variances * weights[:, None]
    whole = (weighted.T @ means + np.diag(spread.sum(axis=0)))[None]
    if over_gaps is None:
        return whole
    first, second = np.triu_indices(means.shape[1])
    pairs = weighted[:, first] * means[:, second]
    pairs[:, first == second] += spread
    place = np.empty(whole.shape[1:], np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    return whole - over_gaps(pairs)[:, place]


def tiles_of(name: str, source: Source, rows: Array, groups: Array) -> list[Tile]:
    """Cut a view, whose samples are `rows` of all samples, into one tile for each group."""
    source = source.require_in_memory("multiomic_factors", "Subset the features")
    n_gaps = row_sums(gap_indicator(source))
    tiles = []
    for group in np.unique(groups[rows]):
        if not (chosen := (groups[rows] == group) & (n_gaps < source.shape[1])).any():
            continue
        part: Source = source if chosen.all() else source.take_rows(chosen)
        gaps, n_missing = None, np.zeros(part.shape[1])
        if n_gaps[chosen].any():
            n_missing = missing_counts(part)
            indicator = gap_indicator(part)
            is_sparse = n_missing.mean() < _SPARSE_GAPS * part.shape[0] and part.n_entries > _WORTH_KERNELS
            gaps = Operator.plain(as_sparse(indicator) if is_sparse else indicator, np.float64).cached()
            part = fill_with_means(part, n_missing)[0]
        values = standardize(part, Recipe(), np.float64)[0].cached()
        places = np.full(len(groups), -1)
        places[rows[chosen]] = np.arange(part.shape[0])
        tiles.append(Tile(rows[chosen], places, values, gaps, part.shape[0] - n_missing))
    if not any(tile.values.column_squares().any() for tile in tiles):
        raise ValueError(f"View {name!r} has no variance: its values are missing or constant. Leave it out.")
    return tiles
