"""Gower's centred matrix of a set of distances, and how far it is from Euclidean."""

from contextlib import suppress
from functools import partial

import numpy as np

from scpca_ext._linalg.lanczos import Accuracy, ConvergenceError, Symmetric, dense_eigenpairs, top_eigenpairs
from scpca_ext._linalg.solvers import TOLERANCE, as_symmetric, block_width, prefers_lapack
from scpca_ext._matrix import skinny, symmetric_times
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

ZERO = 1e-10  # Of the largest eigenvalue.
# For the most negative eigenvalue. A nearly Euclidean matrix has a dense cluster of eigenvalues near zero,
# which Lanczos resolves slowly.
_PRECISE = Accuracy(of_itself=1e-6, of_largest=1e-7)
_ROUGH = Accuracy(of_itself=1e-2, of_largest=2e-4)
_IN_CACHE = 100_000  # Entries of a strip, which is gone over several times.
_LAPACK_SIZE = 600  # Samples. Up to here, LAPACK makes a PCoA 1.5 to 2 times as fast as Lanczos does.
_PATIENCE = 0.1  # Of the basis, between tests of convergence. A test costs about as much as a product.
ALL_EQUAL = "All samples are the same under this metric. Check `layer` and `mask_var`."


def gower(distances: Array, out: Array, added: float = 0.0) -> Array:
    """Write −½ J D² J, the inner products of centred points, with a constant added off the diagonal of D."""
    spans = parallel.spans(len(distances), _IN_CACHE // len(distances))

    def square(rows: slice) -> Array:
        block = np.square(distances[rows] + added if added else distances[rows], out=out[rows])
        np.fill_diagonal(block[:, rows], 0)
        return block.mean(axis=1)

    def centre(rows: slice) -> None:
        out[rows] -= means
        out[rows] -= means[rows, None] - grand_mean
        out[rows] *= -0.5

    means = np.concatenate(parallel.run(square, spans))
    if not (grand_mean := means.mean()):
        raise ValueError(ALL_EQUAL)
    parallel.run(centre, spans)
    return out


def extreme_eigenpairs(centred: Array, count: int, random: np.random.Generator) -> tuple[Array, Array, float]:
    """Find the largest eigenpairs, and from the same products, roughly, the most negative eigenvalue or 0."""
    if len(centred) <= _LAPACK_SIZE or prefers_lapack(len(centred), count):
        values, vectors = dense_eigenpairs(centred, count, 1)
    else:
        block = block_width(centred.size, count, is_sparse=False)
        by_triangle = Symmetric(partial(symmetric_times, centred), len(centred), np.float64)
        values, vectors = top_eigenpairs(
            by_triangle if block <= skinny.WIDTH else as_symmetric(centred),
            count,
            random,
            tolerance=TOLERANCE[np.float64],
            block=block,
            patience=_PATIENCE,
            lowest=_ROUGH,
        )
    return values[:-1], vectors[:, :-1], _if_negative(values[-1], values[0])


def smallest_eigenpair(centred: Array, largest: float, random: np.random.Generator) -> tuple[float, Array]:
    """Find the most negative eigenvalue precisely, or 0 if there is none, and its vector."""
    vectors = None
    if len(centred) > _LAPACK_SIZE:
        with suppress(ConvergenceError):  # The cluster near zero again; LAPACK is slow but sure.
            _, vectors = top_eigenpairs(
                as_symmetric(centred, sign=-1),
                1,
                random,
                tolerance=_PRECISE.of_itself,
                block=skinny.WIDTH,
                floor=_PRECISE.of_largest * largest,
                patience=_PATIENCE,
            )
    if vectors is None:
        _, vectors = dense_eigenpairs(-centred, 1)
    return _if_negative(vectors[:, 0] @ centred @ vectors[:, 0], largest), vectors[:, 0]


def _if_negative(value: float, largest: float) -> float:
    return float(value) if value < -ZERO * largest else 0.0
