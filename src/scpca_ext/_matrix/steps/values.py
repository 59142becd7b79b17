"""The values themselves: a survey of them, steps that change them one by one, and dense copies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.reductions.sums import explaining_nonfinite, require_finite
from scpca_ext._matrix.source import Source
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

_PIECE_ENTRIES = 200_000  # Smaller pieces stay in a nearer cache, and cost more calls from Python.


@dataclass(frozen=True)
class Survey:
    """What one pass learns about each row."""

    totals: Array
    n_nonzero: Array
    least: float
    least_positive: float
    is_integer: bool


@dataclass(frozen=True)
class MapValues:
    """Applies a named function to the stored values."""

    function: Callable[[Array], Array]

    def __call__(self, block: Block) -> Block:
        return block.with_values(self.function(block.stored()))


def survey(source: Source) -> Survey:
    """Make the pass, refusing values that are not finite."""

    def measure(block: Block) -> Array:
        values = require_finite(block).stored()
        out = np.empty((block.shape[0], 5))
        out[:, 0], out[:, 1] = block.row_sums(), block.row_counts()
        out[:, 2] = values.min(initial=0)
        out[:, 3] = np.min(values.astype(np.float64, copy=False), where=values > 0, initial=np.inf)
        out[:, 4] = values.dtype.kind != "f" or (values == np.rint(values)).all()
        return out

    with explaining_nonfinite(source):
        facts = source.stack(measure, (5,), np.float64)
    least, least_positive, is_integer = facts[:, 2:].min(axis=0)
    return Survey(facts[:, 0], facts[:, 1], least, least_positive, bool(is_integer))


def column_sums(block: Block) -> Array:
    """Sum each column of a block, in float64."""
    return block.sums(np.ones((block.shape[0], 1)))[0]


def row_sums(source: Source) -> Array:
    """Sum each row, in float64."""
    return source.stack(lambda block: block.row_sums(), (), np.float64)


def map_values(source: Source, function: Callable[[Array], Array]) -> Source:
    """Defer a function of each value. For a sparse source it must keep zero at zero."""
    return source.map(MapValues(function))


def to_array(source: Source) -> Array:
    """Form the matrix, in float64."""
    return source.stack(lambda block: block.to_dense(), source.shape[1:], np.float64)


def dense_pieces(block: Block) -> Iterator[tuple[Array, slice]]:
    """Yield a block's values, to be read only, and their rows, in pieces that stay in the cache."""
    for rows in parallel.spans(block.shape[0], max(8, _PIECE_ENTRIES // block.shape[1])):
        piece = block.take(rows)
        yield piece.to_dense(), piece.rows


def map_dense(source: Source, function: Callable[[Array, slice], Array], dtype: Precision) -> Array:
    """Form the matrix with each of its :func:`dense_pieces` passed through a function."""

    def mapped(block: Block) -> Array:
        out = np.empty(block.shape, dtype)
        for values, rows in dense_pieces(block):
            out[rows.start - block.rows.start : rows.stop - block.rows.start] = function(values, rows)
        return out

    return source.stack(mapped, source.shape[1:], dtype)
