"""Finding again the values that a stored PCA was fitted on, for whatever reads the matrix on its behalf."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import Operator, Source, sparse_head
from scpca_ext._methods.counts.checks import SAMPLE_ROWS, why_not_counts
from scpca_ext._methods.counts.prepare import normalized_again
from scpca_ext._methods.pca.fit import project
from scpca_ext._slots.embedding import Embedding, read_embedding
from scpca_ext._slots.entries import read_entry
from scpca_ext._slots.keys import FITTED, holds_embedding
from scpca_ext._slots.matrix import (
    RAW,
    genes_of,
    has_matrix,
    layer_names,
    read_matrix,
    sample_rows,
    select_features,
)
from scpca_ext._slots.model import Model, read_model
from scpca_ext._slots.normalization import Remembered, cell_column, read_normalization
from scpca_ext._slots.origin import holds_values
from scpca_ext._util.arguments import as_list
from scpca_ext._util.types import DEFAULT, Array

_PROBE_ROWS = 128  # Evenly spaced, so a change to 1% of the cells is seen.
# Relative errors of the probed scores. Ours leave room for a cast to float32; others' solvers may be approximate.
_SAME_SCORES, _SAME_FOREIGN_SCORES = 1e-2, 0.1
_FOREIGN_COMPONENTS = 3
_NEGLIGIBLE = 1e-6  # Of the largest component.
_DEFAULTS: dict[str, Any] = {
    "zero_center": True,
    "scale": False,
    "max_value": None,
    "regress_out": [],
    "balance_by": None,
    "layer": None,
    "missing": None,
    "normalize": None,
    "mask_obs": None,
}


class StaleFitError(ValueError):
    """The object is no longer what the stored fit was made from."""


@dataclass(frozen=True)
class PcaInput:
    """The arguments of a PCA, and the present positions of its features."""

    params: dict[str, Any]
    columns: Array


def stored_pca(adata: AnnData, key: str) -> Embedding | None:
    """Read the PCA that `key` names. Only the default key may be absent."""
    if key == "pca" and not holds_embedding(adata, key):
        return None
    if (embedding := read_embedding(adata, key)).method != "pca":
        raise ValueError(
            f"key={key!r} is not a PCA of this object's features. Pass the key of one, such as 'pca'."
        )
    return embedding


def pca_recipe(adata: AnnData, fit: Embedding | None) -> PcaInput:
    """Return the arguments of a stored PCA and those of its features that remain, or the defaults."""
    if fit is None:
        return PcaInput(dict(_DEFAULTS), select_features(adata, DEFAULT).positions)
    if fit.unpaired and fit.loadings is None:
        raise StaleFitError(f"obsm[{fit.keys.obsm!r}] cannot be traced to its genes. {fit.unpaired}")
    params = {name: fit.params.get(name, value) for name, value in _DEFAULTS.items()}
    params["layer"] = _named_layer(fit)
    if "model" not in fit.info:
        return PcaInput(params, np.flatnonzero(fit.require_loadings().any(axis=1)))
    model = read_model(adata, fit)
    is_factor = {term.name: term.levels is not None for term in model.terms}
    return PcaInput(params | {"is_factor": is_factor}, model.positions[model.positions >= 0])


def regressing_batch(params: dict[str, Any], batch_key: str, *others: str) -> dict[str, Any]:
    """Add columns to those that a PCA regresses out. The batch counts as labels, however it is coded."""
    return params | {
        "regress_out": as_list([*params["regress_out"], batch_key, *others]),
        "is_factor": params.get("is_factor", {}) | {batch_key: True},
    }


def fitted_input(adata: AnnData, fit: Embedding | None) -> PcaInput:
    """Return exactly what a stored PCA was fitted on, or refuse and say what has changed."""
    recipe = pca_recipe(adata, fit)
    if fit is None:
        return recipe
    require_current(adata, fit)
    return PcaInput(recipe.params | {"layer": fitted_layer(adata, fit)}, recipe.columns)


def require_current(adata: AnnData, fit: Embedding) -> None:
    """Refuse a fit whose cells or genes are no longer all there. Cells that it only scored may go."""
    fitted = fitted_cells(adata, fit)
    has_fitted_cells = fitted is not None and fitted.sum() == fit.info["origin"].get("n_fitted")
    has_cells = fit.has_same_samples or has_fitted_cells
    if not (has_cells and fit.has_same_features):
        what = "Genes of the fit have been removed" if has_cells else "Cells have been removed or added"
        raise StaleFitError(
            f"{what} since uns[{fit.keys.uns!r}] was fitted, so its components describe other data. Fit again first."
        )


def fitted_layer(adata: AnnData, fit: Embedding) -> str | None:
    """Name the layer that holds the fit's values now, or `None` for `X`. They may have been moved."""
    named = _named_layer(fit)
    elsewhere = [None, *layer_names(adata), *([RAW] if fit.params.get("normalize") else [])]
    for layer in dict.fromkeys([named, *elsewhere]):
        if has_matrix(adata, layer) and holds_fitted_values(adata, fit, layer):
            return layer
    regressed = " or a column that was regressed out" * bool(fit.params.get("regress_out"))
    matrix = {None: "X", RAW: "raw.X"}.get(named, f"The layer {named!r}")
    raise StaleFitError(
        f"{matrix}{regressed} has changed since uns[{fit.keys.uns!r}] was "
        "fitted, and no layer holds the values of the fit. Fit again, or name the values to use with `layer`."
    )


def holds_fitted_values(adata: AnnData, fit: Embedding, layer: str | None) -> bool:
    """Check a matrix by whether some of its rows give their stored scores. Where nothing can tell, trust its name."""
    if fit.method != "pca" or fit.loadings is None or not fit.has_same_features:
        verdict = holds_values(adata, fit.info.get("origin", {}), layer)
        if verdict is not None:
            return verdict
        needs_counts = fit.params.get("normalize")
        return layer == _named_layer(fit) and (not needs_counts or _may_be_counts(adata, layer))
    wanted = np.unique(np.linspace(0, adata.n_obs - 1, _PROBE_ROWS).astype(np.intp))
    if "model" in fit.info:
        return _gives_stored_scores(adata, fit, layer, wanted)
    source, rows = sample_rows(adata, layer, pca_recipe(adata, fit).columns, wanted)
    try:
        # The centre of another tool's PCA is unknown, so compare differences between cells.
        used = fit.loadings[fit.loadings.any(axis=1), :_FOREIGN_COMPONENTS]
        found = Operator.plain(source, np.float64).matmul(used)
        stored = fit.scores[rows, :_FOREIGN_COMPONENTS]
        return _agree(found - found.mean(axis=0), stored - stored.mean(axis=0), _SAME_FOREIGN_SCORES)
    except ValueError:  # NaN, which the fit would have refused.
        return False


def fitted_cells(adata: AnnData, fit: Embedding | None) -> Array | None:
    """Mark the cells that a fit with `mask_obs` was made on."""
    return cell_column(adata, fit.keys.uns, FITTED, bool) if fit and fit.params.get("mask_obs") else None


def fitted_columns(adata: AnnData, fit: Embedding | None, layer: str | None) -> Array:
    """Find those of a PCA's features that a matrix has. Some may be in `raw` alone."""
    if not (fit and "model" in fit.info):
        return pca_recipe(adata, fit).columns
    columns = _model_columns(adata, read_model(adata, fit), layer)
    return columns[columns >= 0]


def stored_values(adata: AnnData, fit: Embedding | None, layer: str | None, columns: Array) -> Source:
    """Open some columns for all cells, normalised as in the fit if that was from counts and `layer` holds counts."""
    source = read_matrix(adata, layer, columns)
    if not (fit and (known := remembered(adata, fit)) and _may_be_counts(adata, layer)):
        return source
    terms = np.full(genes_of(adata, layer).n_vars, np.nan)
    if "model" in fit.info:
        own = _model_columns(adata, read_model(adata, fit), layer)
        terms[own[own >= 0]] = known.gene_terms[own >= 0]
    return normalized_again(source, known.normalization, known.sizes(adata), terms[columns])


def filled_values(adata: AnnData, fit: Embedding, layer: str | None, columns: Array) -> Source:
    """Open all the features of a fit as :func:`stored_values` does, and fill their NaN as the fit did."""
    source = stored_values(adata, fit, layer, columns)
    filler = read_model(adata, fit).filler if fit.params.get("missing") else None
    return filler.apply(source) if filler else source


def remembered(adata: AnnData, fit: Embedding) -> Remembered | None:
    """Load the normalisation behind an embedding: that of its fit, or of the projection that made it."""
    return read_normalization(fit.info or read_entry(adata, f"{fit.keys.uns}_projection"), fit.keys.uns)


def _may_be_counts(adata: AnnData, layer: str | None) -> bool:
    """Tell that nothing in the first rows speaks against counts."""
    sample, _ = sample_rows(adata, layer, None, np.arange(SAMPLE_ROWS))
    return why_not_counts(sparse_head(sample, SAMPLE_ROWS)) is None


def _named_layer(fit: Embedding) -> str | None:
    return RAW if fit.params.get("use_raw") else fit.params.get("layer")


def _model_columns(adata: AnnData, model: Model, layer: str | None) -> Array:
    """Find each feature of the model in a matrix; -1 where it is absent."""
    if layer != RAW or adata.raw.var_names.equals(adata.var_names):
        return model.positions
    return model.locate(adata.raw.var_names, adata.var_names)


def _gives_stored_scores(adata: AnnData, fit: Embedding, layer: str | None, wanted: Array) -> bool:
    model, known = read_model(adata, fit), remembered(adata, fit)
    if known and not _may_be_counts(adata, layer):  # The user may since have normalised it in the same way.
        known = None
    sizes = known.sizes(adata) if known else np.empty(0)
    columns = _model_columns(adata, model, layer)
    if not len(found := np.flatnonzero(columns >= 0)):
        return False
    source, rows = sample_rows(adata, layer, columns[found], wanted)
    try:
        if known:
            source = normalized_again(source, known.normalization, sizes[rows], known.gene_terms[found])
        source = model.filler.select(found).apply(source) if model.filler else source
        design = model.design(adata, rows, were_scored=True)
        scores, _ = project(source, model.scaling.select(found), design, model.loadings[found])
    except ValueError:  # Values that the fit would have refused, such as NaN, are not the fit's.
        return False
    return _agree(scores, fit.scores[rows], _SAME_SCORES)


def _agree(found: Array, stored: Array, tolerance: float) -> bool:
    sizes = np.linalg.norm(stored.astype(np.float64), axis=0)
    errors = np.linalg.norm(found - stored, axis=0)
    return bool((errors <= tolerance * sizes + _NEGLIGIBLE * sizes.max()).all())
