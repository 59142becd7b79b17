"""Points laid out for the search of nearest neighbours.

Points and queries are drawn into a ball, which brings none further apart, and rounded to 16 bits, which moves
each by at most half the root of their width. Integer products are then exact and bound a distance from below,
at half again the speed of float32. Only the few points that the bound cannot rule out are measured, from their own
coordinates, so rounding never changes a result.
"""

from dataclasses import dataclass

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from . import kernels
from .panels import aligned_zeros

_WIDTH = 16  # Points in a tile. Their sums for four queries take half the registers of AVX2.
_RADIUS = 32_000  # Of the ball, so that q·p − |p|²/2 fits in 32 bits.
_LEAST = -(2**31 - 1)  # Below any product.
_NO_CANDIDATE = -_LEAST << 32
_WILD = 8  # Times the distance of nearly all points from their middle.
_SPARE = 3  # Candidates beyond the count, so that near ties seldom need measuring before the end.
_SAMPLED_ROWS, _TASK_ROWS = 256, 4096


@dataclass(frozen=True)
class Grid:
    """The 16-bit coordinates of a space."""

    origin: Array
    scale: np.floating

    @classmethod
    def around(cls, points: Array, queries: Array) -> "Grid":
        """Fit both, but for wild outliers: those are searched more slowly, and leave the grid fine for the rest."""
        both = [points] if queries is points else [points, queries]
        sample = np.vstack([rows[:: 1 + len(rows) // _SAMPLED_ROWS] for rows in both])
        origin = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]

        def lengths(rows: Array) -> Array:
            centred = np.subtract(rows, origin, dtype=np.float64)
            return np.sqrt(np.einsum("ij,ij->i", centred, centred))

        pieces = [rows[span] for rows in both for span in parallel.spans(len(rows), _TASK_ROWS)]
        every = np.concatenate(parallel.run(lengths, pieces))
        if not np.isfinite(farthest := every.max()):
            raise ValueError("Neighbours cannot be found among coordinates that are NaN or infinite.")
        # The last term keeps the farthest outlier's squares within float32.
        radius = max(min(1.01 * farthest, _WILD * np.quantile(every, 0.99)), 1e-9 * farthest) or 1
        return cls(origin, points.dtype.type(_RADIUS / radius))

    def codes(self, rows: Array) -> Array:
        """Round some rows, and pad them to an even width."""
        codes = np.zeros((len(rows), rows.shape[1] + rows.shape[1] % 2), np.int16)

        def fill(span: slice) -> None:
            scaled = (rows[span] - self.origin) * self.scale
            scaled *= _RADIUS / np.maximum(np.sqrt(np.einsum("ij,ij->i", scaled, scaled)), _RADIUS)[:, None]
            codes[span, : rows.shape[1]] = np.rint(scaled, out=scaled)

        parallel.run(fill, parallel.spans(len(rows), _TASK_ROWS))
        return codes


class Tiles:
    """Points in parts, each of whole tiles. A tile has a row for each pair of codes, and one of −|p|²/2."""

    def __init__(self, points: Array, grid: Grid, codes: Array, order: Array, sizes: Array) -> None:
        """Cut the points, taken in `order`, into parts of these sizes."""
        self.points, self.grid, self.starts = points, grid, np.r_[0, np.cumsum(-(-sizes // _WIDTH))]
        places = np.arange(len(order)) + np.repeat(
            _WIDTH * self.starts[:-1] - np.cumsum(sizes) + sizes, sizes
        )
        self.ids = np.zeros(_WIDTH * self.starts[-1], np.uint32)
        self.ids[places] = order
        is_padding = np.ones(len(self.ids), bool)
        is_padding[places] = False
        n_pairs = codes.shape[1] // 2
        self.rows = aligned_zeros((self.starts[-1] * (n_pairs + 1), _WIDTH), np.int32)
        tiles = self.rows.reshape(-1, n_pairs + 1, _WIDTH)

        def fill(span: slice) -> None:
            slots = slice(span.start * _WIDTH, span.stop * _WIDTH)
            own = codes.take(self.ids[slots], axis=0)
            own[is_padding[slots]] = 0
            tiles[span, :-1] = own.view(np.int32).reshape(-1, _WIDTH, n_pairs).transpose(0, 2, 1)
            tiles[span, -1] = np.where(is_padding[slots], _LEAST, -(_squares(own) // 2)).reshape(-1, _WIDTH)

        parallel.run(fill, parallel.spans(len(tiles), _TASK_ROWS // _WIDTH))


class Shortlists:
    """The nearest points that some queries have met so far."""

    def __init__(self, tiles: Tiles, queries: Array, own: Array, count: int) -> None:
        """Start with none. `own` is a point for each query to pass over, or -1."""
        grid, shape = tiles.grid, (len(queries), count)
        self.codes, self._scale = grid.codes(queries), grid.scale
        self._limits = np.full(len(queries), _LEAST, np.int32)
        self._found, self._squares = np.zeros(shape, np.int32), np.full(shape, np.inf, queries.dtype)
        self._candidates = np.full((len(queries), count + _SPARE), _NO_CANDIDATE)
        slack = np.sqrt(queries.shape[1]) + 0.1
        self._index = tiles.rows, tiles.ids.reshape(-1, _WIDTH), tiles.starts, int((_RADIUS - slack) ** 2)
        self._rough = self.codes.view(np.int32), own, self._candidates, aligned_zeros((4, _WIDTH), np.int32)
        bounds = slack, _squares(self.codes), self._limits
        self._exact = tiles.points, queries, grid.scale, *bounds, self._found, self._squares

    @property
    def is_open(self) -> Array:
        """Which queries may not yet have met enough points."""
        return np.isinf(self._squares[:, -1]) & (self._candidates[:, -1 - _SPARE] == _NO_CANDIDATE)

    def meet(self, asking: Array, bounds: Array) -> Array:
        """Let the queries `asking[bounds[i]:bounds[i + 1]]` meet part i, and count each one's new neighbours."""
        gains = np.zeros(len(self.codes), np.int32)
        scan = kernels.nearest.scan(_WIDTH)
        scan(self._index, bounds, asking.astype(np.uint32), self._rough, self._exact, gains)
        return gains

    def finish(self) -> tuple[Array, Array]:
        """Return each query's nearest points, in order, and their distances."""
        kernels.nearest.settle(self._exact, self._candidates)
        return self._found, np.sqrt(self._squares) / self._scale


def _squares(codes: Array) -> Array:
    wide = codes.astype(np.int32)
    return np.einsum("ij,ij->i", wide, wide)
