"""A source minus a low-rank offset, times column scales, which is never formed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scpca_ext._util.types import Array, Precision

from .blocks.panels import Panels
from .blocks.protocol import Block
from .design import Design, dense
from .reductions.gram import in_column_order
from .reductions.sums import Sums, take_sums
from .source import Source
from .sources.memory import transposed
from .steps.shift import shifted


@dataclass(frozen=True)
class Operator:
    """The matrix A = (X − D B) diag(c).

    Centring is D = 1 and B = the means; regression has more columns in D. Operands and small results
    are float64. Only the products with X run in `dtype`.
    """

    source: Source
    design: Design
    offsets: Array
    scales: Array
    dtype: Precision
    known_sums: Sums | None = None

    @classmethod
    def plain(cls, source: Source, dtype: Precision | None = None, shift: Array | None = None) -> "Operator":
        """Wrap a source as it is, or less a shift of each column."""
        n_rows, n_columns = source.shape
        dtype = dtype or source.precision
        rows = shifted(source, np.zeros(n_columns, dtype) if shift is None else shift, dtype)
        return cls(rows, Design(n_rows), np.zeros((1, n_columns)), np.ones(n_columns), dtype)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows by columns."""
        return self.source.shape

    @cached_property
    def sums(self) -> Sums:
        """Sums over X, from a pass if they are not known yet."""
        return self.known_sums or take_sums(self.source, self.design)

    def with_scales(self, scales: Array) -> "Operator":
        """Replace the column scales, keeping what is known of X."""
        return replace(self, scales=scales, known_sums=self.sums)

    def cached(self) -> "Operator":
        """Prepare for many passes."""
        return replace(self, source=self.source.cached(), known_sums=self.sums)

    def for_products(self) -> "Operator":
        """Prepare for many calls of `matmul`, `rmatmul` and `normal`, the only passes that the result can make."""
        return replace(self, source=self.source.for_products(), known_sums=self.sums)

    def transposed(self) -> "Operator":
        """Return Aᵀ, for a source in memory."""
        source = replace(transposed(self.source, self.scales, self.dtype), may_cache=False)
        design = Design(self.shape[1], (self.offsets * self.scales).T)
        return Operator(source, design, dense(self.design[:]).T, np.ones(self.shape[0]), self.dtype)

    def uncentred(self) -> "Operator":
        """Return X diag(c). X may have been shifted, so only differences between rows have a meaning."""
        return Operator(
            self.source, Design(self.shape[0]), np.zeros((1, self.shape[1])), self.scales, self.dtype
        )

    def column_squares(self) -> Array:
        """Return the diagonal of AᵀA."""
        left, right = self._correction
        return np.maximum(self.sums.squares + np.einsum("ij,ij->i", left, right), 0) * self.scales**2

    def uncentred_squares(self) -> Array:
        """Return the column sums of squares of X diag(c), which set the size of rounding errors."""
        return self.sums.squares * self.scales**2

    def centring_error(self) -> float:
        """Estimate the rounding in AᵀA that comes of centring after the products, not before."""
        uncentred = self.uncentred_squares()
        offset = abs(uncentred.sum() - self.column_squares().sum())
        return float(np.finfo(self.dtype).eps) * float(np.sqrt(uncentred.max()) * np.sqrt(offset))

    def matmul(self, right: Array) -> Array:
        """Return `A @ right`, in the working precision."""
        return self.source.stack(self._block_product(right), right.shape[1:], self.dtype)

    def matmul_and_squares(self, right: Array) -> tuple[Array, Array]:
        """Return `A @ right` and the diagonal of AAᵀ, from one pass."""
        rows, scales, n_terms = self.design, self.scales, self.design.n_terms
        offsets = self.offsets * scales
        overlap = offsets @ offsets.T
        product = self._block_product(np.hstack([offsets.T, right]))

        def both(block: Block) -> Array:
            # With a = x − d B: ‖a‖² = ‖x‖² − 2 d B aᵀ − d B Bᵀ dᵀ.
            design, products = dense(rows[block.rows]), product(block)
            cross = np.einsum("ij,ij->i", design, design @ overlap + 2 * products[:, :n_terms])
            return np.column_stack([products[:, n_terms:], np.maximum(block.row_squares(scales) - cross, 0)])

        stacked = self.source.stack(both, (right.shape[1] + 1,), self.dtype)
        return stacked[:, :-1], stacked[:, -1]

    def _block_product(self, right: Array) -> Callable[[Block], Array]:
        scaled = right * self.scales[:, None]
        panels = Panels(scaled, self.dtype)
        offsets = self.offsets @ scaled
        design = self.design
        if not offsets.any():
            return lambda block: block.matmul(panels)

        def product(block: Block) -> Array:
            result = block.matmul(panels)
            result -= design.times(block.rows, offsets).astype(result.dtype, copy=False)
            return result

        return product

    def rmatmul(self, left: Array) -> Array:
        """Return `A.T @ left`."""
        shape, dtype = (self.shape[1], left.shape[1]), self.dtype
        product = self.source.total(lambda block: block.rmatmul(left[block.rows], dtype), shape)
        if self.offsets.any():
            product -= self.offsets.T @ (self.design[:].T @ left)
        return product * self.scales[:, None]

    def normal(self, right: Array) -> Array:
        """Return `A.T @ A @ right` in one pass."""
        scaled = right * self.scales[:, None]
        panels = Panels(scaled, self.dtype)
        product = self.source.total(lambda block: block.normal(panels), right.shape)
        first, second = self._correction
        product += first @ (second.T @ scaled)
        product *= self.scales[:, None]
        return product

    def with_gram(self) -> "Operator":
        """Make the pass that the Gram matrix needs, unless it has been made."""
        if self.known_sums and self.known_sums.gram:
            return self
        return replace(self, known_sums=take_sums(self.source, self.design, self.dtype))

    def reordered_gram(self) -> tuple[Array, Array]:
        """Return `(AᵀA)[order][:, order]` and `order`. Reordering its eigenvectors is cheaper."""
        operator = self.with_gram()
        assert operator.sums.gram
        gram, strips = operator.sums.gram
        order = np.arange(self.shape[1]) if gram.order is None else gram.order
        return gram.assemble(strips, *operator._correction, self.scales), order

    def gram(self) -> Array:
        """Return AᵀA."""
        return in_column_order(*self.reordered_gram())

    def dense_rows(self, block: Block) -> Array:
        """Form the rows of A that a prepared block covers, in float64."""
        return (block.to_dense() - self.design.times(block.rows, self.offsets)) * self.scales

    def to_array(self, dtype: Precision) -> Array:
        """Form A."""
        return self.source.stack(self.dense_rows, self.shape[1:], dtype)

    @cached_property
    def _correction(self) -> tuple[Array, Array]:
        """Factors with (X − DB)ᵀ(X − DB) = XᵀX + left @ right.T."""
        cross, offsets = self.sums.cross, self.offsets
        left = np.hstack([offsets.T, cross.T])
        return left, np.hstack([(self.design.gram() @ offsets - cross).T, -offsets.T])
