"""The entry of `tl.pc_stability`."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import select_rows
from scpca_ext._methods.stability.agreement import Stability, stability
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots import origin
from scpca_ext._slots.derived import derived_origin, grouping
from scpca_ext._slots.embedding import described
from scpca_ext._slots.units import independent_units
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Array, SampleKey, Seed

from .fitted import filled_values, fitted_columns, fitted_settings, model_of, stored_pca

_LEAST_ROWS = 4  # Two for each half.
_FEW_UNITS = 6
_MOST_RESAMPLES = 2000


def stability_entry(
    adata: AnnData, n_pcs: int | None, key: str, sample_key: SampleKey, n_resamples: int, rng: Seed
) -> dict[str, Any]:
    """Refit halves of just what the stored PCA was fitted on."""
    if require_count("n_resamples", n_resamples, 4, _MOST_RESAMPLES) % 2:
        raise ValueError(f"n_resamples={n_resamples} must be even, because each split gives two halves.")
    pca = described(adata, stored_pca(adata, key) or key, quietly=True)
    components = pca.match.components[: pca.leading(n_pcs).shape[1]]
    settings, rows = fitted_settings(adata, pca), pca.fit.fitted_cells(adata)
    donors = independent_units(adata, sample_key, None, pca.rows)
    units, sample_key = _units(donors, len(pca.scores)), donors.name if donors else None
    columns = fitted_columns(adata, pca, settings.layer)
    source = filled_values(adata, pca, settings.layer, columns)
    loadings = model.loadings if (model := model_of(adata, pca)) else pca.require_loadings()[columns]
    source = source if rows is None else select_rows(source, rows)
    recipe, _ = settings.recipe(adata, rows)

    result = stability(source, recipe, components.max() + 1, units, n_resamples, np.random.default_rng(rng))

    record = derived_origin(pca, grouping(adata, pca, sample_key))
    return {
        "params": {"key": key, "sample_key": sample_key, "n_resamples": n_resamples},
        "table": _table(result, components),
        "loadings": loadings[:, : len(components)].copy(),
        "margins": result.margins[:, components].astype(np.float32),
        "origin": record | origin.of_matrix(adata, settings.layer, columns),
    }


def _units(units: Covariate | None, n_rows: int) -> Array:
    if n_rows < _LEAST_ROWS:
        raise ValueError(
            f"A PCA of {n_rows} samples cannot be split in halves. It takes at least {_LEAST_ROWS}."
        )
    if units is None:
        return np.arange(n_rows)
    if units.complete().n_levels < 2:
        raise ValueError(
            f"obs[{units.name!r}] has a single value, so it cannot be split. Pass sample_key=None to split the cells."
        )
    if units.n_levels < _FEW_UNITS:
        log.notice(
            f"obs[{units.name!r}] has only {units.n_levels} values, so half of them often lack a whole condition. "
            "A component that separates conditions will look less stable than it is."
        )
    return units.values


def _table(result: Stability, components: Array) -> pd.DataFrame:
    def partners(component: int) -> str:
        if result.verdicts[component] != "rotates":
            return ""
        members = np.flatnonzero(result.groups == result.groups[component])
        return ", ".join(f"PC{other + 1}" for other in members if other != component)

    return pd.DataFrame(
        {
            "pc": np.arange(1, len(components) + 1),
            "cosine": result.cosines[components],
            "verdict": pd.Categorical(result.verdicts[components], ["stable", "rotates", "weak", "noise"]),
            "rotates_with": pd.Categorical([partners(component) for component in components]),
            "subspace_cosine": result.subspace_cosines[components],
        }
    )
