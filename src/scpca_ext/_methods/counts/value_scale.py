"""The scale that a prepared matrix is on, so that a query on another one can be refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from scpca_ext._matrix import Source, spread_rows
from scpca_ext._util.types import Array

from .checks import (
    CENTRED,
    COUNTS,
    LARGEST_LOG,
    LOGARITHMS,
    NORMALISED,
    OTHER,
    are_logarithms_of_counts,
    are_whole,
    common_total,
    looks_like_counts,
)

Rows: TypeAlias = Callable[[int], Sequence[Array]]
"""Reads the stored values of at most so many rows."""

_FIRST_ROWS, _TOTAL_ROWS = 3, 16  # The fewest that show a common total, and enough to steady a median.
_FIRST_VALUES = 1000  # So many of a row show whether they are multiples, and sorting more takes time.
_ALIKE_TOTALS = 0.05  # Relative spread. It allows for rare genes that were removed after normalising.
_SAME_TOTAL = 1.5  # Two similar data sets that were each normalised to their own median differ by less.
# Over variable genes alone, totals differ between cell types too: single types of pbmc_facs, mixology and
# kang_full had from 0.5 to 3.4 times that of their whole set.
_SAME_PART = 4.0


@dataclass(frozen=True)
class ValueScale:
    """What a few rows show of the values. Totals are those before the logarithm, and 0 where unknown."""

    kind: str
    total: float = 0.0
    """The total that every cell was normalised to."""
    part: float = 0.0
    """The median total over the features of the fit."""

    @classmethod
    def of(cls, source: Source, whole: Rows | None, *, is_query: bool = False) -> "ValueScale":
        """Judge from a few rows of the features of the fit and, where those are not all, of the `whole`."""
        used = partial(spread_rows, source)
        first, whole = used(_FIRST_ROWS), whole or used
        values = np.concatenate(first)
        if not np.isfinite(values).all():
            return cls(OTHER)
        if values.min(initial=0) < 0:
            return cls(CENTRED)
        # Logarithms are the usual case, and fewer rows show them.
        is_log = (
            values.max(initial=0) < LARGEST_LOG and not are_whole(values) and _are_logarithms(first, whole)
        )
        if not is_log and looks_like_counts(source):
            return cls(COUNTS)
        if not (is_log or is_query):
            return cls(OTHER)
        parts = _totals(used(_TOTAL_ROWS))
        totals = parts if whole is used else _totals(whole(_TOTAL_ROWS))
        total = common_total(totals, _ALIKE_TOTALS) if len(totals) > _TOTAL_ROWS / 2 else common_total(totals)
        part = float(np.median(parts)) if len(parts) else 0.0
        return cls(LOGARITHMS, total or 0.0, part) if is_log else cls(OTHER, 0.0, part)

    def mismatch(self, query: "ValueScale") -> str | None:
        """Say how a query's scale differs from this one, if it clearly does."""
        if OTHER not in (self.kind, query.kind) and self.kind != query.kind:
            return f"the reference held {self.kind}, and the query holds {query.kind}"
        if self.total and query.total:
            if unlike_totals([self.total, query.total]):
                return (
                    f"the reference was normalised to {self.total:,.0f} counts a cell, and the query to "
                    f"{query.total:,.0f}"
                )
            return None
        ratio = query.part / self.part if self.kind == LOGARITHMS and self.part and query.part else 1
        if not 1 / _SAME_PART < ratio < _SAME_PART:
            return f"before the logarithm, the query's values are {ratio:.2g} times the reference's"
        return None


def unlike_totals(totals: Sequence[float]) -> bool:
    """Tell whether matrices that were normalised to these totals are on different scales."""
    return max(totals) >= _SAME_TOTAL * min(totals)


def normalised_total(sample: sparse.csr_array, kind: str) -> float | None:
    """Return the total that rows of this kind were normalised to, if they show one."""
    if kind not in {LOGARITHMS, NORMALISED}:
        return None
    rows = np.split(sample.data, sample.indptr[1:-1])
    return common_total(_totals(rows) if kind == LOGARITHMS else sample.sum(axis=1), _ALIKE_TOTALS)


def _are_logarithms(first: Sequence[Array], whole: Rows) -> bool:
    if any(are_logarithms_of_counts(row[row > 0][:_FIRST_VALUES]) for row in first[:2]):
        return True
    # A few variable genes may be too few to tell, and fractional counts have no unit.
    rows = whole(_FIRST_ROWS)
    has_unit = any(are_logarithms_of_counts(row[row > 0][:_FIRST_VALUES]) for row in rows[:1])
    return has_unit or common_total(_totals(rows)) is not None


def _totals(rows: Sequence[Array]) -> Array:
    """Undo log1p and sum, in each row that is not empty."""
    positive = (np.minimum(row[row > 0], LARGEST_LOG, dtype=np.float64) for row in rows)
    return np.array([np.exp(values).sum() - len(values) for values in positive if len(values)])
