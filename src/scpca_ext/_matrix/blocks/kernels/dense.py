"""Dense rows against a few vectors, each a row of `vectors` or `out`. All arrays are C-ordered."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import reordering_kernel


@reordering_kernel
def dot_rows(matrix: Array, vectors: Array, out: Array) -> None:
    """Set `out = matrix @ vectors.T`. Two rows at a time halve the loads of the vectors."""
    p, q, r, s = vectors[0], vectors[1], vectors[2], vectors[3]
    for first in range(0, len(matrix), 2):
        second = min(first + 1, len(matrix) - 1)
        x, y = matrix[first], matrix[second]
        xp = xq = xr = xs = yp = yq = yr = ys = out.dtype.type(0)
        for j in range(len(x)):
            xp, xq, xr, xs = xp + x[j] * p[j], xq + x[j] * q[j], xr + x[j] * r[j], xs + x[j] * s[j]
            yp, yq, yr, ys = yp + y[j] * p[j], yq + y[j] * q[j], yr + y[j] * r[j], ys + y[j] * s[j]
        out[first, 0], out[first, 1], out[first, 2], out[first, 3] = xp, xq, xr, xs
        out[second, 0], out[second, 1], out[second, 2], out[second, 3] = yp, yq, yr, ys


@reordering_kernel
def combine_rows(matrix: Array, weights: Array, out: Array) -> None:
    """Add `weights.T @ matrix` to `out`, four rows and two vectors at a time: `weights` is padded to fit."""
    last = len(matrix) - 1
    for i in range(0, len(matrix), 4):
        p, q, r, s = matrix[i], matrix[min(i + 1, last)], matrix[min(i + 2, last)], matrix[min(i + 3, last)]
        for k in range(0, len(out), 2):
            x, y = out[k], out[k + 1]
            a, b, c, d = weights[i, k], weights[i + 1, k], weights[i + 2, k], weights[i + 3, k]
            e, f, g, h = (
                weights[i, k + 1],
                weights[i + 1, k + 1],
                weights[i + 2, k + 1],
                weights[i + 3, k + 1],
            )
            for j in range(len(x)):
                t, u, v, w = p[j], q[j], r[j], s[j]
                x[j] += a * t + b * u + c * v + d * w
                y[j] += e * t + f * u + g * v + h * w


@reordering_kernel
def column_moments(matrix: Array, factors: Array, out: Array) -> None:
    """Add `factors @ matrix` to `out[0]`, and each column's sum of squares to `out[1]`, in float64."""
    sums, squares = out[0], out[1]
    for i in range(len(matrix)):
        row, factor = matrix[i], factors[i]
        for j in range(len(row)):
            value = np.float64(row[j])
            sums[j] += factor * value
            squares[j] += value * value


@reordering_kernel
def row_moments(matrix: Array, factors: Array, out: Array) -> None:
    """Do as :func:`column_moments` for `matrix.T`."""
    for i in range(len(matrix)):
        row, total, square = matrix[i], 0.0, 0.0
        for j in range(len(row)):
            value = np.float64(row[j])
            total += factors[j] * value
            square += value * value
        out[0, i] += total
        out[1, i] += square
