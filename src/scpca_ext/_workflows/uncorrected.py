"""Going back behind a batch correction, so that a test can put batch in its model instead.

A correction that protects a variable also protects the noise that looks like it (Nygaard, Rødland and Hovig
2016), and any correction uses up degrees of freedom. Tests on its output find groups that are not there.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from anndata import AnnData

from scpca_ext._methods.pca.fit import fit_pca
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.annotations import factor, surviving
from scpca_ext._slots.correction import Correction, correction_behind, correction_of
from scpca_ext._slots.embedding import Embedding
from scpca_ext._slots.matrix import read_matrix
from scpca_ext._slots.pca import read_recipe
from scpca_ext._util.types import Array

from .fitted import pca_recipe, regressing_batch

_NOTICEABLE = 0.005  # Losing a smaller share of the degrees of freedom does not move a p-value.


@dataclass(frozen=True)
class Testable:
    """What to test in place of the input, and what the model must then hold."""

    layer: str | None = None
    scores: Array | None = None
    """Of a PCA that was fitted again, with its loadings."""
    loadings: Array | None = None
    covariates: list[Covariate] = field(default_factory=list)
    remark: str = ""
    """What was done about a correction, as a sentence."""
    obstacle: str = ""
    """Why no test is valid, if none is."""


def is_noticeable(removed: list[Covariate], n_units: int) -> bool:
    """Tell whether removing these columns cost enough degrees of freedom to matter."""
    return sum(max(1, covariate.n_levels - 1) for covariate in removed) > _NOTICEABLE * n_units


def testable_layer(adata: AnnData, layer: str | None, is_euclidean: bool) -> Testable:
    """Find the values to test for `X` or a layer."""
    if (correction := correction_of(adata, layer)) is None:
        return Testable(layer)
    # limma only shifts each batch, and a linear model with batch in it does not see that.
    return _for_correction(adata, correction, layer, is_euclidean and correction.method == "limma")


def testable_embedding(adata: AnnData, embedding: Embedding, n_comps: int, n_units: int) -> Testable:
    """Find the scores to test for an embedding's leading components."""
    regressed = surviving(adata, embedding.params.get("regress_out", ()))
    regressed = regressed if is_noticeable(regressed, n_units) else []
    if (correction := correction_behind(adata, embedding)) is None:
        return Testable(covariates=regressed)
    is_pca = embedding.method == "pca" and embedding.loadings is not None
    if not (is_pca and correction.keep):  # Components that no label has shaped can be tested as they are.
        correction = replace(correction, has_uncorrected=False)
    layer = embedding.params.get("layer")
    found = _for_correction(adata, correction, layer, is_pca and correction.method == "limma")
    found = replace(found, covariates=[*found.covariates, *regressed])
    if found.obstacle or not correction.keep:
        return found
    scores, loadings = _pca_within_batches(adata, embedding, found.layer, correction.batch_key, n_comps)
    remark = f"{found.remark} The PCA was fitted again for that."
    return replace(found, scores=scores, loadings=loadings, remark=remark)


def _for_correction(adata: AnnData, correction: Correction, layer: str | None, hides_shift: bool) -> Testable:
    made = f"{correction.summary}, which can by itself set groups apart"
    if correction.batch_key not in adata.obs.columns:
        return Testable(layer, obstacle=f"{made}, and that column is gone from obs. Put it back.")
    batch = [factor(adata, correction.batch_key)]
    if correction.has_uncorrected:
        remark = f"{made}, so the uncorrected values were used, with {correction.batch_key!r} in the model."
        return Testable(correction.uncorrected_layer, covariates=batch, remark=remark)
    if hides_shift or not correction.keep:
        remark = f"{made}, so {correction.batch_key!r} is in the model."
        return Testable(layer, covariates=batch, remark=remark)
    remedy = f"Use the uncorrected values, or a PCA of them, and name {correction.batch_key!r} in the call."
    return Testable(layer, obstacle=f"{made}, and that cannot be undone here. {remedy}")


def _pca_within_batches(
    adata: AnnData, fit: Embedding, layer: str | None, batch_key: str, n_comps: int
) -> tuple[Array, Array]:
    """Repeat a PCA with batch regressed out. It sees no labels, so it cannot turn towards them."""
    recipe = pca_recipe(adata, fit)
    params = regressing_batch(recipe.params, batch_key) | {"zero_center": True}
    source = read_matrix(adata, layer, recipe.columns)
    pca = fit_pca(source, read_recipe(adata, params)[0], min(n_comps, *source.shape))
    loadings = np.zeros((adata.n_vars, pca.loadings.shape[1]))
    loadings[recipe.columns] = pca.loadings
    return pca.scores, loadings
