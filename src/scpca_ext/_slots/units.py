"""The independent units of a study, such as donors: named by `sample_key`, or found by their column's name."""

import re

import numpy as np
from anndata import AnnData

from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._methods.stats.permutation import value_per_sample
from scpca_ext._util import log
from scpca_ext._util.types import DEFAULT, SampleKey

from .annotations import factor

_UNIT_NAME = re.compile(r"(donor|patient|subject|mouse|individual|sample)s?([ ._-]?id)?", re.IGNORECASE)


def independent_units(adata: AnnData, sample_key: SampleKey, variable: Covariate) -> Covariate | None:
    """Return the units for a test of `variable`, or `None` for independent rows. A guess is announced."""
    if sample_key is not DEFAULT:
        return None if sample_key is None else factor(adata, sample_key)
    if units := units_holding(variable, candidate_units(adata)):
        announce(units.name, [variable.name])
    return units


def candidate_units(adata: AnnData) -> list[Covariate]:
    """Read the columns that are named like units, coarsest first."""
    names = [name for name in adata.obs.columns if _UNIT_NAME.fullmatch(str(name))]
    return sorted((factor(adata, name) for name in names), key=lambda units: units.n_levels)


def units_holding(variable: Covariate, candidates: list[Covariate]) -> Covariate | None:
    """Take the first candidate that has repeated rows, with the variable constant in each of its units."""
    for units in candidates:
        both = variable.known & units.known
        own, tested = units.take(both), variable.take(both)
        is_alias = _UNIT_NAME.fullmatch(variable.name) and tested.n_levels == own.n_levels
        if 1 < own.n_levels < both.sum() and not is_alias and value_per_sample(tested, own) is not None:
            return _with_unassigned(units, variable)
    return None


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
