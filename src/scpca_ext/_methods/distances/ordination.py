"""Which kind of classical scaling to use, and what stands in for its loadings."""

from dataclasses import replace

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._matrix import Operator, Recipe, Source, fill_with_means, missing_counts, standardize
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Array

from .geometry import Points
from .landmarks import default_landmarks, scale_by_landmarks
from .pairwise import Distances
from .pcoa import MAX_EXACT, Pcoa, axis_count, scale_distances, scale_points


def ordinate(
    geometry: Points | Distances,
    n_comps: int | None,
    correction: str | None,
    n_landmarks: int | None,
    random: np.random.Generator,
) -> tuple[Pcoa, Operator | None]:
    """Scale by PCA, exactly or by landmarks. PCA returns the centred points too."""
    if isinstance(geometry, Points) and correction != "sqrt":
        result, points = scale_points(geometry, n_comps, random)
        unneeded: dict[str, object] = {"correction_constant": 0.0, "uncorrected_min_eigenvalue": 0.0}
        return replace(result, details=unneeded) if correction else result, points
    distances = geometry.distances() if isinstance(geometry, Points) else geometry
    distances = distances.rooted() if correction == "sqrt" else distances
    n = distances.n_samples
    count = axis_count(n_comps, n)
    if n_landmarks is None:
        n_landmarks = n if n <= MAX_EXACT else default_landmarks(count)
    if require_count("n_landmarks", n_landmarks, count + 1, why="one more than the number of axes") >= n:
        return scale_distances(distances, count, correction, random), None
    if correction in {"lingoes", "cailliez"}:
        raise ValueError(
            f"correction={correction!r} needs every distance, and landmarks are used. Use correction='sqrt', or "
            f"n_landmarks={n} for the exact method."
        )
    return scale_by_landmarks(distances, count, n_landmarks, random), None


def feature_correlations(features: Operator | Source, scores: Array) -> Array:
    """Correlate each feature with each axis, with missing values at their mean; 0 where either is constant."""
    if isinstance(features, Source):
        if (n_missing := missing_counts(features)).any():
            features = fill_with_means(features, n_missing)[0]
        features = standardize(features, Recipe(), np.float64)[0]
    lengths = np.outer(np.sqrt(features.column_squares()), np.sqrt(np.diag(tall.gram(scores))))
    return np.clip(features.rmatmul(scores) / np.where(lengths > 0, lengths, np.inf), -1, 1)
