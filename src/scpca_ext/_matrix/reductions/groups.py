"""The sums and Gram matrices of groups of rows, from one pass."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.operator import Operator
from scpca_ext._matrix.source import Totals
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
    def degrees_of_freedom(self) -> int:
        """Within classes."""
        return max(1, int(self.counts.sum() - np.count_nonzero(self.counts)))

    def covariance(self) -> Array:
        """Pool the covariance within classes."""
        centred = -self.means.T @ self.sums
        centred += self.products
        centred /= self.degrees_of_freedom
        return centred


def group_scatters(
    matrix: Operator, codes: Array, n_groups: int, classes: Array | None = None
) -> list[Scatter]:
    """Summarise each group of rows of X diag(c), in float64. Rows with a negative code are left out.

    With `classes`, which are codes too, each group's counts and sums are kept apart by class.
    """
    source, n_columns = matrix.source, matrix.shape[1]
    labels = np.zeros(len(codes), np.intp) if classes is None else classes
    n_classes = int(labels.max()) + 1
    gram, prepare = Gram(source, np.float64), source.prepare
    stride = 1 + len(gram.strips)  # Each group's totals are its sums, and then its strips.

    def split(raw: Block) -> list[tuple[int, Array, list[Any]]]:
        block, parts = prepare(raw), []
        own = codes[block.rows]
        for group in np.unique(own[own >= 0]):
            part = block.select_rows(is_member := own == group)
            parts.append(
                (group, _class_sums(part, labels[block.rows][is_member], n_classes), gram.tiles(part))
            )
        return parts

    def add(batch: Sequence[Block], totals: Totals) -> None:
        tiles_by_group: dict[int, list[Any]] = defaultdict(list)
        for group, sums, tiles in chain(*parallel.run(split, batch)):
            totals[group * stride] += sums
            tiles_by_group[group] += tiles
        for group, tiles in tiles_by_group.items():
            gram.add(tiles, totals[group * stride + 1 : (group + 1) * stride])

    def zeros() -> Totals:
        return [array for _ in range(n_groups) for array in (np.zeros((n_classes, n_columns)), *gram.zeros())]

    totals, scatters = source.fold(add, zeros), []
    no_offset = np.zeros((n_columns, 1))
    pairs = (codes.astype(np.intp) * n_classes + labels)[codes >= 0]
    for counts in np.bincount(pairs, minlength=n_groups * n_classes).reshape(n_groups, n_classes):
        (sums, *strips), totals = totals[:stride], totals[stride:]  # Frees each group's strips in turn.
        products = in_column_order(gram.assemble(strips, no_offset, no_offset, matrix.scales), gram.order)
        scatters.append(Scatter(counts, sums * matrix.scales, products))
    return scatters


def _class_sums(block: Block, classes: Array, n_classes: int) -> Array:
    present, sums = np.flatnonzero(np.bincount(classes)), np.zeros((n_classes, block.shape[1]))
    sums[present] = block.rmatmul(classes[:, None] == present, np.float64).T
    return sums
