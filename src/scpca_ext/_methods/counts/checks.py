"""Whether values are counts. Fractions alone prove nothing: salmon and ambient correction give them too.

What needs counts refuses only where `why_not_counts` finds a fault. What needs other values objects only where
`looks_like_counts` is sure. Between the two, the user is believed.
"""

from typing import NoReturn

import numpy as np
from scipy import sparse

from scpca_ext._matrix import Source, sparse_head
from scpca_ext._util.types import Array

SAMPLE_ROWS = 128  # Enough for the spread of totals and variances, and read in under a millisecond.
LARGEST_LOG = 25  # No logarithm of a count is larger, in any usual base.
_LEAST_LARGEST_COUNT = 10  # Genotypes and presence calls are small integers too, and need no logarithm.
_SAME_TOTAL = 1e-3  # Relative spread. It allows for rounded text; no experiment gives totals so alike.
# Values that are whole multiples of their least, this closely and this many of them, are not so by chance.
_WHOLE, _LEAST_MULTIPLES = 2e-3, 4
_UNEQUAL_UNITS = 2.0  # Removing a share of ambient counts changes a cell's unit by less.
# Counts have a variance of at least their mean. Logarithms of abundant genes have about a tenth of it.
_LEAST_DISPERSION, _ABUNDANT_MEAN, _LEAST_ABUNDANT, _LEAST_ROWS = 0.4, 1.5, 5, 4


def require_counts(source: Source) -> None:
    """Refuse a matrix whose first rows show that it has been normalised or scaled."""
    if (fault := why_not_counts(sparse_head(source, SAMPLE_ROWS))) is not None:
        _refuse(fault)


def require_count_row(values: Array) -> None:
    """Refuse what one row's values show. A pass calls this for rows all through the matrix."""
    if (fault := _row_fault(values.astype(np.float64))) is not None:
        _refuse(fault)


def looks_like_counts(source: Source, columns: Array | None = None) -> bool:
    """Tell from the first rows whether nobody has normalised a matrix, or some of its columns.

    Counts with fractions are told by being mostly zeros, and too large for logarithms.
    """
    sample = sparse_head(source, SAMPLE_ROWS)
    sample = sample if columns is None else sample[:, columns]
    if are_raw_counts(sample.data):
        return True
    is_sparse = 2 * sample.count_nonzero() < sample.shape[0] * sample.shape[1]
    return bool(is_sparse and sample.data.max(initial=0) > LARGEST_LOG and why_not_counts(sample) is None)


def require_any_counts(totals: Array) -> None:
    """Refuse cells that are all empty."""
    if not totals.any():
        raise ValueError("The matrix has no counts: every value is zero. Check `layer` and `mask_obs`.")


def why_not_counts(sample: sparse.csr_array) -> str | None:
    """Say what shows that these rows are not counts, if anything does."""
    values = sample.data
    if not np.isfinite(values).all() or ((values >= 0) & (values == np.floor(values))).all():
        return None  # The pass names the values that are not finite.
    rows = [row for row in np.split(values, sample.indptr[1:-1]) if row.any()]
    if fault := next(filter(None, map(_row_fault, rows)), None):
        return fault
    if common_total(np.array([row.sum() for row in rows])):
        return (
            "every sample has the same total, as after `sc.pp.normalize_total` or in CPM, TPM or proportions"
        )
    if values.max() < LARGEST_LOG and common_total(np.array([np.expm1(row).sum() for row in rows])):
        return "they are logarithms of normalised values, as after `sc.pp.log1p`"
    units = np.array([unit for unit in map(_unit, rows) if unit])
    if len(units) > len(rows) / 2 and units.max() > _UNEQUAL_UNITS * units.min():
        return "each sample's values are multiples of its own unit, as after `sc.pp.normalize_total`"
    means = sample.mean(axis=0)
    abundant = np.flatnonzero(means > _ABUNDANT_MEAN)
    if len(rows) >= _LEAST_ROWS and len(abundant) >= _LEAST_ABUNDANT:
        dispersions = sample[:, abundant].toarray().var(axis=0, ddof=1) / means[abundant]
        if np.median(dispersions) < _LEAST_DISPERSION:
            return "abundant genes vary less than counts can, as on a logarithmic scale"
    return None


def are_raw_counts(values: Array) -> bool:
    """Tell whether stored values are plainly raw counts: whole, not negative, and some of them large."""
    if not values.size or not values.min() >= 0 or values.max() < _LEAST_LARGEST_COUNT:
        return False
    return bool((values == np.floor(values)).all())


def are_logarithms_of_counts(values: Array) -> bool:
    """Tell whether one row's values are log1p of whole multiples of one number."""
    return bool(values.max(initial=0) < LARGEST_LOG and _unit(np.expm1(values, dtype=np.float64)))


def common_total(totals: Array, spread: float = _SAME_TOTAL) -> float | None:
    """Return the total that nearly all of at least three samples have, if there is one."""
    if len(totals) < 3:
        return None
    ranked, outer = np.sort(totals), len(totals) // 10
    low, middle, high = ranked[[outer, len(totals) // 2, -1 - outer]]
    return float(middle) if high - low < spread * middle else None


def _row_fault(values: Array) -> str | None:
    if values.min(initial=0) < 0:
        return "some are negative, as after `sc.pp.scale` or a batch correction"
    if (values == np.floor(values)).all():
        return None
    if are_logarithms_of_counts(values) or are_logarithms_of_counts(values * np.log(2)):
        return "they are logarithms of counts, as after `sc.pp.log1p`"
    return None


def _unit(values: Array) -> float | None:
    """Return the number of which all values are whole multiples, if that is their least."""
    distinct = np.unique(values[values > 0])
    if len(distinct) < _LEAST_MULTIPLES:
        return None
    multiples = distinct / distinct[0]
    rounded = np.rint(multiples)
    is_whole = np.abs(multiples - rounded).max() < _WHOLE and len(np.unique(rounded)) >= _LEAST_MULTIPLES
    return float(distinct[0]) if is_whole else None


def _refuse(fault: str) -> NoReturn:
    raise ValueError(
        f"Raw counts are needed, and these values are not counts: {fault}. Pass the counts with `layer=` or "
        "`use_raw=True`. To fit values that are already normalised, leave out `normalize`."
    )
