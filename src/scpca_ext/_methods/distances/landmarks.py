"""Landmark scaling (de Silva and Tenenbaum 2004), for more samples than an n x n matrix allows."""

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._linalg.lanczos import dense_eigenpairs
from scpca_ext._util import parallel
from scpca_ext._util.memory import require_memory
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

from .gower import ZERO, gower, smallest_eigenpair
from .pairwise import Distances
from .pcoa import Pcoa, coordinates
from .probes import Probes, draw_probes, exact_rows

# Time and memory grow with the landmarks, and the error of weak axes falls.
_LEAST_DEFAULT, _MOST_DEFAULT = 1024, 4096
_LANDMARKS_PER_AXIS = 48
_LEAST_PER_AXIS = 4  # For so many axes that the most landmarks would not span them well.
_UNIFORM_SHARE = 0.75  # These landmarks show the common groups, and the far ones the rare groups.
_LEAST_PROBES = 512  # Otherwise there are as many as landmarks. Their noise falls with the root of this.
_PROBES_PER_SPARE = 16  # Spare axes catch what the wanted ones miss, and each adds sampling noise.
_DIMENSIONS = 512  # The samples are placed in this many. More find weak axes better, and cost time.
# Far landmarks are taken in rounds. Larger ones are faster, but can all come from one rare group.
_ROUND = 64
_LANDMARKS_PER_FAR = 16
_SINGLE_ROUNDING = 1e-5  # Of the largest eigenvalue: what keeping the distances in float32 can leave.


def default_landmarks(count: int) -> int:
    """Choose the number of landmarks for this many axes."""
    usual = int(np.clip(_LANDMARKS_PER_AXIS * count, _LEAST_DEFAULT, _MOST_DEFAULT))
    return max(usual, _LEAST_PER_AXIS * count)


def scale_by_landmarks(
    distances: Distances, count: int, n_landmarks: int, random: np.random.Generator
) -> Pcoa:
    """Find approximate axes from the distances to landmarks, and their eigenvalues from those to probes."""
    n, n_drawn = distances.n_samples, max(n_landmarks, _LEAST_PROBES)
    n_axes = count + n_drawn // _PROBES_PER_SPARE
    n_singles = n * (n_drawn + max(_DIMENSIONS, n_axes) + n_axes)
    n_doubles = 4 * min(n, n_landmarks + n_drawn) ** 2  # The probes' distances to each other, and copies.
    require_memory(
        4 * n_singles + 8 * n_doubles, f"Distances to {n_landmarks:,} landmarks", "Lower n_landmarks."
    )
    landmarks, n_uniform, squares = _choose(distances, n_landmarks, random)
    axes = _approximate_axes(squares, landmarks, n_axes)

    # The landmarks are probes too, and each stands for itself alone.
    drawn, weights = draw_probes(axes, landmarks, n_drawn, random)
    rows = np.concatenate([landmarks, drawn])
    of_landmarks = exact_rows(squares, axes, rows)
    del squares  # Makes room for the next distances.
    squares = distances.to(drawn)
    of_drawn = exact_rows(np.square(squares, out=squares), axes, rows)
    probes = Probes(
        np.concatenate([np.ones(n_landmarks), weights]),
        axes[rows].astype(np.float64),
        *map(np.concatenate, zip(of_landmarks, of_drawn, strict=True)),
    )

    values, rotation = _above_rounding(*probes.eigenpairs(count), count)
    scores, values = coordinates(values, tall.times(axes, rotation).astype(np.float64))
    # The uniform landmarks are a fair sample, which scales up to the whole matrix.
    growth = n / n_uniform
    lowest = growth * _most_negative(probes.squares[:n_uniform, :n_uniform], values[0] / growth, random)
    details = {
        "n_landmarks": n_landmarks,
        "landmark_error": probes.distance_error(scores[rows]),
        "landmark_axis_error": probes.axis_errors(values, rotation),
    }
    return Pcoa(scores, values, probes.mean_square * n / 2, lowest, details)


def _above_rounding(values: Array, vectors: Array, count: int) -> tuple[Array, Array]:
    """Give `count` eigenpairs, with zeros for those that the distances cannot show."""
    n_real = int((values > _SINGLE_ROUNDING * values[0]).sum())
    padding = 0, count - n_real
    return np.pad(values[:n_real], padding), np.pad(vectors[:, :n_real], [(0, 0), padding])


def _most_negative(squares: Array, largest: float, random: np.random.Generator) -> float:
    if not squares.any():  # Only rare samples differ from the others.
        return 0.0
    sample = np.sqrt(squares)
    return smallest_eigenpair(gower(sample, sample), largest * _SINGLE_ROUNDING / ZERO, random)[0]


def _approximate_axes(squares: Array, landmarks: Array, count: int) -> Array:
    """Place every sample among the landmarks, and give up to `count` principal axes of all, at unit length."""
    among = np.sqrt(squares[landmarks].astype(np.float64))
    values, vectors = dense_eigenpairs(gower(among, among), len(landmarks))
    # Directions of negative eigenvalues are kept too, so that the probes can clear the others of them.
    # Placing divides by the roots, which for the smallest would magnify noise and float32 rounding.
    sizes = np.abs(values)
    n_dimensions = max(count, min(_DIMENSIONS, len(landmarks) // 2))
    kept = np.argsort(-sizes)[:n_dimensions]
    kept = kept[sizes[kept] > _SINGLE_ROUNDING * values[0]]
    placed = tall.times(squares, vectors[:, kept] / np.sqrt(sizes[kept]))
    placed -= placed.mean(axis=0, dtype=np.float64).astype(placed.dtype)
    spreads, directions = dense_eigenpairs(tall.gram(placed), min(count, len(kept)))
    return tall.times(placed, directions / np.sqrt(spreads))


def _choose(distances: Distances, count: int, random: np.random.Generator) -> tuple[Array, int, Array]:
    """Draw most landmarks uniformly, and take the rest, in rounds, far from all chosen so far."""
    n, n_uniform = distances.n_samples, int(_UNIFORM_SHARE * count)
    landmarks = np.empty(count, np.intp)
    squares = np.empty((n, count), np.float32)
    nearest = np.full(n, np.inf)
    landmarks[:n_uniform] = random.choice(n, n_uniform, replace=False)
    step = int(np.clip(count // _LANDMARKS_PER_FAR, 1, _ROUND))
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
