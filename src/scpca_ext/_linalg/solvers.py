"""Solvers. Each finds the leading eigenvalues of AᵀA, descending, and their vectors."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from scpca_ext._matrix import Operator, skinny
from scpca_ext._util import parallel
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array, Precision

from . import tall
from .lanczos import ConvergenceError, Symmetric, dense_eigenpairs, top_eigenpairs

Solver: TypeAlias = Literal["full", "covariance_eigh", "lanczos", "randomized", "arpack"]
Pairs: TypeAlias = tuple[Array, Array]

TOLERANCE: dict[Precision, float] = {np.float32: 1e-5, np.float64: 1e-9}
"""Promised relative error of a variance, by the precision of the input."""

_QR_ENTRIES = 4_000_000  # Taller steps repeat less work on the triangle, and hold more dense rows.
_STREAM_BLOCK = 128  # A pass over a file costs about as much as a product with this many vectors.
_STRIP_ENTRIES = 1_000_000  # A smaller product is done before another thread has woken.
_MANY_VALUES = 100  # Keeping their basis orthogonal then costs most, and BLAS needs wide blocks for that.
_CHEAP_PASS = 400_000  # Stored entries. Below this, saving vectors matters more than saving passes.
# As in scikit-learn's randomized SVD. More of either is more accurate, and slower.
_OVERSAMPLING = 10
_POWER_STEPS = 7


def full(matrix: Operator, count: int, random: np.random.Generator) -> Pairs:
    """Take the thin SVD, from the triangle of a QR factorisation built a few rows at a time."""
    n_columns = matrix.shape[1]
    step = max(2 * n_columns, _QR_ENTRIES // n_columns)
    pending: list[Array] = []
    for block in matrix.source.results(lambda block: block):
        for rows in parallel.spans(block.shape[0], step):
            pending.append(matrix.dense_rows(block.take(rows)))
            if sum(map(len, pending)) > step:
                pending = [np.linalg.qr(np.vstack(pending), mode="r")]
    triangle = np.linalg.qr(np.vstack(pending), mode="r")
    _, singular_values, right = linalg.svd(triangle, full_matrices=False, check_finite=False)
    return singular_values[:count] ** 2, right[:count].T


def covariance_eigh(
    matrix: Operator, count: int, random: np.random.Generator, tolerance: float | None = None
) -> Pairs:
    """Form the Gram matrix and take its leading eigenpairs."""
    gram, order = matrix.reordered_gram()
    values, vectors = explicit_eigenpairs(gram, count, random, tolerance)
    return values, vectors[np.argsort(order)]


def prefers_lapack(size: int, count: int) -> bool:
    """Tell whether reducing a whole symmetric matrix is cheaper than Lanczos on it."""
    return size <= 220 + 7 * count


def block_width(n_entries: int, count: int, *, is_sparse: bool, in_memory: bool = True) -> int:
    """Choose the Lanczos block. Narrow ones need the fewest vectors, and wide ones the fewest passes."""
    if not in_memory:
        return _STREAM_BLOCK * (1 + count // _STREAM_BLOCK)
    if count > _MANY_VALUES:
        return 16
    return 8 if is_sparse and n_entries > _CHEAP_PASS else skinny.WIDTH


def explicit_eigenpairs(
    matrix: Array, count: int, random: np.random.Generator, tolerance: float | None = None
) -> Pairs:
    """Find the largest eigenpairs of an explicit symmetric matrix, by default to its precision."""
    if prefers_lapack(len(matrix), count):
        return dense_eigenpairs(matrix, count)
    tolerance = tolerance or TOLERANCE[matrix.dtype.type]
    block = block_width(matrix.size, count, is_sparse=False)
    return top_eigenpairs(as_symmetric(matrix), count, random, tolerance=tolerance, block=block, patience=0.2)


def as_symmetric(matrix: Array, sign: int = 1) -> Symmetric:
    """Share an explicit matrix's products among the threads."""
    strips = parallel.spans(len(matrix), max(_STRIP_ENTRIES // len(matrix), len(matrix) // 16))

    def apply(vectors: Array) -> Array:
        return sign * np.vstack(parallel.run(lambda rows: skinny.times(matrix[rows], vectors), strips))

    return Symmetric(apply, len(matrix), matrix.dtype.type)


def lanczos(
    matrix: Operator, count: int, random: np.random.Generator, tolerance: float | None = None
) -> Pairs:
    """Run block Lanczos on AᵀA, one pass over the data a step."""
    matrix = matrix.for_products()
    tolerance = tolerance or TOLERANCE[matrix.dtype]
    source = matrix.source
    block = block_width(source.n_entries, count, is_sparse=source.is_sparse, in_memory=source.in_memory)
    patience = 0.1 if source.in_memory else 0
    with progress("Lanczos", None, "passes") as tracker:

        def apply(vectors: Array) -> Array:
            tracker.advance()
            return matrix.normal(vectors)

        symmetric = Symmetric(apply, matrix.shape[1], matrix.dtype)
        return top_eigenpairs(
            symmetric,
            count,
            random,
            tolerance=tolerance,
            block=block,
            floor=matrix.centring_error(),
            patience=patience,
        )


def randomized(matrix: Operator, count: int, random: np.random.Generator) -> Pairs:
    """Approximate by subspace iteration (Halko, Martinsson and Tropp 2011)."""
    matrix = matrix.for_products()
    product = random.standard_normal((matrix.shape[1], min(count + _OVERSAMPLING, matrix.shape[1])))
    for _ in range(_POWER_STEPS + 1):
        basis = tall.orthonormalize(product / np.abs(product).max())[0]
        product = matrix.normal(basis)
    values, coordinates = dense_eigenpairs(basis.T @ product, count)
    return values, basis @ coordinates


def arpack(matrix: Operator, count: int, random: np.random.Generator) -> Pairs:
    """Run SciPy's ARPACK on AᵀA."""
    matrix, size = matrix.for_products(), matrix.shape[1]
    unit = matrix.column_squares().max()  # ARPACK's test is absolute for small eigenvalues.
    operator = LinearOperator(
        (size, size), lambda v: matrix.normal(v.reshape(-1, 1)) / unit, dtype=np.float64
    )
    try:
        values, vectors = eigsh(
            operator,
            min(count, size - 1),
            which="LA",
            v0=random.standard_normal(size),
            tol=TOLERANCE[np.float64],
        )
    except ArpackNoConvergence as error:
        raise ConvergenceError(f"{error}. Use svd_solver='auto'.") from error
    return values[::-1] * unit, vectors[:, ::-1]


SOLVERS: dict[Solver, Callable[[Operator, int, np.random.Generator], Pairs]] = {
    "full": full,
    "covariance_eigh": covariance_eigh,
    "lanczos": lanczos,
    "randomized": randomized,
    "arpack": arpack,
}
