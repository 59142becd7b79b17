"""Recognise how a matrix is stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._types import Array, Precision

from .canonical import Block, checked_indices, checked_indptr, to_blocks
from .memory import MemorySource, csc_blocks
from .source import Source

TINY = 50_000  # Entries. LAPACK is done with these before a kernel could even be loaded.


def as_source(
    matrix: Any, columns: Array | None = None, names: tuple[Sequence[str], Sequence[str]] | None = None
) -> Source:
    """Wrap a matrix, or the distinct `columns` of it in that order, without changing it."""
    if not (sparse.issparse(matrix) or isinstance(matrix, np.ndarray)):
        kind = f"{type(matrix).__module__}.{type(matrix).__name__}"
        raise TypeError(f"A matrix of type {kind} is not supported. Convert it to a NumPy or SciPy array.")
    precision = _precision(matrix.dtype)
    if columns is not None and np.array_equal(columns, np.arange(matrix.shape[1])):
        columns = None
    shape = matrix.shape[0], matrix.shape[1] if columns is None else len(columns)
    if not all(shape):
        raise ValueError(f"The matrix is empty ({shape[0]} x {shape[1]}). Check the filters applied to it.")
    if np.ma.isMaskedArray(matrix):
        matrix = np.ma.filled(matrix.astype(precision), np.nan)
    if sparse.issparse(matrix):
        matrix = matrix if matrix.format in {"csr", "csc"} else matrix.tocsr()
        if matrix.shape[0] * matrix.shape[1] <= TINY:
            matrix = _checked_dense(matrix)
    is_sparse = sparse.issparse(matrix)
    blocks: Sequence[Block]
    blocks = (
        csc_blocks(matrix, columns) if is_sparse and matrix.format == "csc" else to_blocks(matrix, columns)
    )
    n_entries = sum(block.stored().size for block in blocks)
    is_large_copy = is_sparse and matrix.format == "csc" and n_entries > matrix.nnz / 2
    return MemorySource(
        shape=shape,
        is_sparse=is_sparse,
        n_entries=n_entries,
        precision=precision,
        names=names,
        blocks=blocks,
        may_cache=not is_large_copy,
    )


def _precision(dtype: np.dtype[Any]) -> Precision:
    if dtype.kind not in "biuf":
        raise TypeError(
            f"The matrix holds {dtype} values, not real numbers. Convert it with `.astype(float)`."
        )
    return np.float64 if dtype.kind == "f" and dtype.itemsize > 4 else np.float32


def _checked_dense(matrix: Any) -> Array:
    major, minor = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    indptr = checked_indptr(matrix.indptr, major, min(len(matrix.data), len(matrix.indices)))
    checked_indices(matrix.indices[: indptr[-1]], minor)
    return matrix.toarray()
