"""The entry of `tl.pc_stability`."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import select_rows
from scpca_ext._methods.stability.agreement import Stability, stability
from scpca_ext._slots import origin
from scpca_ext._slots.annotations import factor
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.model import read_model
from scpca_ext._slots.pca import read_recipe
from scpca_ext._slots.stability import units_digest
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Array, Seed

from .fitted import filled_values, fitted_cells, fitted_columns, fitted_input, stored_pca

_LEAST_ROWS = 4  # Two for each half.
_FEW_UNITS = 6
_MOST_RESAMPLES = 2000


def stability_entry(
    adata: AnnData, n_pcs: int | None, key: str, sample_key: str | None, n_resamples: int, rng: Seed
) -> dict[str, Any]:
    """Refit halves of just what the stored PCA was fitted on."""
    if require_count("n_resamples", n_resamples, 4, _MOST_RESAMPLES) % 2:
        raise ValueError(f"n_resamples={n_resamples} must be even, because each split gives two halves.")
    fit = stored_pca(adata, key) or read_embedding(adata, key)
    components = fit.match.components[: fit.leading(n_pcs).shape[1]]
    params, rows = fitted_input(adata, fit).params, fitted_cells(adata, fit)
    units = _units(adata, sample_key, rows)
    columns = fitted_columns(adata, fit, params["layer"])
    source = filled_values(adata, fit, params["layer"], columns)
    loadings = read_model(adata, fit).loadings if "model" in fit.info else fit.require_loadings()[columns]
    source = source if rows is None else select_rows(source, rows)
    recipe, _ = read_recipe(adata, params, rows)

    result = stability(source, recipe, components.max() + 1, units, n_resamples, np.random.default_rng(rng))

    record = origin.of_matrix(adata, params["layer"], columns)
    return {
        "params": {"key": key, "sample_key": sample_key, "n_resamples": n_resamples},
        "table": _table(result, components),
        "loadings": loadings[:, : len(components)].copy(),
        "margins": result.margins[:, components].astype(np.float32),
        "fingerprint": fit.fingerprint,
        "origin": record | {"units": units_digest(adata, sample_key)},
    }


def _units(adata: AnnData, sample_key: str | None, rows: Array | None) -> Array:
    n_rows = adata.n_obs if rows is None else int(rows.sum())
    if n_rows < _LEAST_ROWS:
        raise ValueError(
            f"A PCA of {n_rows} samples cannot be split in halves. It takes at least {_LEAST_ROWS}."
        )
    if sample_key is None:
        return np.arange(n_rows)
    units = factor(adata, sample_key).take(slice(None) if rows is None else rows).complete()
    if units.n_levels < 2:
        raise ValueError(
            f"obs[{sample_key!r}] has a single value, so it cannot be split. Leave out `sample_key` to split the cells."
        )
    if units.n_levels < _FEW_UNITS:
        log.notice(
            f"obs[{sample_key!r}] has only {units.n_levels} values, so half of them often lack a whole condition. "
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
