"""LDA on scores that are fit for it, with every batch that could pass for a class in its model."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from scpca_ext._methods.lda import Lda, fit_lda, safe_component_count
from scpca_ext._methods.stats.accuracy import balanced_accuracy
from scpca_ext._methods.stats.covariates import Covariate, crossed
from scpca_ext._methods.stats.permutation import value_per_sample
from scpca_ext._slots.embedding import Embedding
from scpca_ext._util import log

from .uncorrected import Testable, testable_embedding


def validated_lda(
    adata: AnnData,
    embedding: Embedding,
    n_pcs: int | None,
    classes: Covariate,
    batches: Covariate | None,
    samples: Covariate | None,
    shrinkage: float | str,
    equal_priors: bool,
    random: np.random.Generator,
) -> tuple[Lda, list[str]]:
    """Fit and report. Returns the names of the batch columns that were used too."""
    named = [batches] if batches else []
    if reason := _confounding(classes, named):
        raise ValueError(f"{reason} Compare classes that share a batch, or leave `batch_key` out.")
    varying = int(np.flatnonzero(embedding.score_variance).max(initial=0)) + 1
    n_comps = embedding.leading(n_pcs, min(varying, safe_component_count(classes, batches))).shape[1]
    testable = testable_embedding(adata, embedding, n_comps, samples.n_levels if samples else adata.n_obs)
    factors = list({c.name: c.complete() for c in (*named, *testable.covariates) if c.levels}.values())
    if reason := _confounding(classes, factors):
        testable, factors = Testable(obstacle=f"{reason} Their effect was removed from the values."), named

    batches = crossed(factors) if factors else None
    values = embedding.scores if testable.scores is None else testable.scores
    values = values[:, : n_pcs or min(n_comps, safe_component_count(classes, batches))]
    basis = embedding.loadings if testable.loadings is None else testable.loadings
    basis = basis if embedding.method == "pca" else None
    lda = fit_lda(values, classes, batches, samples, basis, shrinkage, equal_priors, random)

    log.info(f"    with n_pcs={values.shape[1]}")
    if testable.obstacle:
        log.warn(f"There is no accuracy for {classes.name!r}. {testable.obstacle}")
        predicted = np.where(classes.known, -1, lda.predicted)
        lda = replace(lda, predicted=predicted, accuracy=balanced_accuracy(classes, predicted, None))
    else:
        _report(lda, classes, batches, samples, testable.remark)
    return lda, [factor.name for factor in factors]


def _confounding(classes: Covariate, factors: list[Covariate]) -> str:
    batches, known = crossed(factors) if factors else None, classes.known
    if batches is None or value_per_sample(classes.take(known), batches.take(known)) is None:
        return ""
    return f"Each batch of {batches.name!r} holds a single class, so classes cannot be told from batches."


def _report(
    lda: Lda, classes: Covariate, batches: Covariate | None, samples: Covariate | None, remark: str
) -> None:
    if remark:
        log.notice(remark)
    if len(untested := np.array(classes.levels)[np.isnan(lda.accuracy.by_class)]):
        shared = f", and that share a level of {batches.name!r}" if batches else ""
        log.warn(
            f"There is no accuracy for {log.listing(untested)}: holding out needs two "
            f"classes that each have more than a single {samples.name if samples else 'sample'}{shared}."
        )
    log.info(f"    held-out accuracy {lda.accuracy.mean:.1%}, chance {lda.accuracy.chance:.1%}")
