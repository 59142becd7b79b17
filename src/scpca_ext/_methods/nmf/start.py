"""Where NMF starts: from NNDSVD (Boutsidis and Gallopoulos 2008), or at random."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._linalg.solvers import lanczos
from scpca_ext._matrix import Operator, Recipe, Source, standardize
from scpca_ext._methods.pca.fit import require_variance
from scpca_ext._util.types import Array, Precision

_UNCENTRED = Recipe(center=False)
_TOLERANCE = 1e-3  # A more exact SVD takes longer, and the first sweeps forget the difference.
# The loss is a difference from ‖X‖², so float32 serves only if the best fit leaves this share of that.
_LEAST_RESIDUAL = 0.05
_FLOAT32_TOTALS = (1e-12, 1e24)  # Of ‖X‖², within which no product comes near the limits of float32.


@dataclass(frozen=True)
class RoughSvd:
    """X ≈ left @ right.T, with X in the least precision that NMF needs."""

    matrix: Operator
    left: Array
    right: Array


def rough_svd(source: Source, count: int, random: np.random.Generator) -> RoughSvd:
    """Find the leading singular pairs, only as well as a start needs them."""
    matrix = _uncentred(source, source.precision)
    if matrix.dtype is np.float64:
        return _decomposed(matrix, count, random)
    total = matrix.column_squares().sum()
    if _FLOAT32_TOTALS[0] < total < _FLOAT32_TOTALS[1]:
        svd = _decomposed(matrix, count, random)
        explained = np.vdot(tall.gram(svd.left), tall.gram(svd.right))
        if total - explained > _LEAST_RESIDUAL * total:
            return svd
    return _decomposed(_uncentred(source, np.float64), count, random)


def nndsvd(svd: RoughSvd) -> tuple[Array, Array]:
    """From each singular pair, keep the larger of its positive and its negative part."""
    signed = [(np.maximum(sign * svd.left.T, 0), np.maximum(sign * svd.right.T, 0)) for sign in (1, -1)]
    sizes = [np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1) for left, right in signed]
    is_positive = (sizes[0] >= sizes[1])[:, None]
    usages, programs = (np.where(is_positive, plus, minus) for plus, minus in zip(*signed, strict=True))
    return usages, programs


def random_start(matrix: Operator, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Draw usages and programs whose product is about as large as X."""
    programs = random.exponential(size=(count, matrix.shape[1]))
    programs /= np.linalg.norm(programs, axis=1, keepdims=True)
    size = np.sqrt(matrix.column_squares().sum() / matrix.shape[0]) / count
    return size * random.exponential(size=(count, matrix.shape[0])), programs


def _uncentred(source: Source, precision: Precision) -> Operator:
    return require_variance(standardize(source, _UNCENTRED, precision, keep_sparse=True)[0], _UNCENTRED)


def _decomposed(matrix: Operator, count: int, random: np.random.Generator) -> RoughSvd:
    if matrix.source.is_wide():
        left = lanczos(matrix.transposed(), count, random, _TOLERANCE)[1]
        matrix = matrix.for_products()
        return RoughSvd(matrix, left, matrix.rmatmul(left))
    matrix = matrix.for_products()
    right = lanczos(matrix, count, random, _TOLERANCE)[1]
    return RoughSvd(matrix, matrix.matmul(right), right)
