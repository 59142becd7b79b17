"""Sums over pairs of samples, for distances and for tests on them."""

from itertools import pairwise

import numpy as np

from scpca_ext._matrix.blocks import kernels, skinny
from scpca_ext._matrix.blocks.canonical import joined
from scpca_ext._matrix.blocks.panels import SUMS_BYTES, Panels, aligned_zeros
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.source import Source
from scpca_ext._matrix.steps.shift import as_sparse
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

# A narrow band's part of the panel stays in L1, and a wide one's in L2. Between those widths a band has
# enough entries in a row to repay the start of a loop.
_BAND_COLUMNS = (64, 1024)
_BAND_ENTRIES = 60
# More tasks keep more threads busy, and each adds a result to be summed.
_TASK_ENTRIES = 2_100_000
_MOST_TASKS = 32


class Overlaps:
    """Σ min(x, y) over the features, for rows x and y that are not negative. Zeros cost nothing."""

    def __init__(self, source: Source, dtype: Precision) -> None:
        n_rows, self.n_columns = source.shape
        self.dtype, self.width = dtype, SUMS_BYTES // np.dtype(dtype).itemsize
        whole = joined(list(as_sparse(source).results(lambda block: block)))
        assert isinstance(whole, SparseBlock)
        columns = np.clip(_BAND_ENTRIES * n_rows * self.n_columns / max(len(whole.data), 1), *_BAND_COLUMNS)
        banded = whole.banded(int(np.log2(columns)))
        self.arrays, self.totals = (banded.bands, banded.indices, banded.data), whole.row_sums()

    def between(self, rows: slice, others: Array, of: "Overlaps | None" = None) -> Array:
        """Pair a range of rows with at most `width` rows of this matrix, or `of` one like it."""
        panel = aligned_zeros((self.n_columns, self.width), self.dtype)
        kernels.pairs.fill_panel(*(of or self).arrays, others, panel)
        out = aligned_zeros((rows.stop - rows.start, self.width), self.dtype)
        kernels.pairs.sum_minima(self.width)(*self.arrays, rows.start, panel, out)
        return out[:, : len(others)].astype(np.float64, copy=False)


def within_group_sums(matrix: Array, groupings: Array) -> Array:
    """For each grouping (a row of codes), give sample i its part of the sum of `matrix` over its group.

    The cost does not depend on the number of groups. `matrix` is symmetric and float64.
    """
    panels, results = Panels(groupings.T, np.float64), []
    for groups in panels.strips:
        results.append(aligned_zeros(groups.shape, np.float64))
        kernels.pairs.sum_within_groups(groups.shape[1])(matrix, groups, results[-1])
    return 2 * panels.join(results).T + np.diag(matrix)


def symmetric_times(matrix: Array, vectors: Array) -> Array:
    """Multiply a C-ordered, symmetric float64 matrix by at most four vectors, reading only half of it."""
    size, count = vectors.shape
    padded = aligned_zeros((skinny.WIDTH, size), np.float64)
    padded[:count] = vectors.T

    def product(rows: tuple[int, int]) -> Array:
        out = aligned_zeros((skinny.WIDTH, size), np.float64)
        kernels.pairs.add_triangle(matrix, *rows, padded, out)
        return out

    n_tasks = min(1 + size**2 // _TASK_ENTRIES, _MOST_TASKS)
    cuts = (size * np.sqrt(np.linspace(0, 1, n_tasks + 1))).astype(int)  # Parts of equal area.
    return np.sum(parallel.run(product, pairwise(cuts)), axis=0)[:count].T
