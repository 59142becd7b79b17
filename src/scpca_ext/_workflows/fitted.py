"""Finding again the values that a stored PCA was fitted on, for whatever reads the matrix on its behalf."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import Operator, Source
from scpca_ext._methods.pca.fit import project
from scpca_ext._slots.embedding import Embedding, read_embedding
from scpca_ext._slots.keys import holds_embedding
from scpca_ext._slots.matrix import has_matrix, layer_names, sample_rows, select_features
from scpca_ext._slots.model import read_model
from scpca_ext._slots.origin import holds_values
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
    if "model" not in fit.info:
        return PcaInput(params, np.flatnonzero(fit.require_loadings().any(axis=1)))
    model = read_model(adata, fit)
    is_factor = {term.name: term.levels is not None for term in model.terms}
    return PcaInput(params | {"is_factor": is_factor}, model.positions[model.positions >= 0])


def fitted_input(adata: AnnData, fit: Embedding | None) -> PcaInput:
    """Return exactly what a stored PCA was fitted on, or refuse and say what has changed."""
    recipe = pca_recipe(adata, fit)
    if fit is None:
        return recipe
    require_current(fit)
    return PcaInput(recipe.params | {"layer": fitted_layer(adata, fit)}, recipe.columns)


def require_current(fit: Embedding) -> None:
    """Refuse a fit whose cells or genes are no longer all there."""
    if not fit.is_current:
        what = (
            "Genes of the fit have been removed"
            if fit.has_same_samples
            else "Cells have been removed or added"
        )
        raise StaleFitError(
            f"{what} since uns[{fit.keys.uns!r}] was fitted, so its components describe other data. Fit again first."
        )


def fitted_layer(adata: AnnData, fit: Embedding) -> str | None:
    """Name the layer that holds the fit's values now, or `None` for `X`. They may have been moved."""
    named = fit.params.get("layer")
    for layer in dict.fromkeys([named, None, *layer_names(adata)]):
        if has_matrix(adata, layer) and holds_fitted_values(adata, fit, layer):
            return layer
    regressed = " or a column that was regressed out" * bool(fit.params.get("regress_out"))
    raise StaleFitError(
        f"{'X' if named is None else f'The layer {named!r}'}{regressed} has changed since uns[{fit.keys.uns!r}] was "
        "fitted, and no layer holds the values of the fit. Fit again, or name the values to use with `layer`."
    )


def holds_fitted_values(adata: AnnData, fit: Embedding, layer: str | None) -> bool:
    """Check a matrix by whether some of its rows give their stored scores. Where nothing can tell, trust its name."""
    if fit.method != "pca" or fit.loadings is None or not fit.has_same_features:
        verdict = holds_values(adata, fit.info.get("origin", {}), layer)
        return layer == fit.params.get("layer") if verdict is None else verdict
    wanted = np.unique(np.linspace(0, adata.n_obs - 1, _PROBE_ROWS).astype(np.intp))
    source, rows = sample_rows(adata, layer, pca_recipe(adata, fit).columns, wanted)
    try:
        if "model" in fit.info:
            return _agree(_projected(adata, fit, source, rows), fit.scores[rows], _SAME_SCORES)
        # The centre of another tool's PCA is unknown, so compare differences between cells.
        used = fit.loadings[fit.loadings.any(axis=1), :_FOREIGN_COMPONENTS]
        found, stored = (
            Operator.plain(source, np.float64).matmul(used),
            fit.scores[rows, :_FOREIGN_COMPONENTS],
        )
        return _agree(found - found.mean(axis=0), stored - stored.mean(axis=0), _SAME_FOREIGN_SCORES)
    except ValueError:  # Values that the fit would have refused, such as NaN, are not the fit's.
        return False


def _projected(adata: AnnData, fit: Embedding, source: Source, rows: Array) -> Array:
    model = read_model(adata, fit)
    found = np.flatnonzero(model.positions >= 0)
    source = model.filler.select(found).apply(source) if model.filler else source
    return project(source, model.scaling.select(found), model.design(adata, rows), model.loadings[found])[0]


def _agree(found: Array, stored: Array, tolerance: float) -> bool:
    sizes = np.linalg.norm(stored.astype(np.float64), axis=0)
    return bool(
        (np.linalg.norm(found - stored, axis=0) <= tolerance * sizes + _NEGLIGIBLE * sizes.max()).all()
    )
