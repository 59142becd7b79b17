"""How a PCA is stored: Scanpy's fields, and the model that projection needs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._log import listing, warn
from scpca_ext._matrix import Design, Recipe, Scaling
from scpca_ext._methods.covariates import Term, balancing_weights, design_matrix, fit_design, unestimable
from scpca_ext._methods.missing import Filler
from scpca_ext._methods.pca import Pca
from scpca_ext._types import Array

from .annotations import column, covariate, factor, is_coded
from .call import Call
from .embedding import Embedding, read_embedding, write_embedding
from .entries import stored_params
from .keys import PCA_LAYOUTS
from .matrix import DEFAULT, HIGHLY_VARIABLE, Features, select_features

# `sc.tl.ingest` looks this up as a column of `var`, and stops with the text in its message.
_STOP_INGEST = "<ingest cannot reproduce this PCA: use scpca_ext.tl.project>"
_ESTIMABLE = 1e-6


@dataclass(frozen=True)
class Model:
    """All that projection needs. It names its own features, because `.uns` is never sliced."""

    features: Array
    positions: Array
    loadings: Array
    scaling: Scaling
    terms: Sequence[Term]
    unestimable: Array
    filler: Filler | None

    def locate(self, var_names: pd.Index) -> Array:
        """Find each of the model's features among `var_names`; -1 where it is missing."""
        if self.positions.max() < len(var_names) and (var_names[self.positions] == self.features).all():
            return self.positions
        present = np.flatnonzero(var_names.isin(self.features))
        names, own = var_names[present], pd.Index(self.features)
        if np.array_equal(names, self.features):
            return present
        if len(repeated := names[names.duplicated() | names.isin(own[own.duplicated()])].unique()):
            raise ValueError(
                f"Features are matched by name, and {listing(repeated)} occur more than once. "
                "Call `var_names_make_unique()` on both objects, and refit if the reference changed."
            )
        return np.append(present, -1)[names.get_indexer(own)]

    def design(self, adata: AnnData, rows: Array | None = None) -> Design:
        """Code the regressed covariates of other samples as the fit did."""
        rows = np.arange(adata.n_obs) if rows is None else rows
        covariates = [
            covariate(adata, t.name, categorical=t.levels is not None).take(rows) for t in self.terms
        ]
        design = design_matrix(self.terms, covariates, len(rows))
        if self.unestimable.size and np.abs(design[:] @ self.unestimable.T).max() > _ESTIMABLE:
            raise ValueError(
                f"The fit could not separate the effects of {listing(term.name for term in self.terms)}, "
                "and these samples combine them in a new way. Refit on all samples together."
            )
        return design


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
    call: Call,
    pca: Pca,
    features: Features,
    recipe: Recipe,
    terms: Sequence[Term],
    filler: Filler | None,
    params: dict[str, Any],
    key_added: str | None,
) -> None:
    """Queue the scores, loadings, variances and model."""
    # ingest computes (X - mean) @ loadings. Up to Scanpy 1.12, it stops without `use_highly_variable`.
    if (
        recipe.scale
        or terms
        or recipe.weights is not None
        or params["layer"] is not None
        or params["missing"]
    ):
        for_scanpy: dict[str, Any] = {"mask_var": _STOP_INGEST}
    else:
        is_hvg = isinstance(features.given, str) and features.given == HIGHLY_VARIABLE
        for_scanpy = {"mask_var": features.given, "use_highly_variable": is_hvg}
    model = {
        "features": features.names,
        "positions": features.positions,
        "loadings": pca.loadings,
        "scaling": asdict(pca.scaling),
        "terms": {str(index): _store_term(term) for index, term in enumerate(terms)},
    }
    if filler:
        model["filler"] = asdict(filler)
    if recipe.design and len(directions := unestimable(recipe.design)):
        model["unestimable"] = directions
    info = {
        "params": {**params, **for_scanpy, "svd_solver": pca.solver},
        "variance": pca.variance,
        "variance_ratio": pca.variance / pca.total_variance,
        "singular_values": pca.singular_values,
        "total_variance": pca.total_variance,
        "model": model,
    }
    scores = pca.scores.astype(params["dtype"], copy=False)
    write_embedding(call, "pca", key_added, scores, features.expand(pca.loadings), info)


def read_model(embedding: Embedding) -> Model:
    """Load the model of a fit by `pca_svd`."""
    if embedding.method != "pca" or "model" not in embedding.info:
        raise ValueError(
            f"uns[{embedding.keys.uns!r}] holds no PCA model, so its centre and scale are unknown. "
            "Fit it with `scpca_ext.tl.pca_svd`."
        )
    stored = embedding.info["model"]
    return Model(
        np.asarray(stored["features"], dtype=object),
        stored["positions"],
        stored["loadings"],
        Scaling(**stored["scaling"]),
        [_load_term(stored["terms"][str(index)]) for index in range(len(stored["terms"]))],
        stored.get("unestimable", np.empty(0)),
        Filler(**stored["filler"]) if "filler" in stored else None,
    )


def _store_term(term: Term) -> dict[str, Any]:
    return {**asdict(term), "levels": None if term.levels is None else list(term.levels)}


def _load_term(stored: Mapping[str, Any]) -> Term:
    levels = stored.get("levels")
    return Term(stored["name"], None if levels is None else tuple(levels), stored["center"], stored["spread"])
