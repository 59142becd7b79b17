"""Kernels that sum or change the stored values, in float64."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel


@kernel
def row_squares(indptr: Array, indices: Array, data: Array, scales: Array, out: Array) -> None:
    """Set `out` to the row sums of squares of `X * scales`."""
    for row in range(len(indptr) - 1):
        total = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = data[at] * scales[indices[at]]
            total += value * value
        out[row] = total


@kernel
def clip_columns(indices: Array, data: Array, lower: Array, upper: Array, out: Array) -> None:
    """Keep each stored value within its column's bounds."""
    for at in range(len(data)):
        out[at] = min(max(data[at], lower[indices[at]]), upper[indices[at]])


@kernel
def clip(
    indptr: Array,
    indices: Array,
    data: Array,
    design: tuple[Array, Array, Array],
    coefficients: Array,
    below: Array,
    above: Array,
    out: Array,
) -> None:
    """Keep each stored value within `below` and `above` of the CSR `design` times `coefficients`."""
    design_indptr, terms, factors = design
    fitted = np.empty(coefficients.shape[1])
    for row in range(len(indptr) - 1):
        start = np.uint64(indptr[row])
        count = np.uint64(indptr[row + 1] - indptr[row])
        for i in range(count):
            fitted[i] = 0.0
        for entry in range(design_indptr[row], design_indptr[row + 1]):
            factor, term = factors[entry], np.uint64(terms[entry])
            for i in range(count):
                fitted[i] += factor * coefficients[term, indices[start + i]]
        for i in range(count):
            column = indices[start + i]
            out[start + i] = min(max(data[start + i], fitted[i] - below[column]), fitted[i] + above[column])
