"""One view of one group of samples, centred, with missing values counting for nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._matrix import (
    Operator,
    Recipe,
    Source,
    fill_with_means,
    missing_counts,
    missing_indicator,
    row_sums,
    select_rows,
    sparse_if_cheaper,
    standardize,
)
from scpca_ext._util.types import Array


@dataclass(frozen=True)
class Tile:
    """Centred values with zeros for the missing ones, and the indicator of those if there are any."""

    rows: Array | slice
    places: Array
    """Each sample's row in this tile, or -1."""
    values: Operator
    missing: Operator | None
    n_known: Array
    """For each feature."""

    def sample_moments(self, means: Array, variances: Array) -> Array:
        """Sum E[z zᵀ] over the samples in which each feature is known: 1 or p matrices of k x k."""
        return _known_sums(means, variances, None, None if self.missing is None else self.missing.rmatmul)

    def feature_moments(self, means: Array, variances: Array, precisions: Array) -> Array:
        """Sum τ E[w wᵀ] over the features known in each sample: 1 or n matrices of k x k."""
        return _known_sums(
            means, variances, precisions, None if self.missing is None else self.missing.matmul
        )

    def rescaled(self, factor: float) -> "Tile":
        """Multiply the values."""
        return replace(self, values=self.values.with_scales(self.values.scales * factor))


def _known_sums(
    means: Array, variances: Array, weights: Array | None, over_missing: Callable[[Array], Array] | None
) -> Array:
    weighted, spread = means, variances
    if weights is not None:
        weighted, spread = means * weights[:, None], variances * weights[:, None]
    whole = (weighted.T @ means + np.diag(np.einsum("ij->j", spread)))[None]
    if over_missing is None:
        return whole
    first, second = np.triu_indices(means.shape[1])
    pairs = weighted[:, first] * means[:, second]
    pairs[:, first == second] += spread
    place = np.empty(whole.shape[1:], np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    return whole - over_missing(pairs)[:, place]


def as_index(rows: Array) -> Array | slice:
    """Turn consecutive rows into a slice, which spares a copy each time that they are read or written."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def tiles_of(name: str, source: Source, rows: Array, groups: Array) -> list[Tile]:
    """Cut a view, whose samples are `rows` of all samples, into one tile for each group."""
    source = source.require_in_memory("multiomic_factors", "Subset the features")
    n_unknown = row_sums(missing_indicator(source))
    tiles = []
    for group in np.unique(groups[rows]):
        if not (chosen := (groups[rows] == group) & (n_unknown < source.shape[1])).any():
            continue
        part = source if chosen.all() else select_rows(source, chosen)
        missing, n_missing = None, np.zeros(part.shape[1])
        if n_unknown[chosen].any():
            n_missing = missing_counts(part)
            indicator = sparse_if_cheaper(missing_indicator(part), int(n_missing.sum()))
            missing = Operator.plain(indicator, np.float64).for_products()
            part = fill_with_means(part, n_missing)[0]
        values = standardize(part, Recipe(), np.float64)[0].for_products()
        places = np.full(len(groups), -1)
        places[rows[chosen]] = np.arange(part.shape[0])
        tiles.append(Tile(as_index(rows[chosen]), places, values, missing, part.shape[0] - n_missing))
    if not any(tile.values.column_squares().any() for tile in tiles):
        raise ValueError(f"View {name!r} has no variance: its values are missing or constant. Leave it out.")
    return tiles
