"""The logarithm of scaled counts, which keeps zeros at zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._util.types import Array, Precision


@dataclass(frozen=True)
class LogScaled:
    """Turns x at (i, j) of a sparse block into `log1p(x * row_factors[i] * column_factors[j])`."""

    row_factors: Array
    column_factors: Array | None
    dtype: Precision

    def __call__(self, block: Any) -> Block:
        values = np.repeat(self.row_factors[block.rows].astype(self.dtype), np.diff(block.indptr))
        values *= block.data
        if self.column_factors is not None:
            values *= self.column_factors.astype(self.dtype).take(block.indices)
        return block.with_values(_log1p(values))


@np.errstate(all="ignore")  # Values that are no counts are reported with the first sums.
def _log1p(values: Array) -> Array:
    """Take log(1 + x), and add what rounding 1 + x lost. NumPy's own `log1p` has no SIMD code below AVX-512."""
    shifted = values + 1
    values -= shifted - 1
    values /= shifted
    values += np.log(shifted, out=shifted)
    return values
