"""Embeddings before and after a correction."""

from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import select_rows
from scpca_ext._methods.pca.fit import DEFAULT_COMPONENTS, component_count, fit_pca
from scpca_ext._slots.correction import Correction, correction_of
from scpca_ext._slots.embedding import Embedding, described, read_embedding
from scpca_ext._slots.entries import entries_by
from scpca_ext._slots.fit import Settings
from scpca_ext._slots.keys import holds_embedding
from scpca_ext._slots.matrix import layer_names, read_matrix
from scpca_ext._util.types import Array

from .fitted import (
    StaleFitError,
    correction_behind,
    fitted_columns,
    pca_settings,
    state_of_values,
    stored_pca,
)


@dataclass(frozen=True)
class Side:
    """An embedding of the cells that are compared, and any correction behind it."""

    embedding: Embedding
    correction: Correction | None

    @property
    def protected(self) -> list[str]:
        """The `obs` columns that the correction was told to keep."""
        return self.correction.keep if self.correction else []


def before_and_after(adata: AnnData, corrected: str, key: str) -> list[Side]:
    """Find or fit both sides, for the cells that `key` was fitted on. New PCAs are kept out of `adata`."""
    if corrected not in layer_names(adata):
        if not holds_embedding(adata, corrected):
            raise KeyError(
                f"{corrected!r} is neither a layer nor an embedding. Run `tl.integrate` or `pp.correct_batch` first, "
                "or pass the key of a corrected embedding as `corrected`."
            )
        before = described(adata, key)
        after = described(adata, corrected, _mask(adata, before))
        return [Side(one, correction_behind(adata, one)) for one in (before, after)]
    correction = correction_of(adata, corrected)
    if not (
        sources := correction.uncorrected_layers(adata) if correction and not correction.doubt else [None]
    ):
        raise StaleFitError(
            f"The layer {corrected!r}, or the matrix that it was made from, has changed since the correction. "
            "Run `pp.correct_batch` again on the uncorrected values."
        )
    pca = stored_pca(adata, key)
    settings = replace(pca_settings(pca), regress_out=(), normalize=None, missing=None)
    fitted = _mask(adata, described(adata, pca)) if pca else None
    columns, count = fitted_columns(adata, pca, None), pca.n_comps if pca else DEFAULT_COMPONENTS
    return [
        Side(_pca_of(adata, replace(settings, layer=layer), columns, fitted, count), made)
        for layer, made in ((sources[0], None), (corrected, correction))
    ]


def _mask(adata: AnnData, embedding: Embedding) -> Array | None:
    return embedding.fit.fitted_cells(adata) if embedding.n_left_out else None


def _pca_of(
    adata: AnnData, settings: Settings, columns: Array, fitted: Array | None, n_comps: int
) -> Embedding:
    def is_wanted(pca: Embedding) -> bool:
        if pca.loadings is None or not pca.is_current or pca.n_comps != n_comps:
            return False
        is_alike = replace(pca.fit.settings, layer=settings.layer) == settings
        is_alike &= np.array_equal(pca.fit.fitted_cells(adata), fitted)  # type: ignore[arg-type]
        is_alike &= set(fitted_columns(adata, pca, None)) == set(columns)
        return is_alike and state_of_values(adata, pca, settings.layer) == "same"

    stored = (
        read_embedding(adata, key) for key, _ in entries_by(adata, "pca_svd") if holds_embedding(adata, key)
    )
    if found := next(filter(is_wanted, stored), None):
        return described(adata, found, fitted)
    source = read_matrix(adata, settings.layer, columns)
    source = source if fitted is None else select_rows(source, fitted)
    pca = fit_pca(source, settings.recipe(adata, fitted)[0], component_count(None, source.shape, n_comps))
    info = {"variance": pca.variance, "variance_ratio": pca.variance / pca.total_variance}
    own = read_embedding(
        AnnData(obsm={"X_pca": pca.scores}, uns={"pca": info}, shape=(len(pca.scores), 0)), "pca"
    )
    if fitted is None:
        return replace(own, n_left_out=0)
    scores = np.zeros((adata.n_obs, own.n_comps), pca.scores.dtype)
    scores[fitted] = pca.scores
    return described(adata, replace(own, all_scores=scores), fitted)
