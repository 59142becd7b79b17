"""Classical scaling (Gower 1966)."""

from dataclasses import dataclass, field

import numpy as np

from scpca_ext._linalg.choice import choose_for
from scpca_ext._linalg.signs import signs
from scpca_ext._linalg.solvers import explicit_eigenpairs
from scpca_ext._linalg.svd import truncated_svd
from scpca_ext._matrix import CONSTANT, Operator
from scpca_ext._methods.pca.fit import component_count
from scpca_ext._util.arguments import require_count
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array, Precision

from .additive_constant import apply_cailliez, apply_lingoes
from .geometry import Points
from .gower import ALL_EQUAL, ZERO, extreme_eigenpairs, gower, smallest_eigenpair
from .pairwise import Distances

DEFAULT_AXES = 10
MAX_EXACT = 20_000  # Samples. Their distances take 3.2 GB, which a laptop can still spare.
CORRECTIONS = (None, "lingoes", "cailliez", "sqrt")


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
    if n_comps is None:
        count = min(axis_count(None, source.shape[0]), source.shape[1])
    else:
        count = component_count(n_comps, source.shape)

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
    values, vectors, lowest = extreme_eigenpairs(centred, count, random)
    details: dict[str, object] = {}
    if correction in {"lingoes", "cailliez"}:
        lowest, direction = smallest_eigenpair(centred, values[0], random)
        constant = 0.0
        if lowest:
            if correction == "cailliez":
                constant = apply_cailliez(square, centred, lowest, direction, values[0], random)
            else:
                constant = apply_lingoes(centred, lowest)
            values, vectors = explicit_eigenpairs(centred, count, random)
        details = {"correction_constant": constant, "uncorrected_min_eigenvalue": lowest}
        lowest = 0.0
    return Pcoa(*coordinates(values, vectors), float(np.trace(centred)), lowest, details)


def coordinates(values: Array, vectors: Array) -> tuple[Array, Array]:
    """Turn eigenpairs into scores, and give the eigenvalues with zero for those that are rounding."""
    values = np.where(np.abs(values) <= ZERO * values[0], 0, values)
    return vectors * signs(vectors) * np.sqrt(np.maximum(values, 0)) + 0.0, values
