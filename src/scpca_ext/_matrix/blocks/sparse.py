"""A block of sparse rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix.design import dense
from scpca_ext._util.types import Array, Precision

from . import kernels
from .banded import BandedBlock
from .panels import Panels, aligned_zeros


def index_type(n_columns: int) -> type[np.uint16] | type[np.uint32]:
    """Choose the index type for copies. Short indices keep a copy smaller than its original."""
    return np.uint16 if n_columns <= 2**16 else np.uint32


@dataclass(frozen=True)
class SparseBlock:
    """Rows `rows` of a matrix as CSR arrays, which may be the user's memory and are never written.

    `indptr` is int64 and starts at 0. Indices are unsigned, in range and unique within a row, in any
    order. Values are float32 or float64.
    """

    rows: slice
    n_columns: int
    indptr: Array
    indices: Array
    data: Array

    @property
    def shape(self) -> tuple[int, int]:
        """Rows by columns."""
        return len(self.indptr) - 1, self.n_columns

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The leading arguments of every kernel."""
        return self.indptr, self.indices, self.data

    def at(self, first_row: int) -> "SparseBlock":
        """Move the block to start at this row."""
        return replace(self, rows=slice(first_row, first_row + self.shape[0]))

    def take(self, rows: slice) -> "SparseBlock":
        """View a range of this block's rows."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        within = slice(self.rows.start + rows.start, self.rows.start + rows.stop)
        return SparseBlock(
            within, self.n_columns, indptr - indptr[0], self.indices[entries], self.data[entries]
        )

    def to_scipy(self) -> sparse.csr_array:
        """Return the block as a SciPy array, to be read only."""
        return sparse.csr_array((self.data, self.indices, self.indptr), shape=self.shape)

    def to_dense(self) -> Array:
        """Return the values as an array."""
        return self.to_scipy().toarray()

    def stored(self) -> Array:
        """Return every stored value, in any shape."""
        return self.data

    def with_values(self, values: Array) -> "SparseBlock":
        """Replace the stored values."""
        return replace(self, data=values)

    def locate(self, places: Array) -> tuple[Array, Array]:
        """Turn flat positions among the stored values into rows of the block and columns."""
        return np.searchsorted(self.indptr, places, side="right") - 1, self.indices[places]

    def select_rows(self, mask: Array) -> "SparseBlock":
        """Keep some rows, numbered on from the block's start."""
        counts = np.diff(self.indptr)
        kept = np.repeat(mask, counts)
        indptr = np.concatenate([[0], np.cumsum(counts[mask])])
        rows = slice(self.rows.start, self.rows.start + len(indptr) - 1)
        return SparseBlock(rows, self.n_columns, indptr, self.indices[kept], self.data[kept])

    def select_columns(self, columns: Array) -> "SparseBlock":
        """Keep these distinct columns, in this order."""
        targets = np.full(self.n_columns, -1, np.int32)
        targets[columns] = np.arange(len(columns))
        indptr, indices, data = out = self._room(len(self.data), len(columns))
        kernels.layout.select_columns(*self.arrays, targets, out)
        kept = indptr[-1]
        return SparseBlock(self.rows, len(columns), indptr, indices[:kept].copy(), data[:kept].copy())

    def pad(self, columns: Array) -> "SparseBlock":
        """Store the zeros of these columns too, so that they can be changed."""
        if not len(columns):
            return self
        indptr, indices, data = out = self._room(
            len(self.data) + len(columns) * self.shape[0], self.n_columns
        )
        kernels.layout.pad_columns(*self.arrays, columns, np.full(self.n_columns, -1, np.int32), out)
        return replace(self, indptr=indptr, indices=indices[: indptr[-1]], data=data[: indptr[-1]])

    def shift(self, offsets: Array, dtype: Precision) -> "SparseBlock":
        """Subtract an offset from each column. Columns with one become dense."""
        if not offsets.any():
            return self
        block = self.pad(np.flatnonzero(offsets))
        with np.errstate(invalid="ignore"):  # Infinite input is reported with the first sums.
            return replace(block, data=(block.data - offsets[block.indices]).astype(dtype, copy=False))

    def scale_rows(self, factors: Array, dtype: Precision) -> "SparseBlock":
        """Multiply each row by its factor."""
        return replace(self, data=self.data * np.repeat(factors.astype(dtype), np.diff(self.indptr)))

    def clip(self, design: Any, fit: Array, below: Array, above: Array, dtype: Precision) -> "SparseBlock":
        """Keep each stored entry within `below` and `above` of `design @ fit`; see :meth:`pad`."""
        out = np.empty(len(self.data), dtype)
        if len(fit) == 1:  # The intercept alone.
            lower, upper = (fit[0] - below).astype(dtype), (fit[0] + above).astype(dtype)
            kernels.entries.clip_columns(self.indices, self.data, lower, upper, out)
            return replace(self, data=out)
        terms = sparse.csr_array(design)
        arrays = terms.indptr.astype(np.int64), terms.indices.astype(np.int64), terms.data
        kernels.entries.clip(*self.arrays, arrays, fit, below, above, out)
        return replace(self, data=out)

    def sums(self, design: Any) -> Array:
        """Stack `design.T @ X` on the column sums of squares, in float64."""
        design = dense(design)
        out, starts = aligned_zeros((self.n_columns, 2), np.float64), np.zeros(len(design), np.int64)
        linear, square = design[:, :1] * [1.0, 0.0], np.tile([0.0, 1.0], (len(design), 1))
        kernels.counts.add_powers(2)(*self.arrays, starts, linear, square, out)
        if design.shape[1] == 1:
            return out.T
        return np.vstack([out[:, 0], self.rmatmul(design[:, 1:], np.float64).T, out[:, 1]])

    def row_sums(self) -> Array:
        """Sum each row, in float64."""
        sums = np.zeros(self.shape[0])
        is_filled = np.diff(self.indptr) > 0
        sums[is_filled] = np.add.reduceat(self.data, self.indptr[:-1][is_filled], dtype=np.float64)
        return sums

    def row_counts(self) -> Array:
        """Count each row's non-zero values."""
        return np.diff(self.indptr - np.searchsorted(np.flatnonzero(self.data == 0), self.indptr))

    def row_squares(self, scales: Array) -> Array:
        """Sum the squares of each row of `X * scales`, in float64."""
        out = np.empty(self.shape[0])
        kernels.entries.row_squares(*self.arrays, scales, out)
        return out

    def matmul(self, right: Panels) -> Array:
        """Return `X @ right`."""
        return self._one_band.matmul(right)

    def rmatmul(self, left: Array, dtype: Precision) -> Array:
        """Return `X.T @ left`."""
        return self._one_band.rmatmul(left, dtype)

    def normal(self, right: Panels) -> Array:
        """Return `X.T @ X @ right`."""
        return self._one_band.normal(right)

    def banded(self, bits: int) -> BandedBlock:
        """Copy the entries into bands of `2**bits` columns."""
        bands = np.zeros((-(-self.n_columns >> bits), len(self.indptr)), np.int64)
        out = bands, *self._room(len(self.data), self.n_columns)[1:]
        kernels.layout.band(*self.arrays, bits, out)
        return BandedBlock(self.rows, self.n_columns, *out)

    @property
    def _one_band(self) -> BandedBlock:
        return BandedBlock(self.rows, self.n_columns, self.indptr[None], self.indices, self.data)

    def _room(self, n_entries: int, n_columns: int) -> tuple[Array, Array, Array]:
        indices = np.empty(n_entries, index_type(n_columns))
        return np.zeros_like(self.indptr), indices, np.empty(n_entries, self.data.dtype)
