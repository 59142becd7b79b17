"""A PCA's arguments and result, in the fields that Scanpy expects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import Recipe
from scpca_ext._methods.pca.fit import Pca
from scpca_ext._methods.stats.covariates import Term, balancing_weights, fit_design
from scpca_ext._util.log import warn
from scpca_ext._util.types import Array

from .annotations import column, covariate, factor, is_coded
from .call import Call
from .embedding import SUPERSEDED, Embedding, read_embedding, write_embedding, write_scores
from .entries import read_entry, stored_params
from .keys import PCA_LAYOUTS, Keys
from .matrix import DEFAULT, HIGHLY_VARIABLE, Features, select_features
from .model import Model, read_model

# `sc.tl.ingest` looks this up as a column of `var`, and stops with the text in its message.
_STOP_INGEST = "<ingest cannot reproduce this PCA: use scpca_ext.tl.project>"
_BEYOND_INGEST = ("scale", "regress_out", "balance_by", "layer", "missing")


def read_recipe(adata: AnnData, params: Mapping[str, Any]) -> tuple[Recipe, list[Term]]:
    """Turn the arguments of `pca_svd` into a recipe, reading the `obs` columns that they name."""
    covariates = [covariate(adata, key, categorical=False) for key in params["regress_out"]]
    for key in params["regress_out"]:
        if is_coded(values := column(adata, "obs", key)) and values.nunique() > 2:
            warn(
                f"obs[{key!r}] holds integers and is regressed out as a trend, as in Scanpy. If they are labels, "
                "convert the column with `.astype('category')`; if not, with `.astype(float)`."
            )
    terms, design = fit_design(covariates) if covariates else ([], None)
    weights = None if params["balance_by"] is None else balancing_weights(factor(adata, params["balance_by"]))
    return Recipe(params["zero_center"], params["scale"], params["max_value"], design, weights), terms


def stored_pca(adata: AnnData, key: str) -> Embedding | None:
    """Read the PCA that `key` names. Only the default key may be absent."""
    if key == "pca" and not any(layout.obsm in adata.obsm for layout in PCA_LAYOUTS):
        return None
    if (embedding := read_embedding(adata, key)).method != "pca":
        raise ValueError(
            f"key={key!r} is not a PCA of this object's features. Pass the key of one, such as 'pca'."
        )
    return embedding


def pca_input(adata: AnnData, key: str) -> tuple[dict[str, Any], Array]:
    """Return the arguments of the stored PCA and its features' positions, or the defaults if there is none."""
    defaults: dict[str, Any] = {
        "zero_center": True,
        "scale": False,
        "max_value": None,
        "regress_out": [],
        "balance_by": None,
        "layer": None,
        "missing": None,
    }
    if (embedding := stored_pca(adata, key)) is None:
        return defaults, select_features(adata, DEFAULT).positions
    stored = stored_params(adata, embedding.keys.uns)
    if "model" in embedding.info:
        columns = read_model(embedding).locate(adata.var_names)
    else:
        columns = np.flatnonzero(embedding.require_loadings().any(axis=1))
    return {name: stored.get(name, value) for name, value in defaults.items()}, columns[columns >= 0]


def write_pca(
    call: Call, pca: Pca, model: Model, features: Features, params: dict[str, Any], key_added: str | None
) -> None:
    """Queue the scores, loadings, variances and model."""
    info = {
        "params": {**params, **_for_ingest(params, features), "svd_solver": pca.solver},
        "variance": pca.variance,
        "variance_ratio": pca.variance / pca.total_variance,
        "singular_values": pca.singular_values,
        "total_variance": pca.total_variance,
        "model": model.stored(),
    }
    scores = pca.scores.astype(params["dtype"], copy=False)
    write_embedding(call, "pca", key_added, scores, features.expand(pca.loadings), info)


def write_projection(
    call: Call, query: AnnData, keys: Keys, model: Model, scores: Array, residuals: Array
) -> None:
    """Queue projected scores. Loadings and variances of another fit stay, but are no longer read with them."""
    write_scores(call, "pca", keys, scores)
    call.write("obs", f"{keys.uns}_residual", residuals)
    if own := read_entry(query, keys.uns):
        is_other = not np.array_equal(own.get("model", {}).get("loadings", ()), model.loadings)
        if is_other or SUPERSEDED in own:
            call.write("uns", keys.uns, {**own, SUPERSEDED: is_other})


def _for_ingest(params: Mapping[str, Any], features: Features) -> dict[str, Any]:
    """Let `sc.tl.ingest` run only if its (X − mean) @ loadings is this PCA."""
    if any(params[name] not in (None, False, []) for name in _BEYOND_INGEST):
        return {"mask_var": _STOP_INGEST}  # Up to Scanpy 1.12, it stops for lack of `use_highly_variable`.
    is_highly_variable = isinstance(features.given, str) and features.given == HIGHLY_VARIABLE
    return {"mask_var": features.given, "use_highly_variable": is_highly_variable}
