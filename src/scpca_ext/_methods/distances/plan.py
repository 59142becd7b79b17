"""What PERMANOVA permutes, and within what. It needs only the annotations, so it can refuse a design at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._methods.stats.covariates import Covariate, group_sums
from scpca_ext._methods.stats.permutation import (
    Arrangements,
    arrange,
    exchangeable_units,
    log_arrangements,
    value_per_sample,
)
from scpca_ext._methods.stats.projection import Projection, coded
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

# Permuting within a covariate's levels is exact, but with fewer arrangements than this no p below 0.01 is left.
_LEAST_ARRANGEMENTS = 200
# A covariate with more of its variance than this between units costs them a degree of freedom. One with
# less is estimated well enough from the rows within them.
_BETWEEN_UNITS = 0.2
# A number is permuted across a factor's levels, as in vegan, since within them it loses power where it varies
# in only a few. A factor with more levels than this would be slow as columns.
_MOST_COLUMNS = 100
_DIGITS = 9  # Residuals that agree this far are the same value, which shortens a list of all arrangements.


class ConfoundedError(ValueError):
    """The covariates leave nothing to test the variable with."""


@dataclass(frozen=True)
class Plan:
    """The model of the rows, which gives F and R², and that of the independent units, which gives p."""

    variable: Covariate
    covariates: Projection
    contrasts: Array | None
    """The variable's orthonormal directions beyond the covariates; `None` for a factor that stands alone."""
    unit_of_row: Array
    units: Covariate
    nuisance: Projection
    """Removes from the units the blocks within which they are permuted, and their other covariates."""
    codes: Array
    """What is permuted: each unit's level, or else its row of `residuals`."""
    residuals: Array | None
    """The distinct values of the variable's residuals from `nuisance`."""
    arrangements: Arrangements

    @property
    def degrees_of_freedom(self) -> int:
        """Of the variable, beyond the covariates."""
        return self.variable.n_levels - 1 if self.contrasts is None else int(self.contrasts.shape[1])

    @property
    def pools_rows(self) -> bool:
        """Whether some units have several rows."""
        return len(self.codes) < len(self.unit_of_row)


def plan_test(
    variable: Covariate,
    covariates: Sequence[Covariate],
    strata: Covariate | None,
    samples: Covariate | None,
    n_permutations: int,
    random: np.random.Generator,
) -> Plan:
    """Plan the test of a complete variable after the covariates, permuting rows or whole samples within strata."""
    covariates = sorted((covariate.complete() for covariate in covariates), key=lambda c: -c.n_levels)
    of_rows, contrasts = _model_of_rows(variable, covariates)
    unit_of_row, units, blocks = _units(variable, strata, samples)
    if not log_arrangements(units.values, blocks) > np.log(1.5):
        raise ValueError(
            f"obs[{units.name!r}] is constant within each stratum, so permuting within them changes nothing. "
            "Pass that column as `sample_key` in place of `strata`."
        )
    nuisance = _model_of_units(covariates, unit_of_row, units, blocks)
    codes, residuals = units.values, None
    if units.levels is None or nuisance.basis.size:
        # Dekker, Krackhardt and Snijders (2007): permute what the covariates leave of the variable.
        directions = _beyond(nuisance, units, covariates)
        keys = np.column_stack([units.values, directions.round(_DIGITS)])
        _, first, codes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        codes, residuals = codes.ravel(), directions[first]
    arrangements = arrange(units, nuisance.blocks, n_permutations, random, codes)
    return Plan(variable, of_rows, contrasts, unit_of_row, units, nuisance, codes, residuals, arrangements)


def _model_of_rows(variable: Covariate, covariates: list[Covariate]) -> tuple[Projection, Array | None]:
    if covariates and covariates[0].levels:
        projection = Projection.of(covariates[0].values, list(map(coded, covariates[1:])))
    else:
        projection = Projection.of(np.zeros(len(variable.values), int), list(map(coded, covariates)))
    stands_alone = variable.levels and not covariates
    return projection, None if stands_alone else _beyond(projection, variable, covariates)


def _beyond(projection: Projection, variable: Covariate, covariates: list[Covariate]) -> Array:
    """Give the variable's directions beyond the covariates, which must leave some, and a residual."""
    directions = projection.directions(coded(variable))
    names = listing(covariate.name for covariate in covariates)
    if not directions.size:
        raise ConfoundedError(
            f"{variable.name!r} is confounded with {names}, so their effects cannot be told apart. "
            "Test it on samples in which it varies independently."
        )
    if covariates and projection.rank + directions.shape[1] >= len(directions):
        raise ConfoundedError(
            f"{variable.name!r} and {names} need as many coefficients as there are independent samples "
            f"({len(directions):,}). Use fewer covariates, or more samples."
        )
    return directions


def _units(
    variable: Covariate, strata: Covariate | None, samples: Covariate | None
) -> tuple[Array, Covariate, Array]:
    """Return each row's exchangeable unit, the units' values, and the blocks within which they move."""
    n_rows = len(variable.values)
    unit_of_row, units, blocks = np.arange(n_rows), variable, np.zeros(n_rows, int)
    if samples is not None:
        if variable.levels is None and value_per_sample(variable, samples.complete()) is None:
            raise ValueError(
                f"obs[{variable.name!r}] varies within {samples.name!r}, so whole samples cannot be permuted. "
                f"Pass strata={samples.name!r} to permute within them."
            )
        pooled = exchangeable_units(variable, samples.complete())
        if len(pooled[2]) < n_rows:
            unit_of_row, units, blocks = pooled
        else:  # Every row is a unit, and they keep their order.
            blocks = pooled[2][pooled[0]]
    if strata is None:
        return unit_of_row, units, _crossed(blocks, 0)
    if (stratum := _per_unit(strata.complete(), unit_of_row)) is None:
        raise ValueError(
            f"Some samples span several levels of {strata.name!r}. Choose strata that hold whole samples, "
            f"or pass covariates={strata.name!r} in their place."
        )
    return unit_of_row, units, _crossed(blocks, stratum.values)


def _model_of_units(
    covariates: list[Covariate], unit_of_row: Array, units: Covariate, blocks: Array
) -> Projection:
    """Make blocks of the factors, where enough arrangements remain, and columns of the other covariates."""
    columns, within_units = [], []
    for covariate in covariates:
        if (of_units := _per_unit(covariate, unit_of_row)) is None:
            within_units.append(coded(covariate))
        elif _makes_blocks(of_units, units, blocks):
            blocks = _crossed(blocks, of_units.values)
        else:
            columns.append(coded(of_units))
    if within_units:
        roots = np.sqrt(np.bincount(unit_of_row))[:, None]
        basis = Projection.of(np.zeros_like(unit_of_row), within_units).basis
        directions, cosines, _ = np.linalg.svd(group_sums(basis, unit_of_row) / roots, full_matrices=False)
        columns.append(directions[:, cosines**2 > _BETWEEN_UNITS] / roots)
    return Projection.of(blocks, columns)


def _makes_blocks(covariate: Covariate, units: Covariate, blocks: Array) -> bool:
    if covariate.n_levels <= (0 if units.levels else _MOST_COLUMNS):
        return False
    # Crossing two factors also removes their interaction, so it must leave most of the design to test on.
    finer = _crossed(blocks, covariate.values)
    half = log_arrangements(units.values, blocks) / 2 if blocks.any() else 0
    return bool(log_arrangements(units.values, finer) >= max(np.log(_LEAST_ARRANGEMENTS), half))


def _per_unit(covariate: Covariate, unit_of_row: Array) -> Covariate | None:
    return value_per_sample(covariate, Covariate("unit", unit_of_row, ("",) * (unit_of_row.max() + 1)))


def _crossed(first: Array, second: Array | int) -> Array:
    return np.unique(first * (np.max(second) + 1) + second, return_inverse=True)[1]
