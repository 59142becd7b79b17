"""Classical scaling (Gower 1966), with the corrections of Lingoes (1971) and Cailliez (1983)."""

from dataclasses import dataclass, field

import numpy as np

from scpca_ext import _parallel
from scpca_ext._limits import require_count, require_memory
from scpca_ext._linalg.choice import choose_for
from scpca_ext._linalg.lanczos import ConvergenceError, dense_eigenpairs, top_eigenpairs
from scpca_ext._linalg.signs import signs
from scpca_ext._linalg.solvers import as_symmetric, explicit_eigenpairs
from scpca_ext._linalg.svd import truncated_svd
from scpca_ext._matrix import Operator, skinny
from scpca_ext._matrix.standardize import CONSTANT
from scpca_ext._types import Array, Precision

from .distances import Distances
from .geometry import Points
from .pca import component_count

DEFAULT_AXES = 10
MAX_EXACT = 20_000
CORRECTIONS = (None, "lingoes", "cailliez", "sqrt")
ZERO = 1e-10  # Of the largest eigenvalue.
_LAPACK_SIZE = 600
_COPY_SIZE = 12_000
# A nearly Euclidean matrix has a dense cluster of eigenvalues near zero, which Lanczos resolves slowly.
_SMALLEST_RESOLUTION = 2e-4
_CAILLIEZ_STEPS = 100
ALL_EQUAL = "All samples are the same under this metric. Check `layer` and `mask_var`."


@dataclass(frozen=True)
class Pcoa:
    """Coordinates, with the eigenvalues of the centred matrix after any correction."""

    scores: Array
    eigenvalues: Array
    trace: float
    min_eigenvalue: float = 0.0
    details: dict[str, object] = field(default_factory=dict)


def axis_count(n_comps: int | None, n_samples: int) -> int:
    """Check the number of axes. n points span at most n − 1."""
    if n_samples < 3:
        raise ValueError(
            f"At least 3 samples are needed, and there are {n_samples}. Are samples in the rows?"
        )
    if n_comps is None:
        return min(DEFAULT_AXES, n_samples - 1)
    return require_count("n_comps", n_comps, 1, n_samples - 1, "one less than the number of samples")


def scale_points(points: Points, n_comps: int | None, random: np.random.Generator) -> tuple[Pcoa, Operator]:
    """Scale Euclidean distances by PCA, which forms no n x n matrix; return the centred points too."""
    source = points.source
    count = (
        min(axis_count(n_comps, source.shape[0]), source.shape[1])
        if n_comps is None
        else component_count(n_comps, source.shape)
    )

    def build(dtype: Precision, with_gram: bool) -> tuple[Operator, None]:
        matrix, _ = points.centred(dtype, with_gram)
        if matrix.column_squares().sum() <= CONSTANT * matrix.uncentred_squares().sum():
            raise ValueError(ALL_EQUAL)
        return matrix, None

    svd = truncated_svd(source, build, count, choose_for(source, count), random)
    return Pcoa(svd.scores, svd.singular_values**2, float(svd.matrix.column_squares().sum())), svd.matrix


def scale_distances(
    distances: Distances, count: int, correction: str | None, random: np.random.Generator
) -> Pcoa:
    """Scale exactly, from the whole distance matrix."""
    n = distances.n_samples
    if correction == "cailliez":
        require_memory(16 * n**2, "Cailliez's correction", "Use correction='lingoes' or 'sqrt'.")
    square = distances.square("Pass n_landmarks.")
    centred = gower(square, out=np.empty_like(square) if correction == "cailliez" else square)
    values, vectors = explicit_eigenpairs(centred, count, random)
    lowest, direction = smallest_eigenpair(
        centred, values[0], random, precisely=correction in {"lingoes", "cailliez"}
    )
    trace, details = float(np.trace(centred)), {}
    if correction in {"lingoes", "cailliez"}:
        constant = -lowest
        if lowest and correction == "cailliez":
            constant = _cailliez_constant(square, centred, lowest, direction, values[0], random)
            trace = float(np.trace(centred))
        elif lowest:  # Adding 2c to each squared distance adds c (I − 11ᵀ/n).
            centred -= constant / n
            centred.flat[:: n + 1] += constant
            trace += constant * (n - 1)
        if lowest:
            values, vectors = explicit_eigenpairs(centred, count, random)
        details, lowest = {"correction_constant": constant + 0.0, "uncorrected_min_eigenvalue": lowest}, 0.0
    values[np.abs(values) <= ZERO * values[0]] = 0
    return Pcoa(
        vectors * signs(vectors) * np.sqrt(np.maximum(values, 0)) + 0.0, values, trace, lowest, dict(details)
    )


def gower(distances: Array, out: Array, added: float = 0.0) -> Array:
    """Write −½ J D² J, the inner products of centred points, with a constant added off the diagonal of D."""
    spans = _parallel.spans(len(distances), max(1, 100_000 // len(distances)))

    def square(rows: slice) -> Array:
        block = np.square(distances[rows] + added if added else distances[rows], out=out[rows])
        np.fill_diagonal(block[:, rows], 0)
        return block.mean(axis=1)

    def centre(rows: slice) -> None:
        out[rows] -= means
        out[rows] -= means[rows, None] - grand_mean
        out[rows] *= -0.5

    means = np.concatenate(_parallel.run(square, spans))
    if not (grand_mean := means.mean()):
        raise ValueError(ALL_EQUAL)
    _parallel.run(centre, spans)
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


def _cailliez_constant(
    distances: Array,
    centred: Array,
    lowest: float,
    direction: Array,
    largest: float,
    random: np.random.Generator,
) -> float:
    """Find the least c for which D + c is Euclidean, and leave its matrix in `centred`.

    Along a fixed direction the eigenvalue is a quadratic in c, whose larger root is a lower bound on
    the answer. Repeating that converges quadratically, and avoids the usual 2n x 2n eigenproblem.
    """
    constant = 0.0
    for _ in range(_CAILLIEZ_STEPS):
        slope = constant - direction @ distances @ direction
        constant += np.sqrt(slope**2 - 2 * lowest) - slope
        lowest, direction = smallest_eigenpair(
            gower(distances, centred, constant), largest, random, precisely=True
        )
        if not lowest:
            return float(constant)
    raise ConvergenceError("Cailliez's constant did not converge. Use correction='lingoes' or 'sqrt'.")
