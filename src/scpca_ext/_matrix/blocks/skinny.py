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
    if not _suits(matrix, vectors):
        return matrix @ vectors
    if not matrix.flags.c_contiguous:
        return transposed_times(matrix.T, vectors)
    padded = aligned_zeros((WIDTH, len(vectors)), matrix.dtype)
    padded[: vectors.shape[1]] = vectors.T
    out = np.empty((len(matrix), WIDTH), matrix.dtype)
    kernels.dense.dot_rows(matrix, padded, out)
    return out[:, : vectors.shape[1]]


def transposed_times(matrix: Array, vectors: Array) -> Array:
    """Return `matrix.T @ vectors`."""
    if not _suits(matrix, vectors):
        return (vectors.T @ matrix).T
    if not matrix.flags.c_contiguous:
        return times(matrix.T, vectors)
    out = aligned_zeros((vectors.shape[1], matrix.shape[1]), matrix.dtype)
    kernels.dense.combine_rows(matrix, np.ascontiguousarray(vectors), out)
    return out.T


def _suits(matrix: Array, vectors: Array) -> bool:
    return (
        1 < vectors.shape[1] <= WIDTH
        and matrix.size >= _LEAST_ENTRIES
        and matrix.dtype == vectors.dtype
        and matrix.flags.forc
    )
