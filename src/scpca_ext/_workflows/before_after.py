"""Embeddings before and after a correction."""

from dataclasses import dataclass

from anndata import AnnData

from scpca_ext._methods.pca.fit import DEFAULT_COMPONENTS, component_count, fit_pca
from scpca_ext._slots.correction import Correction, correction_behind, correction_of
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.entries import entries_by
from scpca_ext._slots.keys import holds_embedding
from scpca_ext._slots.matrix import layer_names, read_matrix
from scpca_ext._slots.pca import read_recipe

from .fitted import PcaInput, StaleFitError, holds_fitted_values, pca_recipe, stored_pca

_SHARED_SETTINGS = ("zero_center", "scale", "max_value", "regress_out", "balance_by", "mask_obs")


@dataclass(frozen=True)
class Side:
    """An embedding, in `adata` or in a scratch object with the same cells, and any correction behind it."""

    adata: AnnData
    key: str
    correction: Correction | None

    @property
    def protected(self) -> list[str]:
        """The `obs` columns that the correction was told to keep."""
        return self.correction.keep if self.correction else []


def before_and_after(adata: AnnData, corrected: str, key: str) -> list[Side]:
    """Find or fit both sides. New PCAs are kept out of `adata`."""
    if corrected not in layer_names(adata):
        if not holds_embedding(adata, corrected):
            raise KeyError(
                f"{corrected!r} is neither a layer nor an embedding. Run `pp.correct_batch` first, or pass the "
                "key of a corrected embedding as `corrected`."
            )
        return [
            Side(adata, name, correction_behind(adata, read_embedding(adata, name)))
            for name in (key, corrected)
        ]
    correction = correction_of(adata, corrected)
    if correction and not correction.has_uncorrected:
        raise StaleFitError(
            f"The layer {corrected!r}, or the matrix that it was made from, has changed since the correction. "
            "Run `pp.correct_batch` again on the uncorrected values."
        )
    recipe = pca_recipe(adata, fit := stored_pca(adata, key))
    count = fit.n_comps if fit else DEFAULT_COMPONENTS
    recipe.params.update(regress_out=[], mask_obs=None)
    layers = (correction.uncorrected_layer if correction else None, corrected)
    return [
        Side(*_pca_of(adata, layer, recipe, count), made)
        for layer, made in zip(layers, (None, correction), strict=True)
    ]


def _pca_of(adata: AnnData, layer: str | None, recipe: PcaInput, n_comps: int) -> tuple[AnnData, str]:
    for key, _ in entries_by(adata, "pca_svd"):
        if holds_embedding(adata, key) and _is_wanted(adata, key, layer, recipe, n_comps):
            return adata, key
    count = component_count(None, (adata.n_obs, len(recipe.columns)), n_comps)
    pca = fit_pca(read_matrix(adata, layer, recipe.columns), read_recipe(adata, recipe.params)[0], count)
    info = {"variance": pca.variance, "variance_ratio": pca.variance / pca.total_variance}
    return AnnData(obs=adata.obs.copy(), obsm={"X_pca": pca.scores}, uns={"pca": info}), "pca"


def _is_wanted(adata: AnnData, key: str, layer: str | None, recipe: PcaInput, n_comps: int) -> bool:
    fit = read_embedding(adata, key)
    if fit.loadings is None or not fit.is_current or fit.n_comps != n_comps:
        return False
    own = pca_recipe(adata, fit)
    is_alike = all(own.params[name] == recipe.params[name] for name in _SHARED_SETTINGS)
    return is_alike and set(own.columns) == set(recipe.columns) and holds_fitted_values(adata, fit, layer)
