"""Matrices held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from scpca_ext._matrix.blocks.canonical import dense_ranges, row_ranges, to_blocks
from scpca_ext._matrix.blocks.dense import DenseBlock
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.blocks.transpose import transpose
from scpca_ext._matrix.source import Source
from scpca_ext._util import parallel
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array, Precision

# Long batches keep threads busy to their end; short ones hold fewer temporaries at a time.
_MIN_BLOCKS_PER_THREAD = 2
_MAX_BLOCKS_PER_THREAD = 4
_MIN_BATCHES = 4
# Narrow bands keep their part of a panel nearer the CPU; wide ones start fewer loops over each row.
_BAND_COLUMNS = 2048
_BAND_ENTRIES = 32
_MIN_BANDS = 3  # With fewer, the whole panel is in L2 anyway.


@dataclass(frozen=True, kw_only=True)
class MemorySource(Source):
    """A source whose blocks are all at hand."""

    blocks: Sequence[Block]
    may_cache: bool = True
    """False if the blocks are already a copy nearly as large as the user's matrix."""

    in_memory = True

    def raw_batches(self) -> Iterator[Sequence[Block]]:
        """Yield the blocks before any step, a few at a time."""
        threads = parallel.n_threads()
        per_thread = len(self.blocks) // (_MIN_BATCHES * threads)
        size = threads * min(max(per_thread, _MIN_BLOCKS_PER_THREAD), _MAX_BLOCKS_PER_THREAD)
        with progress("computing", self.shape[0], "rows") as tracker:
            for start in range(0, len(self.blocks), size):
                yield (batch := self.blocks[start : start + size])
                tracker.advance(batch[-1].rows.stop - batch[0].rows.start)

    def raw_head(self) -> Block:
        """Return the first block before any step."""
        return self.blocks[0]

    def cached(self) -> Self:
        """Run the deferred steps once, ahead of many passes."""
        if not (self.steps and self.may_cache) or self.difference:
            return self
        return replace(self, blocks=parallel.run(self.prepare, self.blocks), steps=())

    def for_products(self) -> Self:
        """Run the deferred steps once, and store many sparse columns in bands."""
        n_rows, n_columns = self.shape
        width = max(_BAND_COLUMNS, _BAND_ENTRIES * n_rows * n_columns // max(self.n_entries, 1))
        bits = (width - 1).bit_length()
        if not (self.is_sparse and self.may_cache) or n_columns >> bits < _MIN_BANDS:
            return self.cached()
        prepare: Any = self.prepare
        blocks = parallel.run(lambda block: prepare(block).banded(bits), self.blocks)
        return replace(self, blocks=blocks, steps=(), may_cache=False)


def held(source: Source, blocks: Sequence[Block], **changes: Any) -> MemorySource:
    """Make a source like `source` of finished blocks."""
    like: dict[str, Any] = {"shape": source.shape, "precision": source.precision, "names": source.names}
    n_entries = sum(block.stored().size for block in blocks)
    return MemorySource(**like | changes, is_sparse=source.is_sparse, n_entries=n_entries, blocks=blocks)


def transposed(source: Source, scales: Array, dtype: Precision) -> MemorySource:
    """Return the transpose of `X * scales`, as one copy."""
    source.require_in_memory("Transposing")
    transposer = _sparse_transpose if source.is_sparse else _dense_transpose
    blocks = transposer(source, scales.astype(dtype))
    return held(source, blocks, shape=source.shape[::-1], names=None)


def _sparse_transpose(source: Source, factors: Array) -> Sequence[Block]:
    def scale(block: SparseBlock) -> None:
        np.multiply(block.data, np.repeat(factors[block.rows], np.diff(block.indptr)), out=block.data)

    raw = [block for batch in source.raw_batches() for block in batch]
    labels = np.arange(source.shape[0])
    blocks = _split(
        transpose(raw, labels, prepare=source.prepare, n_columns=source.shape[1], dtype=factors.dtype.type)
    )
    if (factors != 1).any():
        parallel.run(scale, blocks)
    return blocks


def _dense_transpose(source: Source, factors: Array) -> Sequence[Block]:
    def write(block: Block) -> None:
        for columns, part in zip(ranges, parts, strict=True):
            np.multiply(block.to_dense()[:, columns], factors[columns], out=part[block.rows])

    n_rows, n_columns = source.shape
    ranges = dense_ranges(n_columns, n_rows)
    parts = [np.empty((n_rows, columns.stop - columns.start), factors.dtype) for columns in ranges]
    source.visit(write)
    return [DenseBlock(columns, part.T) for columns, part in zip(ranges, parts, strict=True)]


def csc_blocks(matrix: Any, columns: Array | None) -> list[SparseBlock]:
    """Check a CSC matrix and copy the chosen columns into row blocks."""
    as_rows = _Transpose(matrix)
    labels = np.arange(matrix.shape[1])
    if columns is not None:
        labels[:] = -1
        labels[columns] = np.arange(len(columns))
    return _split(transpose(to_blocks(as_rows), labels))


class _Transpose:
    """The CSR reading of a CSC matrix's arrays. SciPy's `.T` may copy the indices to narrow them."""

    def __init__(self, matrix: Any) -> None:
        self.indptr = matrix.indptr
        self.indices = matrix.indices
        self.data = matrix.data
        self.shape = matrix.shape[::-1]


def _split(whole: SparseBlock) -> list[SparseBlock]:
    return [whole.take(rows) for rows in row_ranges(whole.indptr)]
