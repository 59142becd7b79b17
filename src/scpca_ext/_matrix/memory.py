"""Matrices held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from scpca_ext import _parallel
from scpca_ext._types import Array

from .canonical import Block, csr_blocks, row_ranges, to_blocks
from .source import Source
from .sparse_block import SparseBlock
from .transpose import transpose

_BLOCKS_PER_THREAD = 4  # More keeps threads busy to the end of a batch; fewer holds fewer temporaries.


@dataclass(frozen=True, kw_only=True)
class MemorySource(Source):
    """A source whose blocks are all at hand."""

    blocks: Sequence[Any]

    in_memory = True

    def raw_batches(self) -> Iterator[Sequence[Block]]:
        """Yield the blocks before any step, a few at a time."""
        size = _BLOCKS_PER_THREAD * _parallel.n_threads()
        return (self.blocks[start : start + size] for start in range(0, len(self.blocks), size))

    def raw_head(self) -> Block:
        """Return the first block before any step."""
        return self.blocks[0]

    def cached(self) -> Self:
        """Run the deferred steps once, ahead of many passes."""
        return replace(self, blocks=_parallel.run(self.prepare, self.blocks), steps=()) if self.steps else self

    def transposed(self) -> Self:
        """Return the transpose, as one copy."""
        n_rows, n_columns = self.shape
        blocks: Sequence[Block]
        if self.is_sparse:
            blocks = _split(transpose(self.blocks, np.arange(n_rows), prepare=self.prepare))
        else:
            dtype = self.head(1).stored().dtype
            blocks = to_blocks(self.stack(lambda block: block.values, (n_columns,), dtype).T)
        return replace(self, shape=(n_columns, n_rows), blocks=blocks, steps=(), names=None)


def csc_blocks(matrix: Any, columns: Array | None) -> list[SparseBlock]:
    """Check a CSC matrix and copy the chosen columns into row blocks."""
    as_rows = _Transpose(matrix)
    labels = np.arange(matrix.shape[1])
    if columns is not None:
        labels[:] = -1
        labels[columns] = np.arange(len(columns))
    return _split(transpose(csr_blocks(as_rows), labels))


class _Transpose:
    """The CSR reading of a CSC matrix's arrays. SciPy's `.T` may copy the indices to narrow them."""

    def __init__(self, matrix: Any) -> None:
        self.indptr, self.indices, self.data = matrix.indptr, matrix.indices, matrix.data
        self.shape, self.dtype = matrix.shape[::-1], matrix.dtype


def _split(whole: SparseBlock) -> list[SparseBlock]:
    return [whole.take(rows) for rows in row_ranges(whole.indptr)]
