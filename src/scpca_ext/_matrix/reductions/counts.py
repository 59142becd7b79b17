"""Passes over raw counts. `groups` gives each row's group from 0, or -1 to leave it out of the genes' sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks import kernels
from scpca_ext._matrix.blocks.canonical import as_float, checked_indices
from scpca_ext._matrix.blocks.panels import aligned_zeros
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.source import Source, Totals
from scpca_ext._matrix.sources.compact import compact_copy
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .sums import NonFiniteError, explaining_nonfinite, require_finite

RowCheck: TypeAlias = Callable[[Array], None]
"""Raises if a row's stored values, some of which are fractional or negative, are not counts."""

_LOG_TABLE = 256  # Counts beyond are so rare that their logarithms can be computed.


@dataclass(frozen=True)
class Moments:
    """For each group and gene, the sum of some values and of their squares."""

    sums: Array
    squares: Array
    n_rows: Array
    """Of each group, as a column."""

    @property
    def means(self) -> Array:
        """Groups by genes."""
        return self.sums / self.n_rows

    def variances(self, ddof: int = 1) -> Array:
        """Return them as groups by genes."""
        return np.maximum(self.squares - self.sums * self.means, 0) / (self.n_rows - ddof)

    def pooled(self) -> "Moments":
        """Make one group of all."""
        return Moments(*(part.sum(axis=0, keepdims=True) for part in (self.sums, self.squares, self.n_rows)))


def sparse_head(source: Source, n_rows: int) -> sparse.csr_array:
    """Return at most this many of the first rows, in float64."""
    block = source.head(n_rows)
    values = block.to_scipy() if isinstance(block, SparseBlock) else block.to_dense()
    return sparse.csr_array(values.astype(np.float64))


def depth_moments(
    source: Source, groups: Array, exponents: Sequence[tuple[int, int]], check: RowCheck | None
) -> tuple[Array, list[Moments]]:
    """Take each row's total t, and for each of one or two pairs (a, b) the sums of x / tᵃ and x² / tᵇ."""
    width, powers = 2 * len(exponents), -np.ravel(exponents).astype(float)
    is_square = np.arange(width) % 2

    def add_rows(block: SparseBlock, totals: Array, starts: Array, out: Array) -> None:
        weights = nonzero(totals)[:, None] ** powers
        kernels.counts.add_powers(width)(
            *block.arrays, starts, weights * (1 - is_square), weights * is_square, out
        )

    return sum_by_group(source, groups, width, add_rows, lambda block: checked_totals(block, check))


def capped_moments(source: Source, groups: Array, caps: Array) -> Moments:
    """Sum the counts after capping each at its group's and gene's value."""

    def add_rows(block: SparseBlock, _: Array, starts: Array, out: Array) -> None:
        kernels.counts.add_capped(*block.arrays, starts, caps.ravel(), out)

    return sum_by_group(source, groups, 2, add_rows)[1][0]


def sum_by_group(
    source: Source,
    groups: Array,
    width: int,
    add_rows: Callable[[SparseBlock, Array, Array, Array], None],
    measure: Callable[[SparseBlock], Array] = lambda block: np.empty(0),
) -> tuple[Array, list[Moments]]:
    """Make a pass that stacks `measure(block)`, and calls `add_rows(block, measured, starts, sums)`."""
    prepare, n_genes = source.prepare, source.shape[1]
    n_rows = np.bincount(groups + 1)[1:, None]
    starts = groups.astype(np.int64) * n_genes

    def empty_sums() -> Array:
        return aligned_zeros((len(n_rows) * n_genes, width), np.float64)

    def measured(raw: Block) -> tuple[SparseBlock, Array]:
        block = cast("SparseBlock", prepare(raw))
        return block, measure(block)

    def summed(raw: Block) -> tuple[Array, Array]:
        block, facts = measured(raw)
        add_rows(block, facts, starts[block.rows], sums := empty_sums())
        return sums, facts

    def add_apart(batch: Sequence[Block], totals: Totals) -> None:
        for sums, facts in parallel.run(summed, batch):
            totals[0] += sums
            totals[1].append(facts)

    def add_in_turn(batch: Sequence[Block], totals: Totals) -> None:
        # Sums of its own for each block would take more room, and more time, the more groups there are.
        for block, facts in parallel.run(measured, batch):
            add_rows(block, facts, starts[block.rows], totals[0])
            totals[1].append(facts)

    with explaining_nonfinite(source):
        sums, facts = source.fold(add_apart if len(n_rows) == 1 else add_in_turn, lambda: [empty_sums(), []])
    lanes = sums.T.reshape(width, len(n_rows), n_genes)
    return np.concatenate(facts), [Moments(lanes[at], lanes[at + 1], n_rows) for at in range(0, width, 2)]


def checked_totals(block: SparseBlock, check: RowCheck | None) -> Array:
    """Sum each row. Refuse values that are not finite, and show `check` the rows that may not be counts."""
    totals, is_fractional = np.empty(block.shape[0]), np.empty(block.shape[0], bool)
    has_negative = kernels.counts.row_totals(block.indptr, block.data, totals, is_fractional)
    if not np.isfinite(totals).all():
        require_finite(block)
        raise NonFiniteError(0, 0, 0)
    if check and has_negative:
        check(block.data)
    if check and len(rows := np.flatnonzero(is_fractional)):
        for row in rows[[0, -1]]:  # Files that were joined change from one kind of values to another.
            check(block.data[block.indptr[row] : block.indptr[row + 1]])
    return totals


def log_sums(block: SparseBlock, factor: float) -> Array:
    """Sum `log1p(factor * x)` over each row."""
    out = np.empty(block.shape[0])
    kernels.counts.row_log_sums(
        block.indptr, block.data, factor, np.log1p(factor * np.arange(_LOG_TABLE)), out
    )
    return out


def gather(source: Source, columns: Array, measure: Callable[[Any], Array]) -> tuple[Source, Array]:
    """Copy some columns as an ordinary source, and in the same pass stack `measure` of each whole block."""
    is_all = np.array_equal(columns, np.arange(source.shape[1]))

    def reduce(block: Any) -> tuple[Block, Array]:
        facts = measure(block)
        part = block if is_all else block.select_columns(columns)
        indices = part.indices if part.indices.itemsize <= 4 else checked_indices(part.indices, len(columns))
        return replace(part, indices=indices, data=as_float(part.data)), facts

    with explaining_nonfinite(source):
        copy, facts = compact_copy(source, reduce, None, columns)
    return copy, np.concatenate(facts)


def detection(source: Source, gene_sets: Sequence[Array]) -> tuple[Array, Array]:
    """Return each row's total, non-zero count and total in each set, and each gene's total and non-zero count."""

    def measure(block: SparseBlock) -> Array:
        in_sets = (checked_totals(block.select_columns(genes), None) for genes in gene_sets)
        return np.column_stack([checked_totals(block, None), np.zeros(block.shape[0]), *in_sets])

    def add_rows(block: SparseBlock, facts: Array, _: Array, out: Array) -> None:
        kernels.counts.count_detected(*block.arrays, out, facts[:, 1])

    by_row, [by_gene] = sum_by_group(source, np.zeros(source.shape[0], int), 2, add_rows, measure)
    return by_row, np.column_stack([by_gene.sums[0], by_gene.squares[0]])
