"""Sums over pairs of samples, for distances and for tests on them."""

import numpy as np

from scpca_ext._matrix.blocks import kernels
from scpca_ext._matrix.blocks.panels import Panels, aligned_zeros, widest
from scpca_ext._matrix.blocks.transpose import transpose
from scpca_ext._matrix.source import Source
from scpca_ext._matrix.steps.shift import as_sparse
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

_TILE_COLUMNS = 2048  # A panel with this many rows stays in L2.


class Overlaps:
    """Σ min(x, y) over the features, for rows x and y that are not negative. Zeros cost nothing."""

    def __init__(self, source: Source, dtype: Precision) -> None:
        n_rows, n_columns = source.shape
        by_column = transpose(list(as_sparse(source).results(lambda block: block)), np.arange(n_rows))
        parts = [by_column.take(span) for span in parallel.spans(n_columns, _TILE_COLUMNS)]
        self.tiles = parallel.run(lambda part: transpose([part], np.arange(part.shape[0])), parts)
        self.totals = np.sum([tile.row_sums() for tile in self.tiles], axis=0)
        self.dtype, self.width = dtype, widest(dtype)

    def between(self, rows: slice, others: Array, of: "Overlaps | None" = None) -> Array:
        """Pair a range of rows with at most `width` rows of this matrix, or `of` one like it."""
        out = aligned_zeros((rows.stop - rows.start, self.width), self.dtype)
        for tile, other in zip(self.tiles, (of or self).tiles, strict=True):
            panel = aligned_zeros((tile.n_columns, self.width), self.dtype)
            kernels.pairs.fill_panel(*other.arrays, others, panel)
            indptr = tile.indptr[rows.start : rows.stop + 1]
            kernels.pairs.sum_minima(self.width)(indptr, tile.indices, tile.data, panel, out)
        return out[:, : len(others)].astype(np.float64)


def within_group_sums(matrix: Array, groupings: Array) -> Array:
    """For each grouping (a row of codes), give sample i its part of the sum of `matrix` over its group.

    The cost does not depend on the number of groups. `matrix` is symmetric and float64.
    """
    panels, results = Panels(groupings.T, np.float64), []
    for groups in panels.strips:
        results.append(aligned_zeros(groups.shape, np.float64))
        kernels.pairs.sum_within_groups(groups.shape[1])(matrix, groups, results[-1])
    return 2 * panels.join(results).T + np.diag(matrix)
