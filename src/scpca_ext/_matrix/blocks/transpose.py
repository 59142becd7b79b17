"""Transposition of sparse blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

from . import kernels
from .protocol import Block
from .sparse import SparseBlock, index_type


def transpose(
    blocks: Sequence[Block],
    labels: Array,
    *,
    prepare: Callable[[Block], Any] = lambda block: block,
    n_columns: int | None = None,
    order: Array | None = None,
    dtype: Precision = np.float32,
) -> SparseBlock:
    """Transpose consecutive blocks into one.

    Row i becomes column `labels[i]`, or is dropped if that is negative. Column `order[j]` becomes
    row j. `prepare` is applied to each block twice rather than kept, to save memory;
    `n_columns` counts the columns that it leaves.
    Values get at least the precision `dtype`.
    """
    first, n_columns = blocks[0].rows.start, n_columns or blocks[0].shape[1]
    groups = [blocks[span] for span in parallel.spans(len(blocks), -(-len(blocks) // parallel.n_threads()))]
    ranked = slice(None) if order is None else order
    value_types = {np.dtype(dtype)}

    def labels_of(block: SparseBlock) -> Array:
        return labels[block.rows.start - first : block.rows.stop - first]

    def count(group: Sequence[Block]) -> Array:
        counts = np.zeros(n_columns, np.int64)
        for block in map(prepare, group):
            kernels.layout.count_columns(block.indptr, block.indices, labels_of(block), counts)
            value_types.add(block.data.dtype)
        return counts

    counts = np.array(parallel.run(count, groups))
    indptr = np.concatenate([[0], np.cumsum(counts.sum(axis=0)[ranked])])
    cursors = np.cumsum(counts, axis=0) - counts
    cursors[:, ranked] += indptr[:-1]
    width = int(labels.max()) + 1
    indices = np.empty(indptr[-1], index_type(width))
    data = np.empty(indptr[-1], np.result_type(*value_types))

    def fill(index: int) -> None:
        for block in map(prepare, groups[index]):
            kernels.layout.transpose(*block.arrays, labels_of(block), cursors[index], indices, data)

    parallel.run(fill, range(len(groups)))
    return SparseBlock(slice(0, n_columns), width, indptr, indices, data)
