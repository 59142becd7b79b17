"""A truncated SVD as accurate as float64 LAPACK's, at the least precision that gets there.

A solver works on AᵀA, which squares the condition number. Its vectors are therefore only a subspace:
the singular values come from the scores AV (Rayleigh–Ritz), where the solver's error enters squared.
If the estimated error is still too large, the solve is redone in float64, and components far below
the leading ones are then found again with those deflated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from scpca_ext._matrix import Operator, Source
from scpca_ext._util.types import Array, Precision

from . import tall
from .choice import choose_for, works_by_rows
from .lanczos import ConvergenceError, Symmetric, top_eigenpairs
from .signs import signs
from .solvers import SOLVERS, TOLERANCE, Solver, covariance_eigh, lanczos

T = TypeVar("T")

_EPSILON = float(np.finfo(np.float64).eps)
_VALUES_ONLY = 1e-3  # The error of an eigenvalue is far smaller than the residual of its vector.
_NOISE_EFFORT = 2  # A crowded eigenvalue takes as many Lanczos vectors as this many clear ones.
_FLOAT32_SQUARES = (1e-24, 1e30)  # Column sums of squares whose products stay normal float32 numbers.


@dataclass(frozen=True)
class Svd(Generic[T]):
    """The leading singular triplets. Those below the numerical rank are all zero."""

    scores: Array
    singular_values: Array
    loadings: Array
    matrix: Operator
    model: T
    """What `build` returned beside the matrix."""


@dataclass(frozen=True)
class _Ritz:
    basis: Array
    products: Array
    """A @ basis."""
    singular_values: Array
    rotation: Array


@dataclass(frozen=True)
class _Guess:
    """What a solver found, and how far it can be trusted."""

    multiply: Callable[[Array], Array]
    """Gives A @ vectors, from the copy of A that the solver worked on."""
    basis: Array
    values: Array
    next_value: float | None
    rounding: float
    """About how much rounding has perturbed AᵀA."""
    is_exact: bool

    @classmethod
    def of(
        cls, matrix: Operator, count: int, solver: Solver, by_rows: bool, random: np.random.Generator
    ) -> "_Guess":
        side = matrix.transposed() if by_rows else matrix
        if solver == "covariance_eigh":
            side = side.with_gram()
        elif solver != "full":
            side = side.for_products()
        values, vectors = SOLVERS[solver](side, min(count + 1, side.shape[1]), random)
        basis = side.matmul(vectors[:, :count]) if by_rows else vectors[:, :count]
        rounding = max(float(np.finfo(matrix.dtype).eps) * values[0], side.centring_error())
        next_value = None
        if len(values) > count:
            next_value = values[count]
        elif count == side.shape[1]:
            next_value = 0.0
        return cls(
            side.rmatmul if by_rows else side.matmul,
            basis,
            values[:count],
            next_value,
            rounding,
            solver != "randomized",
        )

    def errors(self, refined: Array) -> Array:
        """Estimate the relative error of each refined value. How far it moved is a second measure."""
        perturbation = np.maximum(self.rounding, np.abs(self.values - refined) * self.is_exact)
        eigengaps = refined - (refined[-1] if self.next_value is None else self.next_value)
        # The values have only the second-order error. The vectors have the first, so credit at most tenfold.
        credit = np.clip(perturbation / np.maximum(eigengaps, perturbation), 0.1, 1)
        return perturbation * credit / np.maximum(refined, perturbation)


def truncated_svd(
    source: Source,
    build: Callable[[Precision, bool], tuple[Operator, T]],
    count: int,
    solver: Solver,
    random: np.random.Generator,
) -> Svd[T]:
    """Decompose the operator that `build(precision, with_gram)` makes of `source`."""
    by_rows = works_by_rows(source, solver)
    with_gram = solver == "covariance_eigh" and not by_rows
    tolerance = TOLERANCE[source.precision]

    def in_float32() -> Svd[T] | None:
        matrix, model = build(np.float32, with_gram)
        if not _fits_float32(matrix):
            return None
        try:
            guess = _Guess.of(matrix, count, solver, by_rows, random)
        except ConvergenceError:  # Rounding in the products can hold a residual above the tolerance.
            return None
        if not guess.errors(guess.values).max() <= tolerance:  # Spares a pass for the next test.
            return None
        ritz = _rayleigh_ritz(guess.multiply, guess.basis)
        is_accurate = guess.errors(ritz.singular_values**2).max() <= tolerance
        return _finish(ritz, matrix, model) if is_accurate else None

    def in_float64() -> Svd[T]:
        matrix, model = build(np.float64, with_gram)
        guess = _Guess.of(matrix, count, solver, by_rows, random)
        ritz = _rayleigh_ritz(guess.multiply, guess.basis)
        is_unresolved = guess.errors(ritz.singular_values**2) > tolerance
        del guess  # And with it the solver's copy.
        if solver not in {"full", "randomized"} and is_unresolved.any():
            ritz = _deflate(matrix.for_products(), ritz, int(is_unresolved.argmax()), random)
        return _finish(ritz, matrix, model)

    may_suffice = source.precision is np.float32 and solver not in {"full", "arpack"}
    return (in_float32() if may_suffice else None) or in_float64()


def noise_eigenvalues(matrix: Operator, count: int, random: np.random.Generator) -> Array:
    """Find up to `count` eigenvalues of AᵀA for a matrix of noise in memory, to about four digits."""
    side = matrix.transposed() if matrix.shape[0] < matrix.shape[1] else matrix
    count = min(count, side.shape[1])
    solver = choose_for(side.source, _NOISE_EFFORT * count, is_centred=False)
    return (lanczos if solver == "lanczos" else covariance_eigh)(side, count, random, _VALUES_ONLY)[0]


def _fits_float32(matrix: Operator) -> bool:
    squares = matrix.sums.squares[(matrix.sums.squares > 0) & (matrix.scales > 0)]
    return bool(((squares > _FLOAT32_SQUARES[0]) & (squares < _FLOAT32_SQUARES[1])).all())


def _rayleigh_ritz(multiply: Callable[[Array], Array], vectors: Array) -> _Ritz:
    basis = tall.orthonormalize(vectors.astype(np.float64, copy=False))[0]
    products = multiply(basis)
    return _Ritz(basis, products, *tall.right_singular(products))


def _deflate(matrix: Operator, ritz: _Ritz, n_resolved: int, random: np.random.Generator) -> _Ritz:
    """Find the remaining components in stages, each with all earlier ones projected out of both sides."""
    count = len(ritz.singular_values)
    size = matrix.shape[1]
    tolerance = TOLERANCE[np.float64]
    while n_resolved < count:
        right = ritz.basis @ ritz.rotation[:, :n_resolved]
        left = ritz.products @ (ritz.rotation[:, :n_resolved] / ritz.singular_values[:n_resolved])
        noise = _rank_cutoff(matrix, ritz.singular_values[0]) ** 2

        def apply(vectors: Array, left: Array = left, right: Array = right) -> Array:
            scores = matrix.matmul(vectors - right @ (right.T @ vectors))
            product = matrix.rmatmul(scores - left @ (left.T @ scores))
            return product - right @ (right.T @ product)

        deflated = Symmetric(apply, size, np.float64)
        values, vectors = top_eigenpairs(
            deflated, count - n_resolved, random, tolerance=tolerance, block=16, floor=noise
        )
        ritz = _rayleigh_ritz(matrix.matmul, np.hstack([right, vectors]))
        resolved = values * tolerance > _EPSILON * values[0]
        if _EPSILON * values[0] <= noise * tolerance or values[0] <= noise:
            break
        n_resolved += int((resolved & (values > noise)).sum())
    return ritz


def _rank_cutoff(matrix: Operator, largest: float) -> float:
    """NumPy's rule for the numerical rank, on the matrix that the products really see."""
    return _EPSILON * max(matrix.shape) * max(largest, np.sqrt(matrix.uncentred_squares().max()))


def _finish(ritz: _Ritz, matrix: Operator, model: T) -> Svd[T]:
    is_signal = ritz.singular_values > _rank_cutoff(matrix, ritz.singular_values[0])
    rotation = ritz.rotation * is_signal
    loadings = tall.times(ritz.basis, rotation)
    loadings[matrix.column_squares() == 0] = 0
    flips = signs(loadings, lambda column: ritz.products @ rotation[:, column])
    scores = tall.times(ritz.products, rotation * flips, out=ritz.products)
    loadings *= flips
    loadings += 0.0  # Turns -0.0 into 0.0.
    return Svd(scores, ritz.singular_values * is_signal, loadings, matrix, model)
