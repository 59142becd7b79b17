"""What every block of rows can do, however it is stored."""

from typing import Any, Protocol, Self

from scpca_ext._util.types import Array, Precision

from .panels import Panels


class Block(Protocol):
    """Consecutive rows of a matrix. Its arrays may be the user's memory, and are never written."""

    @property
    def rows(self) -> slice:
        """Where the block lies in the matrix."""

    @property
    def shape(self) -> tuple[int, int]:
        """Rows by columns."""

    def at(self, first_row: int) -> Self:
        """Move the block to start at this row."""

    def take(self, rows: slice) -> Self:
        """View a range of this block's rows."""

    def to_dense(self) -> Array:
        """Return the values as an array, to be read only."""

    def stored(self) -> Array:
        """Return every stored value, in any shape."""

    def with_values(self, values: Array) -> Self:
        """Replace the stored values."""

    def locate(self, places: Array) -> tuple[Array, Array]:
        """Turn flat positions among the stored values into rows of the block and columns."""

    def select_rows(self, mask: Array) -> Self:
        """Keep some rows, numbered on from the block's start."""

    def select_columns(self, columns: Array) -> Self:
        """Keep these distinct columns, in this order."""

    def pad(self, columns: Array) -> Self:
        """Store the zeros of these columns too, so that they can be changed."""

    def shift(self, offsets: Array, dtype: Precision) -> Self:
        """Subtract an offset from each column."""

    def scale_rows(self, factors: Array, dtype: Precision) -> Self:
        """Multiply each row by its factor."""

    def clip(self, design: Any, fit: Array, below: Array, above: Array, dtype: Precision) -> Self:
        """Keep each stored entry within `below` and `above` of `design @ fit`; see :meth:`pad`."""

    def sums(self, design: Any) -> Array:
        """Stack `design.T @ X` on the column sums of squares, in float64."""

    def row_sums(self) -> Array:
        """Sum each row, in float64."""

    def row_counts(self) -> Array:
        """Count each row's non-zero values."""

    def row_squares(self, scales: Array) -> Array:
        """Sum the squares of each row of `X * scales`, in float64."""

    def matmul(self, right: Panels) -> Array:
        """Return `X @ right`."""

    def rmatmul(self, left: Array, dtype: Precision) -> Array:
        """Return `X.T @ left`."""

    def normal(self, right: Panels) -> Array:
        """Return `X.T @ X @ right`."""
