"""A matrix as row blocks, with deferred steps and a map-reduce over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

from .blocks.protocol import Block
from .design import Design
from .steps.basic import Densify, ScaleRows, SelectColumns, Subtract

T = TypeVar("T")
Step: TypeAlias = Callable[[Block], Block]
Totals: TypeAlias = list[Any]
"""What a pass adds up, in row order and with `+`: arrays, or lists to be joined."""


def _apply(block: Block, step: Step) -> Block:
    return step(block)


@dataclass(frozen=True)
class Difference:
    """The matrix `base − design @ coefficients`."""

    base: "Source"
    design: Design
    coefficients: Array


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """A samples x features matrix.

    Subclasses say where the blocks come from. Blocks are visited in row order and their boundaries
    depend on the data alone, which makes every sum repeatable.
    """

    shape: tuple[int, int]
    is_sparse: bool
    n_entries: int
    """Stored entries; an estimate where counting them would take a pass."""
    precision: Precision
    """The precision of the input: float64, or float32 for every narrower type and for integers."""
    names: tuple[Sequence[str], Sequence[str]] | None = None
    """Of the rows and columns, for messages."""
    steps: tuple[Step, ...] = ()
    difference: Difference | None = None
    """The same matrix as a sparse and a low-rank part, for the solvers, which need not form its blocks."""

    in_memory = False

    @abstractmethod
    def raw_batches(self) -> Iterator[Sequence[Block]]:
        """Yield the blocks before any step, a few at a time."""

    @abstractmethod
    def raw_head(self) -> Block:
        """Return the first block before any step, without starting a pass."""

    def row_name(self, row: int) -> str:
        """Name a row for a message."""
        return str(self.names[0][row] if self.names else row)

    def map(self, step: Step) -> Self:
        """Defer a step that keeps each block's shape."""
        return replace(self, steps=(*self.steps, step), difference=None)

    def scale_rows(self, factors: Array, dtype: Precision) -> Self:
        """Defer multiplying each row by its factor."""
        return self.map(ScaleRows(factors, dtype))

    def minus(self, design: Design, coefficients: Array) -> "Source":
        """Defer subtracting `design @ coefficients`."""
        lazy = self.map(Subtract(design, coefficients, self.precision))
        difference = Difference(self, design, coefficients)
        return replace(lazy, is_sparse=False, n_entries=self.shape[0] * self.shape[1], difference=difference)

    def cached(self) -> Self:
        """Run the deferred steps once, ahead of many passes, if the storage allows."""
        return self

    def for_products(self) -> Self:
        """Do as :meth:`cached`, in a layout whose blocks may be able to do nothing but multiply."""
        return self.cached()

    def names_of(self, rows: Array | None, columns: Array | None) -> tuple[Any, Any] | None:
        """Name some rows and columns; `None` is all of them."""
        if not self.names:
            return None
        row_names, column_names = (
            names if chosen is None else np.asarray(names, object)[chosen]
            for names, chosen in zip(self.names, (rows, columns), strict=True)
        )
        return row_names, column_names

    def select_columns(self, columns: Array) -> "Source":
        """Defer keeping only these distinct columns."""
        if parts := self.difference:
            return parts.base.select_columns(columns).minus(parts.design, parts.coefficients[:, columns])
        names = self.names_of(None, columns)
        lazy = self.map(SelectColumns(columns))
        n_entries = self.n_entries * len(columns) // self.shape[1]
        return replace(lazy, shape=(self.shape[0], len(columns)), n_entries=n_entries, names=names).cached()

    def persisted(self, reduce: Callable[[Block], tuple[Block, T]]) -> "tuple[Source, list[T]] | None":
        """Keep each reduced block on a cluster's workers, if the blocks are there, and fetch what came with it."""
        return None

    def densified(self) -> Self:
        """Defer storing each block densely."""
        lazy = self.map(Densify())
        return replace(lazy, is_sparse=False, n_entries=self.shape[0] * self.shape[1])

    def require_in_memory(self, what: str, alternative: str = "Subset it") -> Self:
        """Refuse at once a job that only memory allows."""
        if not self.in_memory:
            raise ValueError(
                f"{what} needs the matrix in memory. {alternative}, or load it with `.to_memory()`."
            )
        return self

    def row_gram_size(self, n_rows: int | None = None) -> float:
        """Give the side of the Gram matrix of the rows, or of `n_rows` of them; infinite if it cannot be formed."""
        return (n_rows or self.shape[0]) if self.in_memory else np.inf

    def is_wide(self, n_rows: int | None = None) -> bool:
        """Tell whether the Gram matrix of the rows, or of `n_rows` of them, is the smaller one to work with."""
        return self.row_gram_size(n_rows) < self.shape[1]

    @property
    def prepare(self) -> Step:
        """Applies the deferred steps to a block. It can be sent to a worker without the source."""
        return partial(reduce, _apply, self.steps)

    def head(self, n_rows: int) -> Block:
        """Return at most `n_rows` of the first rows, as a cheap sample."""
        block = self.raw_head()
        return self.prepare(block.take(slice(0, min(n_rows, block.shape[0]))))

    def fold(self, add: Callable[[Sequence[Block], Totals], None], zeros: Callable[[], Totals]) -> Totals:
        """Make one pass, in which `add` adds each batch of raw blocks to the totals."""
        totals = zeros()
        for batch in self.raw_batches():
            add(batch, totals)
        return totals

    def results(self, function: Callable[[Block], T]) -> Iterator[T]:
        """Make one pass, and yield `function(block)` in row order."""
        for batch in self.raw_batches():
            yield from parallel.run(lambda block: function(self.prepare(block)), batch)

    def visit(self, function: Callable[[Block], None]) -> None:
        """Make one pass, and call `function` on each block for its effect."""
        for _ in self.results(function):
            pass

    def total(self, function: Callable[[Block], Array], shape: tuple[int, ...]) -> Array:
        """Sum `function(block)` over the blocks, in float64."""
        prepare = self.prepare

        def add(batch: Sequence[Block], totals: Totals) -> None:
            for term in parallel.run(lambda block: function(prepare(block)), batch):
                totals[0] += term

        return self.fold(add, lambda: [np.zeros(shape)])[0]

    def stack(
        self, function: Callable[[Block], Array], row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> Array:
        """Stack `function(block)`, which has one row per row of the block."""
        out = np.empty((self.shape[0], *row_shape), dtype)

        def write(block: Block) -> None:
            out[block.rows] = function(block)

        self.visit(write)
        return out
