"""Distances between samples, computed a strip of columns at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.memory import require_memory
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

_STRIP = 64  # Columns computed at once: enough to outweigh a call, and few enough to share among threads.
_SQUARE = 256  # A square of this side and its mirror image stay in the cache.
_TASK_ROWS = 16_384  # Bounds a strip's temporary arrays when there are very many samples.
_ASYMMETRY = 1e-6  # Of the largest distance: what computing them in float32 can leave.


@dataclass(frozen=True)
class Distances:
    """`between(rows, others)` gives a range of samples' distances to at most `width` others."""

    n_samples: int
    between: Callable[[slice, Array], Array]
    width: int = _STRIP

    def rooted(self) -> "Distances":
        """Take the square root of every distance."""
        return Distances(self.n_samples, lambda rows, others: np.sqrt(self.between(rows, others)), self.width)

    def square(self, remedy: str) -> Array:
        """Form the whole matrix, computing one triangle."""
        n = self.n_samples
        require_square(n, remedy)
        out = np.empty((n, n))

        def write(strip: slice) -> None:
            rows = slice(strip.start, n)
            block = self.between(rows, np.arange(strip.start, strip.stop))
            np.fill_diagonal(block, 0)
            out[rows, strip], out[strip, rows] = block, block.T

        strips = [slice(start, min(start + self.width, n)) for start in range(0, n, self.width)]
        with progress("distances", n, "samples") as tracker:
            for batch in parallel.spans(len(strips), 8 * parallel.n_threads()):
                parallel.run(write, strips[batch])
                tracker.advance(strips[batch][-1].stop - strips[batch][0].start)
        return out

    def to(self, others: Array) -> Array:
        """Give every sample's distances to a few, as float32."""
        out = np.empty((self.n_samples, len(others)), np.float32)

        def write(task: tuple[slice, slice]) -> None:
            out[task] = self.between(task[0], others[task[1]])

        strips = parallel.spans(len(others), self.width)
        parallel.run(write, product(parallel.spans(len(out), _TASK_ROWS), strips))
        out[others, np.arange(len(others))] = 0
        return out


def require_square(n_samples: int, remedy: str) -> None:
    """Refuse a distance matrix that cannot be held."""
    require_memory(8 * n_samples**2, f"The {n_samples:,} x {n_samples:,} distance matrix", remedy)


def from_matrix(matrix: Array, name: str) -> Distances:
    """Check a precomputed matrix."""
    spans = parallel.spans(len(matrix), _SQUARE)

    def inspect(rows: slice) -> tuple[float, float, float]:
        with np.errstate(invalid="ignore"):
            asymmetries = [
                np.abs(matrix[rows, c].astype(np.float64) - matrix[c, rows].T).max()
                for c in spans
                if c.start <= rows.start
            ]
        return matrix[rows].min(), matrix[rows].max(), max(asymmetries)

    lows, highs, asymmetries = np.array(parallel.run(inspect, spans), np.float64).T
    slack = _ASYMMETRY * highs.max()
    for is_faulty, fault in [
        (not np.isfinite([lows, highs]).all(), "has NaN or infinite values. Remove the samples concerned"),
        (lows.min() < -slack, "has negative values. Pass distances, not correlations or scores"),
        (
            asymmetries.max() > slack,
            "is not symmetric. Fill both triangles, or average it with its transpose",
        ),
        (np.diag(matrix).max() > slack, "has a non-zero diagonal. Convert similarities to distances"),
    ]:
        if is_faulty:
            raise ValueError(f"{name} {fault}.")
    return Distances(
        len(matrix), lambda rows, others: np.maximum(matrix[others, rows].T, 0, dtype=np.float64), _SQUARE
    )
