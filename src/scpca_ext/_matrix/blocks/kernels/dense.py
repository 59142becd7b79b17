"""Dense rows against four vectors, each a row of `vectors` or `out`. All arrays are C-ordered."""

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
    """Add `weights.T @ matrix` to `out`. Four rows at a time quarter its stores."""
    whole = len(matrix) - len(matrix) % 4
    for i in range(0, whole, 4):
        p, q, r, s = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for k in range(len(out)):
            a, b, c, d, total = weights[i, k], weights[i + 1, k], weights[i + 2, k], weights[i + 3, k], out[k]
            for j in range(len(total)):
                total[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
    for i in range(whole, len(matrix)):
        for k in range(len(out)):
            for j in range(out.shape[1]):
                out[k, j] += weights[i, k] * matrix[i, j]
