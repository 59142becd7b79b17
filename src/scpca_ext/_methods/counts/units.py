"""The scale that a prepared matrix is on, so that a query on another one can be refused."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._util.types import Array

from .checks import LARGEST_LOG, are_logarithms_of_counts, are_raw_counts, common_total

N_ROWS = 16  # More would steady the median, and add to the time of the smallest fits.
COUNTS, LOGARITHMS, CENTRED, OTHER = "raw counts", "logarithms of counts", "centred values", "other values"
_ALIKE_TOTALS = 0.05  # Relative spread. It allows for rare genes that were removed after normalising.
_SAME_TOTAL = 1.5  # Two similar data sets that were each normalised to their own median differ by less.
# Over variable genes alone, totals differ between cell types too: single types of pbmc_facs, mixology and
# kang_full had from 0.5 to 3.4 times that of their whole set.
_SAME_PART = 4.0


@dataclass(frozen=True)
class Units:
    """What a few rows show of the values. Totals are those before the logarithm, and 0 where unknown."""

    kind: str
    total: float
    """The total that every cell was normalised to."""
    part: float
    """The median total over the features of the fit."""

    @classmethod
    def of(cls, used: Sequence[Array], whole: Sequence[Array]) -> "Units":
        """Judge from the stored values of some rows, for the features of the fit and for all."""
        values = np.concatenate(used)
        if not values.size or not np.isfinite(least := values.min()) or not np.isfinite(values.max()):
            return cls(OTHER, 0.0, 0.0)
        if least < 0:
            return cls(CENTRED, 0.0, 0.0)
        if are_raw_counts(values):
            return cls(COUNTS, 0.0, 0.0)
        parts = _totals(used)
        totals = parts if whole is used else _totals(whole)
        total = common_total(totals, _ALIKE_TOTALS)
        is_log = any(map(are_logarithms_of_counts, (whole or used)[:2]))
        is_log |= values.max() < LARGEST_LOG and common_total(totals) is not None
        part = float(np.sort(parts)[len(parts) // 2]) if len(parts) else 0.0
        return cls(LOGARITHMS if is_log else OTHER, total if is_log and total else 0.0, part)

    def mismatch(self, query: "Units") -> str | None:
        """Say how a query's scale differs from this one, if it clearly does."""
        if OTHER not in (self.kind, query.kind) and self.kind != query.kind:
            return f"the reference held {self.kind}, and the query holds {query.kind}"
        if self.total and query.total:
            if not 1 / _SAME_TOTAL < query.total / self.total < _SAME_TOTAL:
                return (
                    f"the reference was normalised to {self.total:,.0f} counts a cell, and the query to "
                    f"{query.total:,.0f}"
                )
            return None
        ratio = query.part / self.part if self.kind == LOGARITHMS and self.part and query.part else 1
        if not 1 / _SAME_PART < ratio < _SAME_PART:
            return f"before the logarithm, the query's values are {ratio:.2g} times the reference's"
        return None


def _totals(rows: Sequence[Array]) -> Array:
    """Undo log1p and sum, in each row that is not empty."""
    positive = (np.minimum(row[row > 0], LARGEST_LOG, dtype=np.float64) for row in rows)
    return np.array([np.exp(values).sum() - len(values) for values in positive if len(values)])
