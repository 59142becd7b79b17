"""Facts about the stored values, and steps that change them one by one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._types import Array

from .panels import Panels
from .source import Source
from .sums import explaining_nonfinite, require_finite


@dataclass(frozen=True)
class Survey:
    """What one pass learns about each row."""

    totals: Array
    n_nonzero: Array
    least: float
    least_positive: float
    is_integer: bool


def survey(source: Source) -> Survey:
    """Make the pass, refusing values that are not finite."""

    def measure(block: Any) -> Array:
        values, out = require_finite(block).stored(), np.empty((block.shape[0], 5))
        out[:, 0], out[:, 1] = block.row_sums(), block.row_counts()
        out[:, 2] = values.min(initial=0)
        out[:, 3] = np.min(values.astype(np.float64, copy=False), where=values > 0, initial=np.inf)
        out[:, 4] = values.dtype.kind != "f" or (values == np.rint(values)).all()
        return out

    with explaining_nonfinite(source):
        facts = source.stack(measure, (5,), np.float64)
    least, least_positive, is_integer = facts[:, 2:].min(axis=0)
    return Survey(facts[:, 0], facts[:, 1], least, least_positive, bool(is_integer))


def map_values(source: Source, function: Callable[[Array], Array]) -> Source:
    """Defer a function of each value. For a sparse source it must keep zero at zero."""
    return source.map(lambda block: block.with_values(function(block.stored())))


def to_array(source: Source) -> Array:
    """Form the matrix, in float64."""
    return source.stack(lambda block: block.to_dense(), source.shape[1:], np.float64)


def missing_counts(source: Source) -> Array:
    """Count each column's NaN."""
    return _column_sums(map_values(source, lambda values: np.isnan(values).astype(np.float32)))


def fill_with_means(source: Source, n_missing: Array) -> tuple[Source, Array]:
    """Defer replacing NaN by its column's mean, or by 0 if the column has no value; return the means too."""
    known = map_values(source, lambda values: np.where(np.isnan(values), 0, values))
    means = _column_sums(known) / np.maximum(source.shape[0] - n_missing, 1)
    return fill_missing(source, means), means


def fill_missing(source: Source, means: Array, factors: tuple[Array, Array] | None = None) -> Source:
    """Defer replacing NaN at (i, j) by `means[j]`, plus `left[i] @ right[j]` if there are factors."""
    return source.map(lambda block: _filled(block, means, factors))


def gaps_and_product(block: Any, means: Array, right: Array) -> tuple[sparse.csr_array, Array]:
    """Return where a block has NaN, and its product with `right` when they are set to the means."""
    rows, columns = block.locate(np.flatnonzero(np.isnan(block.stored())))
    gaps = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), block.shape)
    return gaps, _filled(block, means, None).matmul(Panels(right, np.float64))


def _filled(block: Any, means: Array, factors: tuple[Array, Array] | None) -> Any:
    values = block.stored()
    if not len(places := np.flatnonzero(np.isnan(values))):
        return block
    rows, columns = block.locate(places)
    guesses = means[columns]
    if factors is not None:
        guesses += np.einsum("ij,ij->i", factors[0][block.rows][rows], factors[1][columns])
    filled = np.array(values, np.result_type(values.dtype, np.float32), order="C")
    filled.flat[places] = guesses
    return block.with_values(filled)


def _column_sums(source: Source) -> Array:
    return source.total(lambda block: block.sums(np.ones((block.shape[0], 1)))[0], source.shape[1:])
