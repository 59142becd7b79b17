"""Kernels over pairs of samples."""

from collections.abc import Callable
from functools import cache

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel, reordering_kernel
from ._lanes import add, at_most, load, store, where_equal, zeros


@kernel
def fill_panel(bands: Array, indices: Array, data: Array, rows: Array, panel: Array) -> None:
    """Write the chosen rows of a banded matrix into the columns of a zeroed panel."""
    for indptr in bands:
        for lane, row in enumerate(rows):
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                panel[indices[at], lane] = data[at]


@cache
def sum_minima(width: int) -> Callable[..., None]:
    """Compile `out[i] += Σ_j min(X[first + i, j], panel[j])` over the stored entries of a banded matrix."""

    def sum_minima(bands: Array, indices: Array, data: Array, first: int, panel: Array, out: Array) -> None:
        zero = zeros(panel, width)
        for band in range(len(bands)):
            indptr = bands[band, first:]
            for row in range(len(out)):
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


@reordering_kernel
def add_triangle(matrix: Array, first: int, stop: int, vectors: Array, out: Array) -> None:
    """Add some rows' part of `vectors @ matrix` to `out`, for four vectors and a symmetric matrix.

    An entry left of the diagonal serves for its mirror image too. Two rows at a time halve the other loads.
    """
    # Every vector and sum has its own name, since LLVM vectorises the inner loop only over plain values.
    p, q, r, s = vectors[0], vectors[1], vectors[2], vectors[3]
    t, u, v, w = out[0], out[1], out[2], out[3]
    for i in range(first, stop, 2):
        k = min(i + 1, stop - 1)  # An odd last row is paired with itself, at weight zero.
        x, y, is_pair = matrix[i], matrix[k], k > i
        a, b, c, d = p[i], q[i], r[i], s[i]
        e, f, g, h = p[k] * is_pair, q[k] * is_pair, r[k] * is_pair, s[k] * is_pair
        xp = xq = xr = xs = yp = yq = yr = ys = 0.0
        for j in range(i):
            m, n = x[j], y[j]
            xp, xq, xr, xs = xp + m * p[j], xq + m * q[j], xr + m * r[j], xs + m * s[j]
            yp, yq, yr, ys = yp + n * p[j], yq + n * q[j], yr + n * r[j], ys + n * s[j]
            t[j], u[j], v[j], w[j] = (
                t[j] + m * a + n * e,
                u[j] + m * b + n * f,
                v[j] + m * c + n * g,
                w[j] + m * d + n * h,
            )
        for lane, (upper, lower) in enumerate(((xp, yp), (xq, yq), (xr, yr), (xs, ys))):
            own, other = vectors[lane, i], vectors[lane, k] * is_pair
            out[lane, i] += upper + x[i] * own + y[i] * other
            out[lane, k] += (lower + y[i] * own + y[k] * other) * is_pair
