"""Kernels over pairs of samples."""

from collections.abc import Callable
from functools import cache

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel
from ._lanes import add, at_most, load, store, where_equal, zeros


@kernel
def fill_panel(indptr: Array, indices: Array, data: Array, rows: Array, panel: Array) -> None:
    """Write the chosen rows into the columns of a zeroed panel."""
    for lane in range(len(rows)):
        for at in range(np.uint64(indptr[rows[lane]]), np.uint64(indptr[rows[lane] + 1])):
            panel[indices[at], lane] = data[at]


@cache
def sum_minima(width: int) -> Callable[..., None]:
    """Compile `out[i] += Σ_j min(X[i, j], panel[j])` over the stored entries."""

    def sum_minima(indptr: Array, indices: Array, data: Array, panel: Array, out: Array) -> None:
        zero = zeros(panel, width)
        for row in range(len(indptr) - 1):
            total = load(out, row, zero)
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total = add(total, at_most(load(panel, indices[at], zero), data[at]))
            store(out, row, total)

    return kernel(sum_minima)


@cache
def sum_within_groups(width: int) -> Callable[..., None]:
    """Compile `out[i] = Σ matrix[i, j]` over the `j < i` in the group of `i`, for one grouping a lane."""

    def sum_within_groups(matrix: Array, groups: Array, out: Array) -> None:
        zero = zeros(groups, width)
        for i in range(len(matrix)):
            own, total = load(groups, i, zero), zero
            for j in range(i):
                total = add(total, where_equal(own, load(groups, j, zero), matrix[i, j]))
            store(out, i, total)

    return kernel(sum_within_groups)
