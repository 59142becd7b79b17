"""Sparse rows in the layout that their products are fastest in."""

from dataclasses import dataclass

from scpca_ext._util.types import Array, Precision

from . import kernels
from .panels import Panels, aligned_zeros


@dataclass(frozen=True)
class BandedBlock:
    """Sparse rows that can only be multiplied, stored one band of columns after another.

    A product works through a band at a time, so the part of the dense operand that it meets stays in the cache.
    """

    rows: slice
    n_columns: int
    bands: Array
    """A row for each band, with its `indptr`."""
    indices: Array
    data: Array

    def matmul(self, right: Panels) -> Array:
        """Return `X @ right`."""
        return right.join([self._gather(strip) for strip in right.strips])

    def rmatmul(self, left: Array, dtype: Precision) -> Array:
        """Return `X.T @ left`."""
        panels = Panels(left, dtype)
        return panels.join([self._scatter(strip) for strip in panels.strips])

    def normal(self, right: Panels) -> Array:
        """Return `X.T @ X @ right`."""
        return right.join([self._scatter(self._gather(strip)) for strip in right.strips])

    def _gather(self, strip: Array) -> Array:
        out = aligned_zeros((self.bands.shape[1] - 1, strip.shape[1]), strip.dtype)
        kernels.products.gather(strip.shape[1])(self.bands, self.indices, self.data, strip, out)
        return out

    def _scatter(self, strip: Array) -> Array:
        out = aligned_zeros((self.n_columns, strip.shape[1]), strip.dtype)
        kernels.products.scatter(strip.shape[1])(self.bands, self.indices, self.data, strip, out)
        return out
