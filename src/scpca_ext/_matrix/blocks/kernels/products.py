"""Sparse rows times dense panels. A panel is C-ordered and exactly `width` columns wide.

`bands` has one `indptr` for each band of columns that is stored apart. Plain CSR is a single band.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from scpca_ext._util.types import Array

from ._jit import kernel
from ._lanes import add, load, multiply_add, store, zeros

# Unsigned positions spare numba its test for negative indices; a plain literal would make them floats.
_1, _2, _3, _4 = np.arange(1, 5, dtype=np.uint64)


@njit(inline="always")
def _row_times_panel(indptr: Array, indices: Array, data: Array, row: int, panel: Array, zero: Any) -> Any:
    at = np.uint64(indptr[row])
    stop = np.uint64(indptr[row + 1])
    total = zero
    # Four entries are summed apart from the total, so that the CPU can overlap successive groups.
    while at + _4 <= stop:
        group = multiply_add(zero, data[at], load(panel, indices[at], zero))
        group = multiply_add(group, data[at + _1], load(panel, indices[at + _1], zero))
        group = multiply_add(group, data[at + _2], load(panel, indices[at + _2], zero))
        group = multiply_add(group, data[at + _3], load(panel, indices[at + _3], zero))
        total = add(total, group)
        at += _4
    while at < stop:
        total = multiply_add(total, data[at], load(panel, indices[at], zero))
        at += _1
    return total


@cache
def gather(width: int) -> Callable[..., None]:
    """Compile `out += X @ panel`."""

    def gather(bands: Array, indices: Array, data: Array, panel: Array, out: Array) -> None:
        zero = zeros(panel, width)
        for indptr in bands:
            for row in range(len(out)):
                product = _row_times_panel(indptr, indices, data, row, panel, zero)
                store(out, row, add(load(out, row, zero), product))

    return kernel(gather)


@cache
def scatter(width: int) -> Callable[..., None]:
    """Compile `out += X.T @ panel`."""

    def scatter(bands: Array, indices: Array, data: Array, panel: Array, out: Array) -> None:
        zero = zeros(panel, width)
        for indptr in bands:
            for row in range(len(panel)):
                term = load(panel, row, zero)
                for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    store(out, indices[at], multiply_add(load(out, indices[at], zero), data[at], term))

    return kernel(scatter)


@cache
def gram_strip(width: int) -> Callable[..., None]:
    """Compile `strip += Y[:len(strip)] @ Y[first:first + width].T`, with `panel` as zeroed scratch."""

    def gram_strip(
        indptr: Array, indices: Array, data: Array, first: int, panel: Array, strip: Array
    ) -> None:
        zero = zeros(panel, width)
        for row in range(first, len(strip)):
            lane = np.uint64(row - first)
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                panel[indices[at], lane] = data[at]
        for row in range(len(strip)):
            if indptr[row] < indptr[row + 1]:
                product = _row_times_panel(indptr, indices, data, row, panel, zero)
                store(strip, row, add(load(strip, row, zero), product))
        for row in range(len(panel)):
            store(panel, row, zero)

    return kernel(gram_strip)
