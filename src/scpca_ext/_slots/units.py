"""The independent units of a study, such as donors: named by `sample_key`, or found by one rule."""

import re

import numpy as np
from anndata import AnnData

from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._methods.stats.permutation import value_per_sample
from scpca_ext._util import log
from scpca_ext._util.types import DEFAULT, Array, SampleKey

from .annotations import factor, has_few_labels

_SUFFIX = r"s?([ ._-]?(id|name|no|nr|number|code|uuid))?"
_UNIT_NAME = re.compile(
    rf"(donor|patient|subject|mouse|animal|individual|(bio)?sample){_SUFFIX}|orig[._]ident", re.I
)
_RUN_NAME = re.compile(rf"(batch|library|lane|run|pool|channel|replicate|rep|file){_SUFFIX}", re.I)
_KIND_NAME = re.compile(
    "type|cluster|leiden|louvain|snn|class|state|annot|label|lineage|phase|predict|outlier", re.I
)
_MANY_ROWS = 20  # In the median level. Cells come in such numbers, and repeated measurements do not.
_SEVERAL = 4  # Units in each group. Fewer allow no p under 0.05.
_MOST_BULK = 1500  # Rows. Larger studies are of cells.
_SEEN_ROWS = 2000


def independent_units(
    adata: AnnData, sample_key: SampleKey, variable: Covariate | None, rows: Array | slice = slice(None)
) -> Covariate | None:
    """Return the units among some rows for a test of `variable`, or `None` for independent rows. A guess is said."""
    if sample_key is not DEFAULT:
        return None if sample_key is None else factor(adata, sample_key).take(rows)
    candidates = candidate_units(adata, rows)
    if variable is None:
        units = named_units(candidates)
        if units:
            log.notice(
                f"Rows from the same {units.name!r} are not independent, so they are kept together. To treat every "
                "row as independent, pass sample_key=None."
            )
    elif units := units_holding(variable, candidates):
        announce(units.name, [variable.name])
    return units


def is_unit_name(name: str) -> bool:
    """Tell whether a column is named like donors or samples."""
    return bool(_UNIT_NAME.fullmatch(name))


def named_units(candidates: list[Covariate]) -> Covariate | None:
    """Find units where there is no variable to nest in, so that only a name tells donors from cell types."""
    named = (own for own in candidates if is_unit_name(own.name) or _RUN_NAME.fullmatch(own.name))
    return next(
        (own for own in named if own.known.all() and _SEVERAL <= own.n_levels < len(own.values)), None
    )


def candidate_units(adata: AnnData, rows: Array | slice = slice(None)) -> list[Covariate]:
    """Read the columns that are named like units, and then others with many rows in each level; coarsest first."""
    named, others = [], []
    for name in filter(lambda name: isinstance(name, str), adata.obs.columns):
        if is_unit_name(name):
            named.append(factor(adata, name).take(rows))
        elif not _KIND_NAME.search(name) and has_few_labels(adata, name):
            own = factor(adata, name).take(rows)
            others += [own] * bool(
                own.n_levels > 1 and np.median(np.bincount(own.values[own.known])) >= _MANY_ROWS
            )
    return [own for part in (named, others) for own in sorted(part, key=lambda own: own.n_levels)]


def units_holding(variable: Covariate, candidates: list[Covariate]) -> Covariate | None:
    """Take the first candidate that has repeated rows, with the variable constant in each of its units."""
    for units in candidates:
        both = variable.known & units.known
        seen = np.flatnonzero(both)[:: 1 + len(both) // _SEEN_ROWS]
        if not len(seen) or value_per_sample(variable.take(seen), units.take(seen)) is None:
            continue
        own, tested = units.take(both), variable.take(both)
        if (
            1 < own.n_levels < both.sum()
            and (values := value_per_sample(tested, own))
            and _are_units(own, values)
        ):
            return _with_unassigned(units, variable)
    return None


def _are_units(column: Covariate, variable: Covariate) -> bool:
    """Tell units from subtypes, which nest in a variable too. That has one value for each level of the column."""
    if is_unit_name(column.name):
        return not (is_unit_name(variable.name) and variable.n_levels == column.n_levels)
    in_each = np.bincount(variable.values).min() if variable.levels else column.n_levels // 2
    if in_each < 2 or column.name == variable.name:
        return False
    if _RUN_NAME.fullmatch(column.name):
        return True
    # Whatever nests in a type is a subtype. Nor may a few subtypes cost a bulk study its test.
    return not _KIND_NAME.search(variable.name) and bool(
        in_each >= _SEVERAL or len(column.values) > _MOST_BULK
    )


def announce(sample_key: str, variables: list[str]) -> None:
    """Say that a column was taken as the units."""
    log.notice(
        f"Rows from the same {sample_key!r} are not independent, and they share their {log.listing(variables)}. "
        f"So the test compares one {sample_key!r} with another, and not single rows. To treat every row as "
        "independent, pass sample_key=None."
    )


def _with_unassigned(units: Covariate, variable: Covariate) -> Covariate:
    """Pool the rows that have no unit by their value of the variable, which never overstates the evidence."""
    if units.known.all():
        return units
    values, pools = np.unique(variable.values[~units.known], return_inverse=True)
    codes = units.values.copy()
    codes[~units.known] = units.n_levels + pools
    added = [f"unassigned {i + 1}" for i in range(len(values))]
    return Covariate(units.name, codes, (*(units.levels or ()), *added))
