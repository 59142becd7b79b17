"""Coordinate descent on many small non-negative problems at once, one in each lane."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from scpca_ext._util.types import Array

from ._jit import reordering_kernel
from ._lanes import at_least, load, multiply_add, store, zeros


@njit(inline="always")
def _optimum(targets: Array, coupling: Array, tile: Array, row: int, zero: Any) -> Any:
    total = load(targets, row, zero)
    for other in range(len(tile)):
        total = multiply_add(total, coupling[row, other], load(tile, other, zero))
    return total


@cache
def sweep(width: int) -> Callable[..., None]:
    """Compile sweeps of `w[r] = max(t[r] + coupling[r] @ w, 0)`, with `t = cross.T * scales[:, None]`.

    They take the columns `span` of `start` to those of `out`, `width` at a time, which stay in L1. Then
    `w[r] @ (2 t[r] + coupling[r] @ w − w[r])` is added to `fits[r]`.
    """

    def sweep(
        problem: tuple[Array, Array, Array],
        start: Array,
        n_sweeps: int,
        span: tuple[int, int],
        out: Array,
        fits: Array,
    ) -> None:
        cross, scales, coupling = problem
        count = len(start)
        tile, targets = np.zeros((count, width), start.dtype), np.zeros((count, width), start.dtype)
        optimum, zero = np.zeros((1, width), start.dtype), zeros(tile, width)
        for left in range(span[0], span[1], width):
            size = min(width, span[1] - left)
            part = cross[left : left + size]
            for row in range(count):
                own, scale = start[row, left : left + size], scales[row]
                for lane in range(size):
                    tile[row, lane] = own[lane]
                for lane in range(size):
                    targets[row, lane] = part[lane, row] * scale
            for _ in range(n_sweeps):
                for row in range(count):
                    store(tile, row, at_least(_optimum(targets, coupling, tile, row, zero), 0))
            for row in range(count):
                store(optimum, 0, _optimum(targets, coupling, tile, row, zero))
                own, fit = out[row, left : left + size], 0.0
                for lane in range(size):
                    own[lane] = value = tile[row, lane]
                    fit += value * (np.float64(targets[row, lane]) + optimum[0, lane] - value)
                fits[row] += fit

    return reordering_kernel(sweep)
