"""Going back behind a batch correction, so that a test can put batch in its model instead.

A correction that protects a variable also protects the noise that looks like it (Nygaard, Rødland and Hovig
2016), and any correction uses up degrees of freedom. Tests on its output find groups that are not there.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import select_rows
from scpca_ext._methods.pca.fit import fit_pca, score_all
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.annotations import factor, surviving
from scpca_ext._slots.correction import Correction
from scpca_ext._slots.embedding import Embedding, parent_of
from scpca_ext._slots.matrix import read_matrix
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from .fitted import StaleFitError, correction_behind, fitted_columns, fitted_layer

_NOTICEABLE = 0.005  # Losing a smaller share of the degrees of freedom does not move a p-value.


@dataclass(frozen=True)
class Testable:
    """What to test in place of the input, and what the model must then hold."""

    layer: str | None = None
    scores: Array | None = None
    """Of a PCA that was fitted again, or of the one before an integration, with its loadings."""
    loadings: Array | None = None
    covariates: list[Covariate] = field(default_factory=list)
    remark: str = ""
    """What was done about a correction, as a sentence."""
    obstacle: str = ""
    """Why no test is valid, if none is."""


def is_noticeable(removed: list[Covariate], n_units: int) -> bool:
    """Tell whether removing these columns cost enough degrees of freedom to matter."""
    return sum(max(1, covariate.n_levels - 1) for covariate in removed) > _NOTICEABLE * n_units


def testable_values(
    adata: AnnData, correction: Correction | None, layer: str | None, is_euclidean: bool
) -> Testable:
    """Find the values to test in place of a matrix."""
    if correction is None:
        return Testable(layer)
    # limma only shifts each batch, and a linear model with batch in it does not see that.
    hides_shift = is_euclidean and correction.method == "limma"
    return _for_correction(
        adata, correction, correction.uncorrected_layers(adata), [layer] * hides_shift, layer
    )


def testable_embedding(adata: AnnData, embedding: Embedding, n_comps: int, n_units: int) -> Testable:
    """Find the scores to test for an embedding's leading components."""
    regressed = surviving(adata, embedding.fit.settings.regress_out)
    regressed = regressed if is_noticeable(regressed, n_units) else []
    if (correction := correction_behind(adata, embedding)) is None:
        return Testable(covariates=regressed)
    if correction.keep and embedding.method == "integrated" and (earlier := parent_of(adata, embedding)):
        return _on_earlier_scores(adata, correction, earlier, n_comps, n_units)
    # Components that no label has shaped can be tested as they are. Others are fitted again.
    can_refit = bool(correction.keep) and embedding.method == "pca" and embedding.loadings is not None
    before = correction.uncorrected_layers(adata) if can_refit else []
    shifted = (
        _layers_of(adata, embedding) if can_refit and correction.method == "limma" and not before else []
    )
    found = _for_correction(adata, correction, before, shifted, None)
    found = replace(found, covariates=[*found.covariates, *regressed])
    if found.obstacle or not correction.keep:
        return found
    scores, loadings = _pca_within_batches(adata, embedding, found.layer, correction.batch_keys, n_comps)
    remark = f"{found.remark} The PCA was fitted again for that."
    return replace(found, scores=scores, loadings=loadings, remark=remark)


def _for_correction(
    adata: AnnData,
    correction: Correction,
    before: list[str | None],
    shifted: list[str | None],
    own: str | None,
) -> Testable:
    """Choose the values from `before` if they are there, or else those whose batches were only `shifted`."""
    made, batches = (
        f"{correction.summary}, which can by itself set groups apart",
        listing(correction.batch_keys),
    )
    if correction.doubt:
        return Testable(own, obstacle=f"{made}. {correction.way_out_of_doubt}")
    if lost := [name for name in correction.batch_keys if name not in adata.obs.columns]:
        return Testable(own, obstacle=f"{made}, and {listing(lost)} is gone from obs. Put it back.")
    covariates = [factor(adata, name) for name in correction.batch_keys]
    if before:
        remark = f"{made}, so the uncorrected values were used, with {batches} in the model."
        return Testable(before[0], covariates=covariates, remark=remark)
    if shifted or not correction.keep:
        return Testable(
            [*shifted, own][0], covariates=covariates, remark=f"{made}, so {batches} is in the model."
        )
    remedy = f"Use the uncorrected values, or a PCA of them, and name {batches} in the call."
    return Testable(own, obstacle=f"{made}, and that cannot be undone here. {remedy}")


def _on_earlier_scores(
    adata: AnnData, correction: Correction, earlier: Embedding, n_comps: int, n_units: int
) -> Testable:
    found, own = (
        testable_embedding(adata, earlier, n_comps, n_units),
        _for_correction(adata, correction, [None], [], None),
    )
    if found.scores is None:
        found = replace(found, scores=earlier.all_scores[:, :n_comps], loadings=earlier.loadings)
    obstacle = own.obstacle or found.obstacle
    return replace(
        found, covariates=[*own.covariates, *found.covariates], remark=own.remark, obstacle=obstacle
    )


def _layers_of(adata: AnnData, pca: Embedding) -> list[str | None]:
    try:
        return [fitted_layer(adata, pca)]
    except StaleFitError:
        return []


def _pca_within_batches(
    adata: AnnData, stored: Embedding, layer: str | None, batch_keys: list[str], n_comps: int
) -> tuple[Array, Array]:
    """Repeat a PCA with batch regressed out. It sees no labels, so it cannot turn towards them."""
    settings = replace(stored.fit.settings.regressing(batch_keys), zero_center=True)
    columns, fitted = fitted_columns(adata, stored, layer), stored.fit.fitted_cells(adata)
    source = read_matrix(adata, layer, columns)
    to_fit = source if fitted is None else select_rows(source, fitted)
    pca = fit_pca(to_fit, settings.recipe(adata, fitted)[0], min(n_comps, *to_fit.shape))
    loadings = np.zeros((adata.n_vars, pca.loadings.shape[1]))
    loadings[columns] = pca.loadings
    if fitted is None:
        return pca.scores, loadings
    return score_all(pca, source, replace(settings, balance_by=None).recipe(adata)[0].design), loadings
