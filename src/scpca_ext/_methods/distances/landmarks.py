"""Landmark scaling (de Silva and Tenenbaum 2004), for more samples than an n x n matrix allows."""

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._linalg.lanczos import dense_eigenpairs
from scpca_ext._linalg.signs import signs
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

from .gower import ZERO, gower, smallest_eigenpair
from .pairwise import Distances
from .pcoa import Pcoa

DEFAULT_LANDMARKS = 1024  # Time and memory grow with their number, and the error of weak axes falls.
_DIMENSIONS = 100  # The samples are placed in this many, and the axes are then found among all of them.
_ROUND = 64  # Far landmarks taken at once. More are faster, but can all come from one rare group.
_HELD_OUT = 128  # Samples whose true distances measure the error, for an eighth more work by default.
_SINGLE_ROUNDING = 1e-5  # Of the largest eigenvalue: what keeping the distances in float32 can leave.


def scale_by_landmarks(
    distances: Distances, count: int, n_landmarks: int, random: np.random.Generator
) -> Pcoa:
    """Place every sample by its distances to the landmarks."""
    n = distances.n_samples
    require_memory(
        4 * n * (n_landmarks + 3 * _DIMENSIONS),
        f"Distances to {n_landmarks:,} landmarks",
        "Lower n_landmarks.",
    )
    landmarks, n_uniform, squares = _choose(distances, n_landmarks, random)
    among = np.sqrt(squares[landmarks].astype(np.float64))
    values, vectors = dense_eigenpairs(gower(among, np.empty_like(among)), n_landmarks)
    # Placing divides by the roots of the eigenvalues. One no larger than the most negative would magnify
    # what is not Euclidean, and one near zero the rounding of the distances to float32.
    floor = max(-values[-1], _SINGLE_ROUNDING * values[0])
    values = values[: max(_DIMENSIONS, count)]
    vectors = vectors[:, : max(_DIMENSIONS, count)]
    is_positive = (values > floor) | (
        (np.arange(len(values)) < count) & (values > _SINGLE_ROUNDING * values[0])
    )
    placing = -0.5 * vectors * is_positive / np.sqrt(np.where(is_positive, values, 1))
    # The uniform landmarks are a fair sample of all pairs, which scales up to the whole matrix.
    trace = squares[:, :n_uniform].mean(dtype=np.float64) * n / 2
    sample = gower(among[:n_uniform, :n_uniform], np.empty((n_uniform, n_uniform)))
    lowest = smallest_eigenpair(sample, _SINGLE_ROUNDING / ZERO * values[0], random)[0] * n / n_uniform

    # The landmarks' own axes favour the rare groups, so the axes are refitted on all samples.
    squares -= squares[landmarks].mean(axis=0)
    coordinates = tall.times(squares, placing).astype(np.float64)
    del squares
    coordinates -= coordinates.mean(axis=0)
    eigenvalues, axes = dense_eigenpairs(tall.gram(coordinates), count)
    is_axis = eigenvalues > ZERO * eigenvalues[0]
    scores = tall.times(coordinates, axes * is_axis)
    scores *= signs(scores)
    details = {"n_landmarks": n_landmarks, **_held_out_errors(distances, landmarks, scores, random)}
    return Pcoa(scores, eigenvalues * is_axis, float(trace), lowest, details)


def _choose(distances: Distances, count: int, random: np.random.Generator) -> tuple[Array, int, Array]:
    """Draw most landmarks uniformly, and take the rest, in rounds, far from all chosen so far."""
    n, n_uniform = distances.n_samples, max(2, 3 * count // 4)
    landmarks = np.empty(count, np.intp)
    squares = np.empty((n, count), np.float32)
    nearest = np.full(n, np.inf)
    landmarks[:n_uniform] = random.choice(n, n_uniform, replace=False)
    step = int(np.clip(count // 16, 1, _ROUND))
    far = [slice(start, min(start + step, count)) for start in range(n_uniform, count, step)]
    with progress("distances to landmarks", count, "landmarks") as tracker:
        for batch in [*parallel.spans(n_uniform, _ROUND), *far]:
            size = batch.stop - batch.start
            if batch.start >= n_uniform:
                landmarks[batch] = np.argpartition(-nearest, size - 1)[:size]
            block = distances.to(landmarks[batch])
            nearest = np.minimum(nearest, block.min(axis=1))
            nearest[landmarks[batch]] = -1
            np.square(block, out=squares[:, batch])
            tracker.advance(size)
    return landmarks, n_uniform, squares


def _held_out_errors(
    distances: Distances, landmarks: Array, scores: Array, random: np.random.Generator
) -> dict[str, object]:
    """Compare with true distances that the fit has not seen."""
    unseen = np.setdiff1d(np.arange(len(scores)), landmarks)
    probes = random.choice(unseen, min(_HELD_OUT, len(unseen)), replace=False)
    true = distances.to(probes)
    others = random.choice(unseen, min(50 * _HELD_OUT, len(unseen)), replace=False)
    lengths = np.einsum("ij,ij->i", scores, scores)
    shown = np.sqrt(
        np.maximum(lengths[others, None] + lengths[probes] - 2 * scores[others] @ scores[probes].T, 0)
    )
    # An exact axis v has −½ D² v = λ v plus a constant.
    implied = -0.5 * tall.inner(np.square(true), scores.astype(np.float32))
    expected = scores[probes] * np.einsum("ij,ij->j", scores, scores)
    misfit = (implied - expected).std(axis=0)
    size = np.einsum("ij,ij->j", scores, scores) * scores.std(axis=0)
    return {
        "landmark_error": float(np.linalg.norm(shown - true[others]) / (np.linalg.norm(true[others]) or 1)),
        "landmark_axis_error": misfit / nonzero(size),
    }
