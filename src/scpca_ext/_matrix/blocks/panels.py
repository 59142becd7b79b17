"""Dense operands in the layout that the sparse kernels need."""

from functools import cache, cached_property

import numpy as np
from numpy.typing import DTypeLike

from scpca_ext._util.types import Array

SUMS_BYTES = 256  # A wider row of sums would not stay in the registers of AVX2.
_CACHE_LINE = 64
_NARROW = 4  # A narrower panel would be no faster, and would be one more kernel to compile.
_WIDE_REGISTERS = 4  # Wider rows meet each entry less often; narrower ones let more of a panel stay in L2.


def widest(dtype: DTypeLike) -> int:
    """Count the columns of the widest panel. It changes the speed of a product, and not its result."""
    return _WIDE_REGISTERS * _register_bytes() // np.dtype(dtype).itemsize


@cache
def _register_bytes() -> int:
    from numba.core import codegen, config

    return 64 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 32


def aligned_zeros(shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Allocate zeros that start on a cache line, so that no row load straddles two."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Panels:
    """A dense matrix, and the same cut into zero-padded, aligned strips of columns.

    Strips come in few widths, because each width is compiled separately.
    """

    def __init__(self, matrix: Array, dtype: DTypeLike) -> None:
        self.matrix = matrix.astype(dtype, copy=False)

    @cached_property
    def strips(self) -> list[Array]:
        """The strips, from left to right."""
        strips, rest = [], self.matrix
        while rest.shape[1]:
            width = min(widest(rest.dtype), max(_NARROW, 1 << (rest.shape[1] - 1).bit_length()))
            strips.append(aligned_zeros((len(rest), width), rest.dtype))
            strips[-1][:, : rest.shape[1]] = rest[:, :width]
            rest = rest[:, width:]
        return strips

    def join(self, results: list[Array]) -> Array:
        """Put one result per strip side by side, without the padding."""
        return (results[0] if len(results) == 1 else np.hstack(results))[:, : self.matrix.shape[1]]
