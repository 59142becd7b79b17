"""Batch correction: the linear model of limma's `removeBatchEffect` (Ritchie et al. 2015), and ComBat on top."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scpca_ext._matrix import Design, Recipe, Source, dense_pieces, map_dense, standardize
from scpca_ext._methods.stats.covariates import Covariate, fit_design, group_sums
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from . import combat
from .confounding import classify

_INVOLVED = 1e-6


@dataclass(frozen=True)
class _LinearModel:
    """X ≈ design @ coefficients. The design has an intercept, batches after the first, and what is kept."""

    batch: Covariate
    design: Design
    coefficients: Array
    has_residual: Array

    def effects(self, weights: Array | None = None) -> Array:
        """Return each batch's effect on each feature, relative to the mean over the batches."""
        effects = self.coefficients[: self.batch.n_levels].copy()
        effects[0] = 0
        return effects - np.average(effects, axis=0, weights=weights)

    def residuals(self, values: Array, rows: slice) -> Array:
        return values - self.design.times(rows, self.coefficients)


def correct_batch(
    source: Source, columns: Array, batch: Covariate, keep: Sequence[Covariate], method: str
) -> Array:
    """Return the dense matrix with these columns corrected and the others as they are."""
    if batch.complete().n_levels < 2:
        raise ValueError(
            f"obs[{batch.name!r}] has one level, so there is nothing to correct. Check `batch_key`."
        )
    model = _fit(source, columns, batch, keep)
    if method == "combat":
        return _apply_combat(source, model)
    effects = model.effects().astype(source.precision)
    return map_dense(source, lambda values, rows: values - effects[batch.values[rows]], source.precision)


def _fit(source: Source, columns: Array, batch: Covariate, keep: Sequence[Covariate]) -> _LinearModel:
    """Fit batch and the kept covariates together, so that batch takes none of their effects."""
    _, design = fit_design([batch, *keep])
    _require_separable(design, batch, keep)
    chosen = source if len(columns) == source.shape[1] else source.select_columns(columns)
    _, scaling = standardize(chosen, Recipe(design=design), np.float64)
    coefficients = np.zeros((design.n_terms, source.shape[1]))
    has_residual = np.zeros(source.shape[1], bool)
    coefficients[:, columns] = scaling.coefficients
    has_residual[columns] = scaling.varies
    return _LinearModel(batch, design, coefficients, has_residual)


def _apply_combat(source: Source, model: _LinearModel) -> Array:
    combat.require_replicates(model.batch)
    codes = model.batch.values
    sizes = np.bincount(codes)
    # A feature with no residual would distort the priors. It keeps the linear correction, which is exact.
    varying = model.has_residual
    effects = model.effects(sizes)[:, varying]
    shifts, spreads = combat.shrunk_effects(effects, _residual_squares(source, model)[:, varying], sizes)

    # x − effect − r + (r + effect − shift) / spread, for the residual r.
    removed = model.effects()
    removed[:, varying] = effects - (effects - shifts) / spreads
    stretch = np.zeros_like(removed)
    stretch[:, varying] = 1 / spreads - 1
    unstretched = np.flatnonzero(~varying)

    def corrected(values: Array, rows: slice) -> Array:
        change = model.residuals(values, rows)
        change[:, unstretched] = 0  # Outside the mask, a value may be infinite.
        change *= stretch[codes[rows]]
        change -= removed[codes[rows]]
        return values + change

    return map_dense(source, corrected, source.precision)


def _residual_squares(source: Source, model: _LinearModel) -> Array:
    codes, n_batches = model.batch.values, model.batch.n_levels

    def by_batch(block: Any) -> Array:
        squares = np.zeros((n_batches, source.shape[1]))
        for values, rows in dense_pieces(block):
            squares += group_sums(model.residuals(values, rows) ** 2, codes[rows], n_batches)
        return squares

    return source.total(by_batch, (n_batches, source.shape[1]))


def _require_separable(design: Design, batch: Covariate, keep: Sequence[Covariate]) -> None:
    if np.abs(design.unestimable()[:, 1 : batch.n_levels]).max(initial=0) < _INVOLVED:
        return
    layouts = (classify(batch, kept) for kept in keep if kept.values.min() < kept.values.max())
    remark = next((layout.remark for layout in layouts if layout.remark), "")
    reason = remark and f" {remark[0].upper()}{remark[1:]}."
    raise ValueError(
        f"The design is confounded: the effect of {batch.name!r} cannot be told apart from that of "
        f"{listing(kept.name for kept in keep)}.{reason} No correction can separate them. Compare groups only "
        "within a batch, or add samples that place the same group in several batches."
    )
