"""Kernels that undo the filters of a file format."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel


@kernel
def unshuffle(planes: Array, first: int, out: Array) -> None:
    """Rebuild unsigned little-endian values, from `first` on. Row k of `planes` has the k-th byte of each."""
    out[:] = 0
    for byte in range(len(planes)):
        plane, shift = planes[byte, first:], np.uint8(8 * byte)
        for at in range(len(out)):
            out[at] |= out.dtype.type(plane[at]) << shift
