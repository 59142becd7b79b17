"""The steps that sources and standardisation are made of."""

from dataclasses import dataclass

from scpca_ext._matrix.blocks.canonical import sparsify
from scpca_ext._matrix.blocks.dense import DenseBlock
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.design import Design
from scpca_ext._util.types import Array, Precision


@dataclass(frozen=True)
class SelectColumns:
    """Keeps these distinct columns, in this order."""

    columns: Array

    def __call__(self, block: Block) -> Block:
        return block.select_columns(self.columns)


@dataclass(frozen=True)
class Densify:
    """Stores every value."""

    def __call__(self, block: Block) -> Block:
        return DenseBlock(block.rows, block.to_dense())


@dataclass(frozen=True)
class Sparsify:
    """Stores the values that differ from their column's shift, less that shift."""

    shift: Array

    def __call__(self, block: Block) -> Block:
        return sparsify(block, self.shift)


@dataclass(frozen=True)
class Pad:
    """Stores the zeros of these columns, so that a later step can change them."""

    columns: Array

    def __call__(self, block: Block) -> Block:
        return block.pad(self.columns)


@dataclass(frozen=True)
class Shift:
    """Subtracts an offset from each column."""

    offsets: Array
    dtype: Precision

    def __call__(self, block: Block) -> Block:
        return block.shift(self.offsets, self.dtype)


@dataclass(frozen=True)
class ScaleRows:
    """Multiplies each row of the matrix by its factor."""

    factors: Array
    dtype: Precision

    def __call__(self, block: Block) -> Block:
        return block.scale_rows(self.factors[block.rows], self.dtype)


@dataclass(frozen=True)
class Clip:
    """Keeps each stored value within `below` and `above` of `design @ fit`."""

    design: Design
    fit: Array
    below: Array
    above: Array
    dtype: Precision

    def __call__(self, block: Block) -> Block:
        return block.clip(self.design[block.rows], self.fit, self.below, self.above, self.dtype)


@dataclass(frozen=True)
class Subtract:
    """Subtracts `design @ coefficients`, which leaves a dense block."""

    design: Design
    coefficients: Array
    dtype: Precision

    def __call__(self, block: Block) -> Block:
        values = block.to_dense() - self.design.times(block.rows, self.coefficients)
        return DenseBlock(block.rows, values.astype(self.dtype, copy=False))
