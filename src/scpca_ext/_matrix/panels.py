"""Dense operands in the layout that the sparse kernels need."""

import numpy as np
from numpy.typing import DTypeLike

from scpca_ext._types import Array

_CACHE_LINE = 64
_NARROW = 16
_WIDE_BYTES = 256  # Fills half the vector registers of AVX2, which leaves room for a partial sum.


def widest(dtype: DTypeLike) -> int:
    """Count the columns of the widest panel."""
    return _WIDE_BYTES // np.dtype(dtype).itemsize


def aligned_zeros(shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Allocate zeros that start on a cache line, so that no row load straddles two."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Panels:
    """A dense matrix cut into zero-padded, aligned strips of columns.

    Strips come in two widths only, because each width is compiled separately.
    """

    def __init__(self, matrix: Array, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.n_columns = matrix.shape[1]
        self.strips: list[tuple[slice, Array]] = []
        start = 0
        while start < self.n_columns:
            width = widest(dtype) if self.n_columns - start > _NARROW else _NARROW
            columns = slice(start, min(start + width, self.n_columns))
            strip = aligned_zeros((len(matrix), width), dtype)
            strip[:, : columns.stop - start] = matrix[:, columns]
            self.strips.append((columns, strip))
            start = columns.stop

    def join(self, results: list[Array]) -> Array:
        """Put one result per strip side by side, without the padding."""
        return (results[0] if len(results) == 1 else np.hstack(results))[:, : self.n_columns]
