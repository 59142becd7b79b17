"""The sums and Gram matrices of groups of rows, from one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from scpca_ext import _parallel
from scpca_ext._types import Array

from .gram import Gram, in_column_order
from .operator import Operator
from .source import Totals


@dataclass(frozen=True)
class Scatter:
    """Sufficient statistics for a covariance, which can be added and subtracted."""

    count: int
    sums: Array
    products: Array

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.count + other.count, self.sums + other.sums, self.products + other.products)

    def __sub__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.count - other.count, self.sums - other.sums, self.products - other.products)

    def covariance(self) -> Array:
        """Centre, and divide by n − 1."""
        centred = np.outer(self.sums, -self.sums / self.count)
        centred += self.products
        centred /= self.count - 1
        return centred


def group_scatters(matrix: Operator, codes: Array, n_groups: int) -> list[Scatter]:
    """Summarise each group of rows of X diag(c), in float64. Rows with a negative code are left out."""
    source, n_columns = matrix.source, matrix.shape[1]
    gram, prepare = Gram(source, np.float64), source.prepare
    stride = 1 + len(gram.strips)

    def split(raw: Any) -> list[tuple[Array, list[Any]]]:
        block = prepare(raw)
        parts = (block.select_rows(codes[block.rows] == group) for group in range(n_groups))
        return [(p.sums(np.ones((p.shape[0], 1)))[0], gram.tiles(p) if p.shape[0] else []) for p in parts]

    def add(batch: Sequence[Any], totals: Totals) -> None:
        for group, parts in enumerate(zip(*_parallel.run(split, batch), strict=True)):
            totals[group * stride] += sum(sums for sums, _ in parts)
            gram.add(
                [*chain(*(tiles for _, tiles in parts))], totals[group * stride + 1 : (group + 1) * stride]
            )

    totals = source.fold(
        add, lambda: [a for _ in range(n_groups) for a in (np.zeros(n_columns), *gram.zeros())]
    )
    nothing, scatters = np.zeros((n_columns, 1)), []
    for count in np.bincount(codes + 1, minlength=n_groups + 1)[1:]:
        (sums, *strips), totals = totals[:stride], totals[stride:]
        products = in_column_order(gram.assemble(strips, nothing, nothing, matrix.scales), gram.order)
        scatters.append(Scatter(int(count), sums * matrix.scales, products))
    return scatters
