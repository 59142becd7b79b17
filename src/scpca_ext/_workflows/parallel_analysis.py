"""The entry of `tl.parallel_analysis`, which plots also compute for themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import select_rows
from scpca_ext._methods.n_pcs.parallel_analysis import parallel_analysis
from scpca_ext._methods.pca.missing import fit_filler
from scpca_ext._slots import origin
from scpca_ext._slots.correction import Correction, correction_of
from scpca_ext._slots.embedding import Embedding
from scpca_ext._slots.entries import entries_by, plain_params, read_entry, written_by
from scpca_ext._slots.matrix import Mask, select_features
from scpca_ext._slots.pca import read_recipe
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list
from scpca_ext._util.types import DEFAULT, Seed

from .fitted import (
    StaleFitError,
    fitted_cells,
    fitted_columns,
    fitted_input,
    pca_recipe,
    regressing_batch,
    stored_pca,
    stored_values,
)

_WELL_SHORT = 0.7  # A fit that carries less than this share of the components above noise gets a warning.
_SETTINGS = ("method", "quantile", "n_draws")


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
    overrides = {name: value for name, value in overrides.items() if value is not DEFAULT}
    is_as_fitted = mask_var is DEFAULT and not overrides
    given = fitted_input(adata, fit) if is_as_fitted else pca_recipe(adata, fit)
    params = given.params | overrides
    params["regress_out"] = as_list(params["regress_out"])
    correction = correction_of(adata, params["layer"])
    params, untestable = _allowing_for(adata, correction, params) if correction else (params, [])
    layer, rows = params["layer"], fitted_cells(adata, fit)
    if mask_var is DEFAULT:
        columns = fitted_columns(adata, fit, layer)
    else:
        columns = select_features(adata, mask_var, layer).positions
    source = stored_values(adata, fit, layer, columns)
    record = origin.of_matrix(adata, layer, columns, source) | {"is_as_fitted": is_as_fitted}
    source = source if rows is None else select_rows(source, rows)
    if n_comps is None and fit:
        n_comps = min(_n_fitted(fit), *source.shape)
    recipe, terms = read_recipe(adata, params, rows)
    # Means leave holes in the components, which look like further ones where samples share their NaN.
    missing = "impute" if params["missing"] == "mean" else params["missing"]
    if filler := fit_filler(source, missing, rng, at_random=True):
        source = filler.apply(source)

    result = parallel_analysis(source, recipe, n_comps, method, quantile, n_draws, np.random.default_rng(rng))

    n_pcs = result.rank + sum(len(t.levels) - 1 if t.levels else 1 for t in terms if t.name in untestable)
    if fit:
        is_standardised = params["scale"] and params["zero_center"] and is_as_fitted
        has_other_values = bool(result.n_rare or correction or missing != params["missing"])
        # The count is a floor, unless an unscaled fit may simply have missed the signal.
        n_pcs = fit.columns_up_to(n_pcs) if is_standardised or result.n_rare or untestable else 0
        if has_other_values or not is_standardised:  # The stored components are not those that were counted.
            scores = fit.leading(None) if rows is None else fit.leading(None)[rows]
            n_pcs = max(n_pcs, result.components_with_signal(scores, recipe.design if correction else None))
        if not params["scale"] and is_as_fitted:
            _report_lost_signal(result.rank, n_pcs, fit.n_comps)
    settings = {"method": method, "quantile": quantile, "n_draws": n_draws, "key": key}
    return {
        "params": settings | {name: params[name] for name in ("layer", "regress_out", "balance_by")},
        "n_pcs": n_pcs,
        "rank": result.rank,
        "observed": result.observed,
        "threshold": result.threshold,
        "n_rare": result.n_rare,
        "capped": result.rank == len(result.observed),
        **({} if result.pvalues is None else {"pvalues": result.pvalues}),
        "fingerprint": fit.fingerprint if fit else "no fit",
        "origin": record,
    }


def _allowing_for(
    adata: AnnData, correction: Correction, params: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Regress out the batch that was removed, whose lost degrees of freedom would make all other components look large.

    Also name the kept columns that had to go with it, whose components are passed on untested.
    """
    batch, layer, untestable = correction.batch_key, params["layer"], []
    # ComBat rescales the noise around the kept groups' means, and not the noise in those means.
    if correction.method == "combat" and correction.keep:
        if correction.has_uncorrected:
            layer = correction.uncorrected_layer
        else:
            untestable = [name for name in correction.keep if name not in params["regress_out"]]
    if lost := [name for name in (batch, *untestable) if name not in adata.obs]:
        raise StaleFitError(
            f"These values come from `pp.correct_batch`, and counting their components needs {log.listing(lost)} "
            "in obs, as it was then. Restore it."
        )
    log.info(f"    allowing for the correction of {batch!r}")
    return regressing_batch(params, batch, *untestable) | {"layer": layer}, untestable


def _n_fitted(fit: Embedding) -> int:
    return int(fit.match.components.max()) + 1


def _report_lost_signal(rank: int, n_pcs: int, n_stored: int) -> None:
    if n_pcs < min(_WELL_SHORT * min(rank, n_stored), rank - 1):
        log.warn(
            f"This unscaled PCA misses part of the signal. With scaling, {rank} components stand above noise, "
            f"and only {n_pcs} of the stored ones carry them. Fit again with scale=True."
        )


def stored_parallel(adata: AnnData, key: str) -> Mapping[str, Any] | None:
    """Find a stored parallel analysis, under any key, of just what this PCA was fitted on."""
    fit = stored_pca(adata, key)
    entries = (entry for _, entry in entries_by(adata, "parallel_analysis"))
    return next((entry for entry in entries if _serves(adata, entry, fit)), None)


def _serves(adata: AnnData, entry: Mapping[str, Any], fit: Embedding | None) -> bool:
    if fit is None:
        is_intact = origin.holds_values(adata, entry["origin"], entry["params"].get("layer"))
        return entry["fingerprint"] == "no fit" and bool(is_intact)
    stopped_early = entry["capped"] and len(entry["observed"]) < _n_fitted(fit)
    is_as_fitted = entry["origin"].get("is_as_fitted", True)
    return entry["fingerprint"] == fit.fingerprint and is_as_fitted and not stopped_early


def current_parallel(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return the analysis that `key` names, or one of the PCA that it names: stored, or else computed."""
    if written_by(adata.uns.get(key)) == "parallel_analysis" and (named := read_entry(adata, key)):
        if not _is_of_present_scores(adata, named):
            raise StaleFitError(
                f"uns[{key!r}] was counted on an earlier fit. Run `tl.parallel_analysis` again."
            )
        return named
    stored = stored_parallel(adata, key)
    if stored and "is_as_fitted" in stored["origin"]:
        return stored
    earlier = plain_params(stored or next((entry for _, entry in entries_by(adata, "parallel_analysis")), {}))
    settings = {name: earlier[name] for name in _SETTINGS if name in earlier}
    try:
        return parallel_result(adata, key=key, **settings)
    except StaleFitError:
        if stored:  # Format 1 does not say which genes were counted, so it serves only when no recount can.
            return stored
        raise


def _is_of_present_scores(adata: AnnData, entry: Mapping[str, Any]) -> bool:
    fit = stored_pca(adata, entry["params"]["key"])
    return entry["fingerprint"] == fit.fingerprint if fit else _serves(adata, entry, None)


def describe(result: Mapping[str, Any]) -> str:
    """Put a parallel analysis in words."""
    if not (rank := result["rank"]):
        return "no component stands above noise"
    where = f" without {result['n_rare']:,} rare features" if result.get("n_rare") else ""
    if result["capped"]:
        return f"at least {rank} components stand above noise{where}: all that were tested"
    return f"{rank} component{'s stand' if rank > 1 else ' stands'} above noise{where}"
