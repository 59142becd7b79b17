"""The entry of `tl.parallel_analysis`, which plots also compute for themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._methods.n_pcs.parallel_analysis import parallel_analysis
from scpca_ext._methods.pca.missing import fit_filler
from scpca_ext._slots.embedding import Embedding
from scpca_ext._slots.entries import read_entry, stored_params
from scpca_ext._slots.matrix import DEFAULT, Mask, read_matrix, select_features
from scpca_ext._slots.pca import pca_input, read_recipe, stored_pca
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list
from scpca_ext._util.types import Seed

_WELL_SHORT = 0.7


def parallel_result(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    method: str = "edge",
    quantile: float = 0.95,
    n_draws: int = 20,
    key: str = "pca",
    mask_var: Mask = DEFAULT,
    rng: Seed = 0,
    **overrides: Any,
) -> dict[str, Any]:
    """Compute the entry of `tl.parallel_analysis`. `overrides` replace arguments of the stored PCA."""
    fit = stored_pca(adata, key)
    params, columns = pca_input(adata, key)
    overrides = {name: value for name, value in overrides.items() if value is not DEFAULT}
    is_as_fitted = mask_var is DEFAULT and not overrides
    params |= overrides | {"regress_out": as_list(overrides.get("regress_out", params["regress_out"]))}
    if mask_var is not DEFAULT:
        columns = select_features(adata, mask_var).positions
    source = read_matrix(adata, params["layer"], columns)
    if n_comps is None and fit:
        n_comps = min(fit.n_comps, *source.shape)
    recipe = read_recipe(adata, params)[0]
    # Imputed values would follow the fitted components, and so vouch for them.
    if filler := fit_filler(source, params["missing"] and "mean", rng):
        source = filler.apply(source)

    result = parallel_analysis(source, recipe, n_comps, method, quantile, n_draws, np.random.default_rng(rng))

    if fit is None or (params["scale"] and params["zero_center"] and is_as_fitted):
        n_pcs = min(result.rank, fit.n_comps) if fit else result.rank
    else:
        n_pcs = result.components_with_signal(fit.leading(None))
        if not params["scale"]:
            _report_lost_signal(result.rank, n_pcs, fit.n_comps)
    return {
        "params": {"method": method, "quantile": quantile, "n_draws": n_draws, "key": key},
        "n_pcs": n_pcs,
        "rank": result.rank,
        "observed": result.observed,
        "threshold": result.threshold,
        "capped": result.rank == len(result.observed),
        **({} if result.pvalues is None else {"pvalues": result.pvalues}),
        "fingerprint": _fingerprint(adata, fit),
    }


def _report_lost_signal(rank: int, n_pcs: int, n_stored: int) -> None:
    if n_pcs < min(_WELL_SHORT * min(rank, n_stored), rank - 1):
        log.warn(
            f"{rank} components of the standardised data stand above noise, but only {n_pcs} of the "
            "stored ones carry that signal: the unscaled PCA is missing some. Refit with scale=True."
        )


def stored_parallel(adata: AnnData, key: str) -> Mapping[str, Any] | None:
    """Return the stored parallel analysis, if it describes this embedding as it is now."""
    entry = read_entry(adata, "parallel_analysis")
    return entry if entry and entry["fingerprint"] == _fingerprint(adata, stored_pca(adata, key)) else None


def current_parallel(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return the stored parallel analysis, or redo it with the same settings if the fit has changed."""
    settings: dict[str, Any] = {**stored_params(adata, "parallel_analysis"), "key": key}
    return stored_parallel(adata, key) or parallel_result(adata, **settings)


def describe(result: Mapping[str, Any]) -> str:
    """Put a parallel analysis in words."""
    if not result["rank"]:
        return "no component stands above noise"
    if result["capped"]:
        return f"at least {result['rank']} components stand above noise: all that were tested"
    return f"{result['rank']} component{'s stand' if result['rank'] > 1 else ' stands'} above noise"


def _fingerprint(adata: AnnData, fit: Embedding | None) -> str:
    return fit.fingerprint if fit else f"no fit, {adata.n_obs} x {adata.n_vars}"
