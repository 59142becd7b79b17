"""Products and factorisations of tall dense matrices, shared among the threads by rows."""

import numpy as np
from scipy import linalg

from scpca_ext._matrix import skinny
from scpca_ext._util import parallel
from scpca_ext._util.arrays import equilibrated
from scpca_ext._util.types import Array

_STRIP_ROWS = 4096  # Taller strips cost fewer calls; shorter ones balance the threads and round less.
_STRIP_ENTRIES = 400_000  # A smaller product is done before another thread has woken.
_SMALL_QR = 500_000  # Multiply-adds. Below this, Cholesky's extra calls cost more than they save.
_WELL_CONDITIONED = 1e-4  # A Gram matrix's least relative eigenvalue that costs few digits.


def _strips(matrix: Array) -> list[slice]:
    return parallel.spans(len(matrix), _STRIP_ROWS if matrix.size > _STRIP_ENTRIES else len(matrix))


def inner(left: Array, right: Array) -> Array:
    """Return `left.T @ right`, summed across strips in float64."""
    first, *others = parallel.run(
        lambda rows: skinny.transposed_times(left[rows], right[rows]), _strips(left)
    )
    return sum(others, first.astype(np.float64))


def gram(matrix: Array) -> Array:
    """Return `matrix.T @ matrix`, wholly in float64."""

    def part(rows: slice) -> Array:
        strip = matrix[rows].astype(np.float64, copy=False)
        return strip.T @ strip

    return np.sum(parallel.run(part, _strips(matrix)), axis=0)


def times(matrix: Array, small: Array, out: Array | None = None) -> Array:
    """Return `matrix @ small`, computed in the precision of `matrix`. `out` may overlap `matrix`."""
    small = small.astype(matrix.dtype, copy=False)
    result = np.empty((len(matrix), small.shape[1]), matrix.dtype) if out is None else out

    def write(rows: slice) -> None:
        np.matmul(matrix[rows], small, out=result[rows])

    parallel.run(write, _strips(matrix))
    return result


def project_out(basis: Array, vectors: Array) -> Array:
    """Remove the span of an orthonormal `basis` from `vectors` in place, and return what was removed."""
    overlap = inner(basis, vectors)
    small = overlap.astype(basis.dtype)

    def subtract(rows: slice) -> None:
        vectors[rows] -= skinny.times(basis[rows], small)

    parallel.run(subtract, _strips(basis))
    return overlap


def orthonormalize(matrix: Array) -> tuple[Array, Array]:
    """Factor as QR: many columns by Cholesky where that is safe, which is much faster."""
    if matrix.size * matrix.shape[1] <= _SMALL_QR:
        return _by_reflections(matrix)
    cosines, norms = equilibrated(gram(matrix))
    if np.linalg.eigvalsh(cosines)[0] < _WELL_CONDITIONED:
        return _by_reflections(matrix)
    triangle = np.linalg.cholesky(cosines).T
    return times(matrix, np.linalg.inv(triangle) / norms[:, None]), triangle * norms


def _by_reflections(matrix: Array) -> tuple[Array, Array]:
    return linalg.qr(matrix, mode="economic", check_finite=False)


def right_singular(matrix: Array) -> tuple[Array, Array]:
    """Return singular values and right vectors of nearly orthogonal columns of any lengths.

    Where they differ widely, the lengths are factored out, so that the Gram matrix does not square the
    condition number.
    """
    products = gram(matrix)
    squares, vectors = np.linalg.eigh(products)
    if squares[0] > _WELL_CONDITIONED * squares[-1]:
        return np.sqrt(squares[::-1]), vectors[:, ::-1]
    cosines, norms = equilibrated(products)
    values, vectors = np.linalg.eigh(cosines)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms
    _, singular_values, right = linalg.svd(root, lapack_driver="gesvd")
    return singular_values, right.T
