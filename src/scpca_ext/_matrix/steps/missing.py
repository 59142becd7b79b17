"""NaN in a matrix: counting and filling them, without changing the user's values."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.panels import Panels
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.source import Source
from scpca_ext._util.types import Array

from .values import column_sums, map_values


@dataclass(frozen=True)
class Fill:
    """Replaces NaN at (i, j) by `means[j]`, plus `left[i] @ right[j]` if there are factors."""

    means: Array
    factors: tuple[Array, Array] | None = None

    def __call__(self, block: Block) -> Block:
        values = block.stored()
        if not len(places := np.flatnonzero(np.isnan(values))):
            return block
        rows, columns = block.locate(places)
        guesses = self.means[columns]
        if self.factors is not None:
            left, right = self.factors
            guesses += np.einsum("ij,ij->i", left[block.rows][rows], right[columns])
        filled = np.array(values, np.result_type(values.dtype, np.float32), order="C")
        filled.flat[places] = guesses
        return block.with_values(filled)


def missing_indicator(source: Source) -> Source:
    """Defer turning NaN into 1, and all else into 0."""
    return map_values(source, _one_if_missing)


def missing_counts(source: Source) -> Array:
    """Count each column's NaN."""
    return missing_indicator(source).total(column_sums, source.shape[1:])


def fill_with_means(source: Source, n_missing: Array) -> tuple[Source, Array]:
    """Defer replacing NaN by its column's mean, or by 0 if the column has no value; return the means too."""
    known = map_values(source, _zero_if_missing)
    means = known.total(column_sums, source.shape[1:]) / np.maximum(source.shape[0] - n_missing, 1)
    return fill_missing(source, means), means


def fill_missing(source: Source, means: Array, factors: tuple[Array, Array] | None = None) -> Source:
    """Defer a :class:`Fill`."""
    return source.map(Fill(means, factors))


def missing_and_product(block: Block, means: Array, right: Array) -> tuple[sparse.csr_array, Array]:
    """Return where a block has NaN, and its product with `right` when they are set to the means."""
    rows, columns = block.locate(np.flatnonzero(np.isnan(block.stored())))
    is_missing = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), block.shape)
    return is_missing, Fill(means)(block).matmul(Panels(right, np.float64))


def _one_if_missing(values: Array) -> Array:
    return np.isnan(values).astype(np.float32)


def _zero_if_missing(values: Array) -> Array:
    return np.where(np.isnan(values), 0, values)
