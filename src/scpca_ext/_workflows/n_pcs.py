"""The rules of `tl.choose_n_pcs`, applied to a stored fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._methods.n_pcs import scree_rules
from scpca_ext._methods.n_pcs.scree_rules import NoChoiceError
from scpca_ext._slots.embedding import Embedding, described, read_embedding
from scpca_ext._slots.keys import holds_embedding
from scpca_ext._util import log
from scpca_ext._util.arguments import require_choice

from .fitted import require_current
from .genes import all_loadings
from .parallel_analysis import current_parallel, describe

RULES = ("parallel", "elbow", "cumulative", "gavish_donoho", "purpose")


def choose(adata: AnnData, rule: str, key: str, threshold: float = 0.8, purpose: str = "neighbors") -> int:
    """Apply a rule. The result is at least 1, and no more than the stored components."""
    require_choice("method", rule, RULES)
    require_choice("purpose", purpose, ["view", "neighbors", "integration"])
    if rule == "purpose":
        return _for_purpose(adata, key, purpose)
    if rule == "parallel":
        return _above_noise(current_parallel(adata, key))
    return _from_variances(adata, read_embedding(adata, key), rule, threshold)


def _above_noise(result: Mapping[str, Any]) -> int:
    otherwise = "or use method='purpose' for the customary number"
    if not result["n_pcs"] and result["rank"]:
        raise NoChoiceError(
            f"In the standardised data, {describe(result)}, but none of the stored components carries that. "
            f"Fit again with scale=True, {otherwise}."
        )
    if not result["n_pcs"]:
        raise NoChoiceError(
            "There is nothing to pass on, because no component stands above noise. "
            f"Check the normalisation and the choice of genes, {otherwise}."
        )
    if result["capped"]:
        log.warn(
            "Every component that was tested stands above noise, so this number is only a lower bound. "
            "Fit again with a larger n_comps to find the end."
        )
    return int(result["n_pcs"])


def _for_purpose(adata: AnnData, key: str, purpose: str) -> int:
    """Give the customary number, also where no signal is found, or where none can be counted."""
    embedding = described(adata, key, quietly=True) if holds_embedding(adata, key) else None
    if embedding and embedding.method != "pca":
        return scree_rules.for_purpose(embedding.score_variance, 0, purpose)
    result = current_parallel(adata, key)
    if not result["rank"]:
        log.notice("No component stands above noise, so clusters found on these may be chance.")
    embedding = embedding or described(adata, result["params"]["key"], quietly=True)
    return scree_rules.for_purpose(embedding.score_variance, int(result["n_pcs"]), purpose)


def _from_variances(adata: AnnData, embedding: Embedding, rule: str, threshold: float) -> int:
    ratios = embedding.variance_ratio
    variances = embedding.statistic("variance")
    require_current(embedding)
    if rule == "elbow":
        return scree_rules.elbow(embedding.fitted_variance)
    if ratios is None or variances is None:
        raise NoChoiceError(
            f"obsm[{embedding.keys.obsm!r}] has no stored shares of variance. Use method='elbow'."
        )
    if rule == "cumulative":
        return scree_rules.cumulative(ratios, threshold)
    n_fitted = embedding.fit.n_fitted or len(embedding.scores)
    shape = int(n_fitted), int(all_loadings(adata, embedding)[0].any(axis=1).sum())
    # The threshold rests on all the fit's variances, also those of columns that have been dropped.
    rank = scree_rules.gavish_donoho(
        np.asarray(embedding.fit.result("variance"), float), variances[0] / ratios[0], shape
    )
    if count := embedding.columns_up_to(rank):
        return count
    raise NoChoiceError(
        "No component exceeds the Gavish–Donoho threshold, which can miss weak signal. Use method='parallel'."
    )
