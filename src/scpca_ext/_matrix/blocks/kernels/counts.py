"""Kernels for raw counts, which may be integers.

Sums are kept apart by group: a row's genes begin at `out[starts[row]]`, and a negative start leaves it out.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from scpca_ext._util.types import Array

from ._jit import kernel, reordering_kernel
from ._lanes import load, multiply_add, store, zeros


@reordering_kernel
def row_totals(indptr: Array, data: Array, totals: Array, is_fractional: Array) -> bool:
    """Sum each row in float64, mark the rows with a fraction, and tell whether any value is negative."""
    has_negative = False
    for row in range(len(indptr) - 1):
        values = data[indptr[row] : indptr[row + 1]]
        total, has_fraction = 0.0, False
        for i in range(len(values)):
            total += np.float64(values[i])
            has_fraction |= values[i] != np.floor(values[i])
            has_negative |= values[i] < 0
        totals[row], is_fractional[row] = total, has_fraction
    return has_negative


@kernel
def row_log_sums(indptr: Array, data: Array, factor: float, table: Array, out: Array) -> None:
    """Sum `log1p(factor * x)` over each row. `table` has the terms of the first integers."""
    for row in range(len(indptr) - 1):
        total = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = np.float64(data[at])
            whole = np.int64(value)
            total += table[whole] if 0 <= whole < len(table) and whole == value else np.log1p(factor * value)
        out[row] = total


@kernel
def count_detected(indptr: Array, indices: Array, data: Array, by_gene: Array, by_row: Array) -> None:
    """Add each gene's sum and number of non-zero values to `by_gene`, and set each row's number."""
    for row in range(len(indptr) - 1):
        detected = 0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            by_gene[indices[at], 0] += data[at]
            by_gene[indices[at], 1] += data[at] != 0
            detected += data[at] != 0
        by_row[row] = detected


@cache
def add_powers(width: int) -> Callable[..., None]:
    """Compile the sum of `linear[row] * x + square[row] * x²`, for `width` pairs of weights at once."""

    def add_powers(
        indptr: Array, indices: Array, data: Array, starts: Array, linear: Array, square: Array, out: Array
    ) -> None:
        zero = zeros(out, width)
        for row in range(len(indptr) - 1):
            if starts[row] >= 0:
                sums, first, second = out[starts[row] :], load(linear, row, zero), load(square, row, zero)
                for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    gene, value = indices[at], data[at]
                    weights = multiply_add(first, value, second)
                    store(sums, gene, multiply_add(load(sums, gene, zero), value, weights))

    return kernel(add_powers)


@kernel
def add_capped(indptr: Array, indices: Array, data: Array, starts: Array, caps: Array, out: Array) -> None:
    """Sum `min(x, cap)` and its square. `caps` is laid out like `out`."""
    for row in range(len(indptr) - 1):
        if starts[row] >= 0:
            own_caps, sums = caps[starts[row] :], out[starts[row] :]
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                value = min(np.float64(data[at]), own_caps[indices[at]])
                sums[indices[at], 0] += value
                sums[indices[at], 1] += value * value


@njit(inline="always")
def _residuals(count: float, expected: float, theta: float, clip: float) -> tuple[float, float]:
    """Return the clipped Pearson residual, and the unclipped one that a zero would have."""
    inverse = 1 / np.sqrt(expected + expected * expected * (1 / theta)) if expected > 0 else 0.0
    return min(max((count - expected) * inverse, -clip), clip), -expected * inverse


@kernel
def pearson_excess(
    indptr: Array,
    indices: Array,
    data: Array,
    totals: Array,
    genes: tuple[Array, Array],
    theta: float,
    clip: float,
    out: Array,
) -> None:
    """Give each entry's residual, less that of a zero if its gene's flag in `(shares, flags)` is 1."""
    shares, flags = genes
    for row in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            residual, of_zero = _residuals(data[at], totals[row] * shares[indices[at]], theta, clip)
            out[at] = residual - flags[indices[at]] * of_zero


@kernel
def add_pearson_excess(
    indptr: Array,
    indices: Array,
    data: Array,
    starts: Array,
    totals: Array,
    genes: tuple[Array, Array],
    theta: float,
    clip: float,
    out: Array,
) -> None:
    """Sum the residuals and their squares, each less that of a zero as in :func:`pearson_excess`."""
    shares, flags = genes
    for row in range(len(indptr) - 1):
        if starts[row] >= 0:
            own_shares, sums = shares[starts[row] :], out[starts[row] :]
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                gene = indices[at]
                residual, of_zero = _residuals(data[at], totals[row] * own_shares[gene], theta, clip)
                of_zero *= flags[gene]
                sums[gene, 0] += residual - of_zero
                sums[gene, 1] += residual * residual - of_zero * of_zero
