"""The first pass over a source: float64 sums, a check of the values and, if wanted, the Gram matrix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from scpca_ext import _parallel
from scpca_ext._types import Array, Precision

from .canonical import Block
from .design import Design
from .gram import Gram
from .source import Source, Totals


class NonFiniteError(ValueError):
    """A sum was NaN or infinite. :func:`explaining_nonfinite` finds out why."""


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

    def measure(raw: Block) -> tuple[list[Any], Array]:
        block = source.prepare(raw)
        sums = block.sums(design[block.rows])
        if not np.isfinite(sums[-1]).all():
            raise NonFiniteError
        return gram.tiles(block) if gram else [], sums

    def add(batch: Sequence[Block], totals: Totals) -> None:
        tiles, terms = zip(*_parallel.run(measure, batch), strict=True)
        for term in terms:
            totals[0] += term
        if gram:
            gram.add([*chain(*tiles)], totals[1:])

    def zeros() -> Totals:
        return [np.zeros((design.n_terms + 1, source.shape[1])), *(gram.zeros() if gram else [])]

    sums, *strips = source.fold(add, zeros)
    return Sums(sums[:-1], sums[-1], (gram, strips) if gram else None)


def require_finite(block: Block) -> Block:
    """Check a block, as a step for passes that take no sums."""
    if not np.isfinite(block.stored()).all():
        raise NonFiniteError
    return block


@contextmanager
def explaining_nonfinite(source: Source) -> Iterator[None]:
    """Turn a `NonFiniteError` into an error that says how many values are at fault, and where."""
    try:
        yield
    except NonFiniteError:
        raise _explanation(source) from None


def _explanation(source: Source) -> ValueError:
    def locate(block: Any) -> tuple[int, tuple[int, int] | None]:
        rows, columns = block.locate(np.flatnonzero(~np.isfinite(block.stored())))
        if not len(rows):
            return 0, None
        return len(rows), (block.rows.start + int(rows[0]), int(columns[rows == rows[0]].min()))

    count, first = 0, None
    for found, place in source.results(locate):
        count, first = count + found, first or place
        if first and not source.in_memory:
            break
    if first is None:
        return ValueError(
            "The values are so large that their squares overflow. Rescale or log-transform them."
        )
    sample, feature = (
        first if source.names is None else (source.names[0][first[0]], source.names[1][first[1]])
    )
    return ValueError(
        f"The matrix has {'' if source.in_memory else 'at least '}{count:,} NaN or infinite "
        f"value{'s' * (count != 1)}, the first in sample {sample!r}, feature {feature!r}. "
        "Remove or fill them, or leave those features out with `mask_var`."
    )
