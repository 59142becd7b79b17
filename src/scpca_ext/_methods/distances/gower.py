"""Gower's centred matrix of a set of distances, and how far it is from Euclidean."""

import numpy as np

from scpca_ext._linalg.lanczos import ConvergenceError, dense_eigenpairs, top_eigenpairs
from scpca_ext._linalg.solvers import as_symmetric
from scpca_ext._matrix import skinny
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

ZERO = 1e-10  # Of the largest eigenvalue.
_LAPACK_SIZE = 600  # Up to here, an exact answer takes only milliseconds.
_COPY_SIZE = 12_000  # Beyond this, a float32 copy costs more memory than its speed is worth.
# A nearly Euclidean matrix has a dense cluster of eigenvalues near zero, which Lanczos resolves slowly.
_SMALLEST_RESOLUTION = 2e-4
ALL_EQUAL = "All samples are the same under this metric. Check `layer` and `mask_var`."


def gower(distances: Array, out: Array, added: float = 0.0) -> Array:
    """Write −½ J D² J, the inner products of centred points, with a constant added off the diagonal of D."""
    spans = parallel.spans(len(distances), max(1, 100_000 // len(distances)))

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


def smallest_eigenpair(
    centred: Array, largest: float, random: np.random.Generator, *, precisely: bool = False
) -> tuple[float, Array]:
    """Find the most negative eigenvalue, or 0 if there is none, and its vector."""
    if len(centred) <= _LAPACK_SIZE:
        vectors = dense_eigenpairs(-centred, 1)[1]
    elif precisely:
        try:
            vectors = _lowest_vector(centred, 1e-6, 1e-7 * largest, random)
        except ConvergenceError:  # The cluster near zero again; LAPACK is slow but sure.
            vectors = dense_eigenpairs(-centred, 1)[1]
    elif len(centred) <= _COPY_SIZE:  # The products are bound by memory, so float32 halves their time.
        single = np.multiply(
            centred, 1 / largest, out=np.empty(centred.shape, np.float32), casting="same_kind"
        )
        vectors = _lowest_vector(single, 1e-2, _SMALLEST_RESOLUTION, random)
    else:
        vectors = _lowest_vector(centred, 1e-2, _SMALLEST_RESOLUTION * largest, random)
    value = float(vectors[:, 0] @ centred @ vectors[:, 0])
    return value if value < -ZERO * largest else 0.0, vectors[:, 0]


def _lowest_vector(matrix: Array, tolerance: float, floor: float, random: np.random.Generator) -> Array:
    return top_eigenpairs(
        as_symmetric(matrix, sign=-1),
        1,
        random,
        tolerance=tolerance,
        block=skinny.WIDTH,
        floor=floor,
        patience=0.1,
    )[1]
