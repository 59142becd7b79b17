"""The sums and Gram matrices of groups of rows, from one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scpca_ext._matrix.operator import Operator
from scpca_ext._matrix.source import Totals
from scpca_ext._matrix.steps.values import column_sums
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .gram import Gram, in_column_order


@dataclass(frozen=True)
class Scatter:
    """Sufficient statistics of rows in one or more classes. Subtracting a part's leaves it out."""

    counts: Array
    sums: Array
    """One row for each class."""
    products: Array

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.counts + other.counts, self.sums + other.sums, self.products + other.products)

    def __sub__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.counts - other.counts, self.sums - other.sums, self.products - other.products)

    @staticmethod
    def total(parts: Sequence["Scatter"]) -> "Scatter":
        """Add up parts."""
        return sum(parts[1:], parts[0])

    @property
    def means(self) -> Array:
        """One row for each class, of zeros if it is empty."""
        return self.sums / nonzero(self.counts)[:, None]

    @property
    def freedom(self) -> int:
        """The degrees of freedom within classes."""
        return max(1, int(self.counts.sum() - np.count_nonzero(self.counts)))

    def covariance(self) -> Array:
        """Pool the covariance within classes."""
        centred = -self.means.T @ self.sums
        centred += self.products
        centred /= self.freedom
        return centred


def group_scatters(matrix: Operator, codes: Array, n_groups: int) -> list[Scatter]:
    """Summarise each group of rows of X diag(c), in float64. Rows with a negative code are left out."""
    source, n_columns = matrix.source, matrix.shape[1]
    gram, prepare = Gram(source, np.float64), source.prepare
    stride = 1 + len(gram.strips)  # Each group's totals are its sums, and then its strips.

    def split(raw: Any) -> list[tuple[Array, list[Any]]]:
        block = prepare(raw)
        parts = (block.select_rows(codes[block.rows] == group) for group in range(n_groups))
        return [(column_sums(part), gram.tiles(part) if part.shape[0] else []) for part in parts]

    def add(batch: Sequence[Any], totals: Totals) -> None:
        for group, parts in enumerate(zip(*parallel.run(split, batch), strict=True)):
            sums, *strips = totals[group * stride : (group + 1) * stride]
            sums += sum(term for term, _ in parts)
            gram.add([tile for _, tiles in parts for tile in tiles], strips)

    def zeros() -> Totals:
        return [array for _ in range(n_groups) for array in (np.zeros(n_columns), *gram.zeros())]

    totals, scatters = source.fold(add, zeros), []
    no_offset = np.zeros((n_columns, 1))
    for count in np.bincount(codes + 1, minlength=n_groups + 1)[1:]:
        (sums, *strips), totals = totals[:stride], totals[stride:]  # Frees each group's strips in turn.
        products = in_column_order(gram.assemble(strips, no_offset, no_offset, matrix.scales), gram.order)
        scatters.append(Scatter(np.array([count]), sums[None] * matrix.scales, products))
    return scatters
