"""Raw counts from any storage, as sparse blocks."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import to_blocks
from scpca_ext._matrix.source import Source
from scpca_ext._matrix.steps.basic import Sparsify
from scpca_ext._util.types import Array

from .memory import MemorySource
from .storage import as_source, precision_of

_SAMPLE_ROWS = 64  # They only estimate how much room a copy may take.


def as_counts(
    matrix: Any, columns: Array | None = None, names: tuple[Sequence[str], Sequence[str]] | None = None
) -> Source:
    """Wrap a matrix for the passes in `reductions.counts`, the only ones that accept its integer blocks."""
    if columns is None and _is_csr(matrix) and matrix.nnz and matrix.dtype.kind != "b":
        blocks = to_blocks(matrix, as_stored=True)
        return MemorySource(
            shape=matrix.shape,
            is_sparse=True,
            n_entries=int(matrix.nnz),
            precision=precision_of(matrix.dtype),
            names=names,
            blocks=blocks,
        )
    source = as_source(matrix, columns, names)
    if source.is_sparse:
        return source
    lazy = source.map(Sparsify(np.zeros(source.shape[1], source.precision)))
    head = lazy.head(_SAMPLE_ROWS)
    return replace(lazy, is_sparse=True, n_entries=head.stored().size * source.shape[0] // head.shape[0])


def spread_rows(source: Source, count: int) -> list[Array]:
    """Return the stored values of a few rows: evenly spaced ones, or the first if others would take a read."""
    blocks = source.blocks if isinstance(source, MemorySource) else [source.raw_head()]
    prepare, starts, values = source.prepare, [block.rows.start for block in blocks], []
    for row in _spaced(blocks[-1].rows.stop, count):
        block = blocks[bisect_right(starts, row) - 1]
        place = row - block.rows.start
        values.append(prepare(block.take(slice(place, place + 1))).stored().ravel())
    return values


def whole_rows(matrix: Any, count: int) -> list[Array]:
    """Return the stored values of a few rows of a matrix, or none where that would take a pass."""
    if _is_csr(matrix):
        return [
            matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
            for row in _spaced(matrix.shape[0], count)
        ]
    if isinstance(matrix, np.ndarray):
        return list(np.asarray(matrix)[_spaced(len(matrix), count)])
    if hasattr(matrix, "__dask_graph__") or getattr(matrix, "format", "csr") != "csr":
        return []
    if any(file.layout == "csc" for file in getattr(matrix, "files", ())):
        return []
    return spread_rows(as_source(matrix), count)


def _spaced(length: int, count: int) -> list[int]:
    return sorted({length * i // count for i in range(count)})


def _is_csr(matrix: Any) -> bool:
    return sparse.issparse(matrix) and matrix.format == "csr"
