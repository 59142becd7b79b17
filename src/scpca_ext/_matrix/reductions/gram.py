"""XᵀX: summed in the working precision within a tile of rows, and in float64 across tiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scpca_ext._matrix.blocks import kernels
from scpca_ext._matrix.blocks.panels import aligned_zeros, widest
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.blocks.transpose import transpose
from scpca_ext._matrix.source import Source, Totals
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

_TILE_ROWS = 2048  # A panel of this many rows fills half of a 1 MB L2; more rows mean fewer float64 updates.
_SAMPLE_ROWS = 1024  # They only rank the columns by how full they are, so a rough count will do.
_DENSE_STRIP = 512  # Wide strips suit BLAS; narrow ones give the threads more tasks.
_ignoring_overflow = np.errstate(over="ignore", invalid="ignore")  # The float64 sums reveal it.


class Gram:
    """Accumulates one triangle of XᵀX as strips of columns.

    Unless the output is small, each task owns part of it and meets the rows in order, so no thread needs a copy.
    """

    def __init__(self, source: Source, dtype: Precision) -> None:
        self.size = source.shape[1]
        self.dtype = dtype
        self.is_sparse = source.is_sparse
        self.order = None
        sample = source.head(_SAMPLE_ROWS) if source.is_sparse else None
        if isinstance(sample, SparseBlock):
            # A column meets every strip from its own onwards, so the fullest should come last.
            self.order = np.argsort(np.bincount(sample.indices, minlength=self.size), kind="stable")
            self.width = widest(dtype)
        elif self.size <= _DENSE_STRIP:  # The whole product is then small, and each block is a task.
            self.width = self.size
        else:
            self.width = min(-(-self.size // 4), _DENSE_STRIP)
        # The strip that is left short comes first, where it meets the fewest entries.
        stops = reversed(range(self.size, 0, -self.width))
        self.strips = [slice(max(0, stop - self.width), stop) for stop in stops]

    def zeros(self) -> Totals:
        """Allocate the strips."""
        heights = [strip.stop for strip in self.strips]
        return np.split(aligned_zeros((sum(heights), self.width), np.float64), np.cumsum(heights)[:-1])

    @_ignoring_overflow
    def tiles(self, block: Block) -> list[Any]:
        """Lay out a prepared block for :meth:`add`. With a single dense strip, that is its whole product."""
        if not isinstance(block, SparseBlock):
            values = block.to_dense()
            return [values.T @ values if len(self.strips) == 1 else values]
        parts = (block.take(rows) for rows in parallel.spans(block.shape[0], _TILE_ROWS))
        return [transpose([part], np.arange(part.shape[0]), order=self.order) for part in parts]

    @_ignoring_overflow
    def add(self, tiles: Sequence[Any], totals: Totals) -> None:
        """Add the tiles' products."""
        if self.is_sparse:
            self._add_sparse(tiles, totals)
        elif len(self.strips) > 1:
            self._add_dense(tiles, totals)
        else:
            for product in tiles:
                totals[0] += product

    def _add_sparse(self, tiles: Sequence[SparseBlock], totals: Totals) -> None:
        multiply = kernels.products.gram_strip(self.width)
        height = max((tile.n_columns for tile in tiles), default=0)

        def add_strip(index: int) -> None:
            panel = aligned_zeros((height, self.width), self.dtype)
            for tile in tiles:
                multiply(*tile.arrays, self.strips[index].start, panel[: tile.n_columns], totals[index])

        parallel.run(add_strip, reversed(range(len(self.strips))))

    def _add_dense(self, blocks: Sequence[Array], totals: Totals) -> None:
        @_ignoring_overflow
        def add_square(pair: tuple[int, int]) -> None:
            rows, columns = self.strips[pair[0]], self.strips[pair[1]]
            square = totals[pair[1]][rows, : columns.stop - columns.start]
            for values in blocks:
                square += values[:, rows].T @ values[:, columns]

        pairs = [(i, j) for j in range(len(self.strips)) for i in range(j + 1)]
        parallel.run(add_square, sorted(pairs, key=lambda pair: pair[0] == pair[1]))

    def assemble(self, totals: Totals, left: Array, right: Array, scales: Array) -> Array:
        """Return `(XᵀX + left @ right.T) * outer(scales, scales)`, with rows and columns in `order`."""
        ranked = slice(None) if self.order is None else self.order
        left, right, scales = left[ranked], right[ranked], scales[ranked]
        out = aligned_zeros((self.size, self.size), self.dtype)

        def write(index: int) -> None:
            columns = self.strips[index]
            strip = left[: columns.stop] @ right[columns].T
            strip += totals[index][:, : strip.shape[1]]
            strip *= scales[: columns.stop, None]
            strip *= scales[columns]
            out[columns, : columns.stop] = strip.T
            out[: columns.stop, columns] = strip

        parallel.run(write, reversed(range(len(self.strips))))
        return out


def in_column_order(assembled: Array, order: Array | None) -> Array:
    """Undo the `order` of an assembled Gram matrix."""
    if order is None or (np.diff(order) > 0).all():
        return assembled
    places = np.argsort(order)
    return assembled[places].take(places, axis=1)
