"""The first pass over a source: float64 sums, a check of the values and, if wanted, the Gram matrix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.design import Design
from scpca_ext._matrix.source import Source, Totals
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

from .gram import Gram


class NonFiniteError(ValueError):
    """A block has values that are not finite, or too large. Its arguments are those of `_faults`."""


@dataclass(frozen=True)
class Sums:
    """What one pass learns about X and a design D."""

    cross: Array
    """DᵀX."""
    squares: Array
    """The diagonal of XᵀX."""
    gram: tuple[Gram, Totals] | None


def take_sums(source: Source, design: Design, gram_type: Precision | None = None) -> Sums:
    """Make the pass. The Gram matrix rides along, which saves a read of data on disk."""
    gram = Gram(source, gram_type) if gram_type else None
    prepare, n_columns = source.prepare, source.shape[1]

    def measure(raw: Block) -> tuple[list[Any], Array]:
        block = prepare(raw)
        sums = block.sums(design[block.rows])
        if not np.isfinite(sums[-1]).all():
            raise NonFiniteError(*_faults(block))
        return gram.tiles(block) if gram else [], sums

    def add(batch: Sequence[Block], totals: Totals) -> None:
        tiles, terms = zip(*parallel.run(measure, batch), strict=True)
        for term in terms:
            totals[0] += term
        if gram:
            gram.add([*chain(*tiles)], totals[1:])

    def zeros() -> Totals:
        return [np.zeros((design.n_terms + 1, n_columns)), *(gram.zeros() if gram else [])]

    sums, *strips = source.fold(add, zeros)
    return Sums(sums[:-1], sums[-1], (gram, strips) if gram else None)


def require_finite(block: Block) -> Block:
    """Check a block, as a step for passes that take no sums."""
    if not np.isfinite(block.stored()).all():
        raise NonFiniteError(*_faults(block))
    return block


@contextmanager
def explaining_nonfinite(source: Source) -> Iterator[None]:
    """Turn a `NonFiniteError` into an error that says how many values are at fault, and where."""
    try:
        yield
    except NonFiniteError as error:
        raise _explanation(source, error.args) from None


def _faults(block: Block) -> tuple[int, int, int, bool]:
    """Count a block's infinite values, or else its NaN; give the first's row and column, and which they are."""
    stored = block.stored()
    is_infinite = bool(np.isinf(stored).any())
    rows, columns = block.locate(np.flatnonzero(np.isinf(stored) if is_infinite else np.isnan(stored)))
    if not len(rows):
        return 0, 0, 0, False
    return len(rows), block.rows.start + int(rows[0]), int(columns[rows == rows[0]].min()), is_infinite


def _explanation(source: Source, in_block: tuple[int, ...]) -> ValueError:
    # Counting them all would take another read of a file.
    faults = [found for found in (source.results(_faults) if source.in_memory else [in_block]) if found[0]]
    if not faults:
        return ValueError(
            "The values are so large that their squares overflow. Rescale or log-transform them."
        )
    faults = [found for found in faults if found[3]] or faults  # No filling of NaN would mend those.
    count = sum(found[0] for found in faults)
    _, row, column, is_infinite = faults[0]
    advice = (
        "The log of zero is infinite. Take log1p of counts; where zero means not measured, set the zeros to NaN "
        "before taking the log."
        if is_infinite
        else "Remove or fill them, or leave those features out with `mask_var`. `pca_svd` can fill NaN itself, "
        "with missing='low' for values below a detection limit, as in proteomics, or else missing='impute'."
    )
    return ValueError(
        f"The matrix has {'' if source.in_memory else 'at least '}{count:,} "
        f"{'infinite' if is_infinite else 'NaN or infinite'} value{'s' * (count != 1)}, "
        f"{'the first' if source.in_memory else 'one'} in sample {source.row_name(row)!r}, "
        f"feature {str(source.names[1][column] if source.names else column)!r}. {advice}"
    )
