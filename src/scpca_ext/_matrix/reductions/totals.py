"""The sum of each group of rows, from one pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks import kernels
from scpca_ext._matrix.blocks.canonical import as_float, checked_indices, csr_arrays
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.source import Source, Totals
from scpca_ext._matrix.sources.storage import as_source
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .counts import RowCheck

_TASKS = 32  # More even out groups of unequal size, and cost more calls from Python.
_HEAD_ROWS = 128
_CHECKED_ROWS = 16  # Of a matrix that is one block. Files that were joined change kind part of the way.


def group_totals(
    matrix: Any, groups: Array, n_groups: int, check_head: Callable[[Source], None], check: RowCheck
) -> Array:
    """Sum each group's rows in float64, and leave out rows coded -1.

    `check_head` sees a source that begins with the first rows, and `check` rows all through the matrix.
    """
    shape = n_groups, matrix.shape[1]
    if _is_plain_csr(matrix):  # Cutting it into checked blocks would take longer than the sums.
        indptr, indices, data = csr_arrays(matrix)
        whole = SparseBlock(
            slice(0, len(groups)), shape[1], indptr, indices.view(f"u{indices.itemsize}"), data
        )
        check_head(as_source(matrix[:_HEAD_ROWS]))
        _check_rows(whole, _CHECKED_ROWS, check)
        _add([whole], groups, sums := np.zeros(shape))
        return sums

    check_head(source := as_source(matrix))
    prepare = source.prepare

    def add(batch: Sequence[Block], totals: Totals) -> None:
        blocks = parallel.run(prepare, batch)
        for block in blocks:
            _check_rows(block, 1, check)
        _add(blocks, groups, totals[0])

    return source.fold(add, lambda: [np.zeros(shape)])[0]


def _is_plain_csr(matrix: Any) -> bool:
    if not (sparse.issparse(matrix) and matrix.format == "csr" and matrix.dtype.isnative):
        return False
    return matrix.dtype.kind in "iu" or matrix.dtype in (np.float32, np.float64)


def _check_rows(block: Block, count: int, check: RowCheck) -> None:
    for row in np.unique(np.linspace(0, block.shape[0] - 1, count, dtype=int)) if block.shape[0] else ():
        values = block.take(slice(row, row + 1)).stored().ravel()
        if np.isfinite(values).all():
            check(values)


def _add(blocks: Sequence[Block], groups: Array, out: Array) -> None:
    """Give each task whole groups. Their sums then stay in the cache, and do not depend on the threads."""
    codes = [groups[block.rows] for block in blocks]
    narrow = np.min_scalar_type(-len(out))  # NumPy sorts short integers by radix, several times as fast.
    orders = [np.argsort(own.astype(narrow), kind="stable") for own in codes]
    ranked = [own[order] for own, order in zip(codes, orders, strict=True)]
    values = parallel.run(lambda b: b if isinstance(b, SparseBlock) else as_float(b.to_dense()), blocks)

    def add_groups(span: slice) -> None:
        for block, own, order, in_order in zip(values, codes, orders, ranked, strict=True):
            rows = order[slice(*np.searchsorted(in_order, [span.start, span.stop]))]
            if not isinstance(block, SparseBlock):
                kernels.totals.add_dense(block, rows, own, out)
            elif not kernels.totals.add_sparse(*block.arrays, rows, own, out):
                checked_indices(block.indices, block.n_columns)

    parallel.run(add_groups, parallel.spans(len(out), len(out) // _TASKS))
