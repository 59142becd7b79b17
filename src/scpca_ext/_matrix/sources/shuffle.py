"""Copies of a matrix with each column shuffled on its own, at the cost of its non-zero entries."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from scpca_ext._matrix.blocks import kernels
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.source import Source
from scpca_ext._matrix.steps.shift import SPARSE_DENSITY, as_sparse
from scpca_ext._util import parallel
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .memory import MemorySource, transposed

_BYTES_PER_VALUE = 24  # The values by rows and by columns, and one shuffled copy in both forms.


def shuffled_columns(source: Source, random: np.random.Generator) -> Iterator[Source]:
    """Yield shuffled copies of a source in memory, without end. Its storage does not affect the draws."""
    n_rows, n_columns = source.shape
    if source.difference:  # Its values have been formed nowhere so far.
        require_memory(
            _BYTES_PER_VALUE * source.n_entries, "Shuffling these dense values", "Use method='edge'."
        )
    rows = as_sparse(source.require_in_memory("Shuffling"))
    blocks = cast("list[SparseBlock]", transposed(rows, np.ones(n_columns), source.precision).blocks)
    n_entries = sum(len(block.data) for block in blocks)
    is_full = n_entries > SPARSE_DENSITY * n_rows * n_columns

    def shuffle(task: tuple[SparseBlock, Array]) -> SparseBlock:
        block, uniforms = task
        indices = np.empty_like(block.indices)
        kernels.layout.shuffle_rows(block.indptr, uniforms, np.arange(n_rows, dtype=np.uint32), indices)
        return replace(block, indices=indices)

    while True:
        shuffled = []
        for batch in parallel.spans(len(blocks), 2 * parallel.n_threads()):
            shuffled += parallel.run(
                shuffle, [(block, random.random(len(block.data))) for block in blocks[batch]]
            )
        by_column = MemorySource(
            shape=(n_columns, n_rows),
            is_sparse=True,
            n_entries=n_entries,
            precision=source.precision,
            blocks=shuffled,
        )
        copy = transposed(by_column, np.ones(n_rows), source.precision)
        yield copy.densified().cached() if is_full else copy
