"""A large dense matrix times a few vectors.

BLAS first repacks the matrix, which for so few vectors takes longer than the product.
"""

import numpy as np

from scpca_ext._util.types import Array

from . import kernels
from .panels import aligned_zeros

WIDTH = 4  # The sums of two rows against this many vectors fit in the registers of AVX2.
_LEAST_ENTRIES = 250_000  # Smaller products are not worth loading the kernels for.


def times(matrix: Array, vectors: Array) -> Array:
    """Return `matrix @ vectors`."""
    if _is_by_columns(matrix):
        return transposed_times(matrix.T, vectors)
    if not _suits(matrix, vectors):
        return matrix @ vectors
    padded = aligned_zeros((WIDTH, len(vectors)), matrix.dtype)
    padded[: vectors.shape[1]] = vectors.T
    out = np.empty((len(matrix), WIDTH), matrix.dtype)
    kernels.dense.dot_rows(matrix, padded, out)
    return out[:, : vectors.shape[1]]


def transposed_times(matrix: Array, vectors: Array) -> Array:
    """Return `matrix.T @ vectors`."""
    if _is_by_columns(matrix):
        return times(matrix.T, vectors)
    if not _suits(matrix, vectors):
        return (vectors.T @ matrix).T
    n_rows, count = vectors.shape
    padded = np.zeros((n_rows + -n_rows % 4, count + count % 2), matrix.dtype)
    padded[:n_rows, :count] = vectors
    out = aligned_zeros((padded.shape[1], matrix.shape[1]), matrix.dtype)
    kernels.dense.combine_rows(matrix, padded, out)
    return out[:count].T


def is_for_kernels(matrix: Array) -> bool:
    """Tell whether a matrix is large enough for the dense kernels, and laid out as they need."""
    return matrix.size >= _LEAST_ENTRIES and matrix.flags.forc and matrix.dtype in (np.float32, np.float64)


def _is_by_columns(matrix: Array) -> bool:
    return matrix.strides[0] < matrix.strides[1]


def _suits(matrix: Array, vectors: Array) -> bool:
    return 1 < vectors.shape[1] <= WIDTH and matrix.dtype == vectors.dtype and is_for_kernels(matrix)
