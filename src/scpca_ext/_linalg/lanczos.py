"""Block Lanczos with full reorthogonalisation and thick restarts.

Golub and Underwood (1977) for the block form; Wu and Simon (2000) for the restart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log10

import numpy as np
from scipy import linalg

from scpca_ext._util.types import Array, Precision

from . import tall

MAX_RESTARTS = 40  # Only ends a solve that rounding keeps from converging.
_BASIS_PER_VALUE = 12  # A larger basis restarts less often, and costs more to keep orthogonal.
# The polynomial's degree between restarts must separate crowded values, however few are wanted.
_MIN_BASIS_BLOCKS = 20
_MIN_BASIS = 240
# A restart keeps one in so many of the Ritz pairs, from the top and, if it is wanted, from the bottom.
_KEPT_HIGH = 3
_KEPT_LOW = 6
_REPEATED = 3  # Eigenvalues closer than this many tolerances may hide further copies.
_APART = 0.05  # Copies differ by less than this share of the drop over two blocks.


class ConvergenceError(RuntimeError):
    """An iterative solver ran out of steps."""


@dataclass(frozen=True)
class Symmetric:
    """A symmetric matrix, known by its product with a block of vectors."""

    apply: Callable[[Array], Array]
    size: int
    dtype: Precision


@dataclass(frozen=True)
class Accuracy:
    """A residual is small enough below either share: of its own eigenvalue, or of the largest."""

    of_itself: float
    of_largest: float


def top_eigenpairs(
    matrix: Symmetric,
    count: int,
    random: np.random.Generator,
    *,
    tolerance: float,
    block: int,
    floor: float = 0.0,
    patience: float = 0.0,
    lowest: Accuracy | None = None,
) -> tuple[Array, Array]:
    """Find the algebraically largest eigenvalues, descending, and their vectors.

    Each residual falls below `tolerance` times its eigenvalue, or below `floor`, or to rounding level.
    Testing that costs a small eigendecomposition: where products are cheap, `patience` is the share
    by which the basis grows between tests. With `lowest`, the smallest pair is found to that accuracy from
    the same products, and comes last.
    """
    wanted = [*range(count), -1] if lowest else [*range(count)]
    n_low = len(wanted) - count
    capacity = min(max(_BASIS_PER_VALUE * count, _MIN_BASIS_BLOCKS * block, _MIN_BASIS), matrix.size - block)
    if capacity < 2 * (count + block):
        return dense_eigenpairs(matrix.apply(np.eye(matrix.size, dtype=matrix.dtype)), count, n_low)
    kept = max(count, capacity // _KEPT_HIGH), capacity // _KEPT_LOW if lowest else 0
    krylov = _Krylov(matrix, capacity, block, random)
    epsilon = np.finfo(matrix.dtype).eps
    next_test = min(3 * count + 4 * block, capacity) if patience else count + block
    restarts = 0
    while True:
        krylov.extend()
        is_full = krylov.width + block > capacity
        if krylov.width < next_test and not is_full:
            continue
        values, coordinates, residuals = krylov.ritz(*kept) if is_full else krylov.ritz(count, n_low)
        allowed = np.maximum(tolerance * np.abs(values), max(floor, epsilon * np.abs(values).max()))
        if lowest:
            allowed[-1] = max(lowest.of_itself * abs(values[-1]), lowest.of_largest * values[0])
        excess = (residuals / np.maximum(allowed, np.finfo(float).tiny))[wanted].max()
        if excess <= 1:
            break
        if is_full:
            if (restarts := restarts + 1) > MAX_RESTARTS:
                raise ConvergenceError(
                    f"Lanczos did not converge in {MAX_RESTARTS} restarts: a residual is still {excess:.2g} "
                    "times its tolerance. Ask for fewer components, or use svd_solver='covariance_eigh'."
                )
            krylov.restart(values, coordinates)
        # Convergence is roughly geometric, so a distant target needs no early test.
        distance = min(max(log10(excess) / 2, 0.5), 2)
        next_test = krylov.width + int(distance * max(patience * krylov.width, 2 * block * bool(patience)))
    if block < count and _may_hide_copies(values[:count], allowed, block):
        return top_eigenpairs(
            matrix, count, random, tolerance=tolerance, block=count, floor=floor, lowest=lowest
        )
    return values[wanted], krylov.vectors(coordinates[:, wanted]).astype(np.float64)


def dense_eigenpairs(matrix: Array, count: int, n_low: int = 0) -> tuple[Array, Array]:
    """Find the `count` largest and `n_low` smallest eigenpairs of an explicit matrix, descending, by LAPACK."""
    if n_low:
        (high, first), (low, last) = dense_eigenpairs(matrix, count), dense_eigenpairs(-matrix, n_low)
        return np.concatenate([high, -low[::-1]]), np.hstack([first, last[:, ::-1]])
    size = len(matrix)
    if 4 * count < size:
        values, vectors = linalg.eigh(matrix, subset_by_index=(size - count, size - 1), check_finite=False)
    # The subset driver can come back short when its range cuts through a cluster of equal values.
    if 4 * count >= size or len(values) < count:
        values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
    return values[::-1][:count].astype(np.float64), vectors[:, ::-1][:, :count].astype(np.float64)


def _may_hide_copies(values: Array, allowed: Array, block: int) -> bool:
    """Tell whether a repeated eigenvalue fills a block, which is all the copies that a block can find."""
    spread = values[: -block + 1 or None] - values[block - 1 :]
    resolution = _REPEATED * allowed[: len(spread)]
    hides_much = values[: len(spread)] - values[-1] > resolution
    # Evenly crowded values, as at the edge of noise, are no copies.
    later = np.minimum(np.arange(len(spread)) + 2 * block - 1, len(values) - 1)
    stands_apart = spread <= _APART * (values[: len(spread)] - values[later])
    return bool(((spread <= resolution) & hides_much & stands_apart).any())


class _Krylov:
    """An orthonormal basis Q and T = QᵀAQ, with AQ = QT + (next block) R (last block)ᵀ."""

    def __init__(self, matrix: Symmetric, capacity: int, block: int, random: np.random.Generator) -> None:
        self.matrix, self.block, self.random = matrix, block, random
        self.basis = np.empty((matrix.size, capacity), matrix.dtype, order="F")
        self.projected = np.zeros((capacity, capacity))
        self.width = 0
        self.coupled_from = 0  # In exact arithmetic, the next product is orthogonal to the columns before.
        self.unit = 0.0  # Products are divided by this, so that their squares neither vanish nor overflow.
        self.next, self.coupling = tall.orthonormalize(self._noise(block))

    def extend(self) -> None:
        start, stop = self.width, self.width + self.block
        self.basis[:, start:stop] = self.next
        product = self.matrix.apply(self.next)
        self.unit = self.unit or float(np.abs(product).max()) or 1.0
        residual = (product / self.unit).astype(self.matrix.dtype, copy=False)
        column = np.zeros((stop, self.block))
        column[self.coupled_from :] = tall.project_out(self.basis[:, self.coupled_from : stop], residual)
        self.next, self.coupling = tall.orthonormalize(residual)
        # A second sweep, over the whole basis, removes what rounding has let back in. If it removes
        # most of a vector, the Krylov space has run out there and continues in a random direction.
        while True:
            column += tall.project_out(self.basis[:, :stop], self.next) @ self.coupling
            self.next, shrinkage = tall.orthonormalize(self.next)
            self.coupling = shrinkage @ self.coupling
            kept = np.abs(np.diag(shrinkage))
            if kept.min() > 0.5:
                break
            lost = kept < 100 * np.finfo(self.matrix.dtype).eps
            lost &= np.abs(self.coupling).max(axis=1) < 100 * np.finfo(self.matrix.dtype).eps
            self.next[:, lost] = self._noise(int(lost.sum()))
            self.coupling[lost] = 0
        self.projected[start:stop, :stop] = column.T
        self.width, self.coupled_from = stop, start

    def ritz(self, count: int, n_low: int) -> tuple[Array, Array, Array]:
        projected = self.projected[: self.width, : self.width].astype(self.matrix.dtype)
        values, coordinates = dense_eigenpairs(projected, count, n_low)
        residuals = np.linalg.norm(self.coupling @ coordinates[-self.block :], axis=0)
        return values * self.unit, coordinates, residuals * self.unit

    def vectors(self, coordinates: Array) -> Array:
        return tall.times(self.basis[:, : self.width], coordinates)

    def restart(self, values: Array, coordinates: Array) -> None:
        kept = len(values)
        self.basis[:, :kept] = self.vectors(coordinates)
        self.projected[:] = 0
        self.projected[:kept, :kept] = np.diag(values / self.unit)
        self.width, self.coupled_from = kept, 0

    def _noise(self, count: int) -> Array:
        return self.random.standard_normal((self.matrix.size, count)).astype(self.matrix.dtype)
