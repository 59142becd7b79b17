"""Batch correction by the linear model of limma's `removeBatchEffect` (Ritchie et al. 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scpca_ext._log import listing
from scpca_ext._matrix import Design, Recipe, Source, standardize
from scpca_ext._types import Array

from .confounding import classify
from .covariates import Covariate, fit_design, unestimable

_INVOLVED = 1e-6


@dataclass(frozen=True)
class BatchModel:
    """Each batch's effect on each feature, summing to zero over the batches."""

    effects: Array
    has_residual: Array
    """False for features that batch and the kept covariates explain exactly."""
    kept: Array
    """The design columns of the kept covariates."""


def fit_batch_model(source: Source, batch: Covariate, keep: Sequence[Covariate]) -> BatchModel:
    """Fit batch and the kept covariates together, so that batch takes none of their effects."""
    if batch.complete().n_levels < 2:
        raise ValueError(
            f"obs[{batch.name!r}] has one level, so there is nothing to correct. Check `batch_key`."
        )
    _, design = fit_design([batch, *keep])
    _require_separable(design, batch, keep)
    _, scaling = standardize(source, Recipe(design=design), np.float64)
    effects = np.vstack([np.zeros(source.shape[1]), scaling.coefficients[1 : batch.n_levels]])
    return BatchModel(
        effects - effects.mean(axis=0), scaling.varies, design[:][:, batch.n_levels :].toarray()
    )


def subtract_effects(source: Source, batch: Covariate, effects: Array) -> Array:
    """Return the dense matrix less each sample's batch effect."""

    def corrected(block: Any) -> Array:
        return block.to_dense() - effects[batch.values[block.rows]]

    effects = effects.astype(source.precision)
    return source.stack(corrected, source.shape[1:], source.precision)


def _require_separable(design: Design, batch: Covariate, keep: Sequence[Covariate]) -> None:
    if np.abs(unestimable(design)[:, 1 : batch.n_levels]).max(initial=0) < _INVOLVED:
        return
    layouts = (classify(batch, kept) for kept in keep if kept.values.min() < kept.values.max())
    remark = next(
        (f" {layout.remark[0].upper()}{layout.remark[1:]}." for layout in layouts if layout.remark), ""
    )
    raise ValueError(
        f"The design is confounded: the effect of {batch.name!r} cannot be told apart from that of "
        f"{listing(kept.name for kept in keep)}.{remark} No correction can separate them. Compare groups only "
        "within a batch, or add samples that place the same group in several batches."
    )
