"""The numbers behind `tl.pc_association` and `tl.batch_check`, which plots also compute for themselves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext import _parallel
from scpca_ext._limits import require_count
from scpca_ext._methods.association import associate, why_unusable
from scpca_ext._methods.batch import check_batch
from scpca_ext._methods.covariates import Covariate
from scpca_ext._methods.sample_test import permute_samples
from scpca_ext._slots import annotations
from scpca_ext._slots.embedding import Embedding, read_embedding
from scpca_ext._types import Array, Seed

BATCH_COMPONENTS = 20
PERMUTATIONS = 9999
_IDENTIFIER_SAMPLE = 5000


def association_result(
    adata: AnnData,
    keys: str | Sequence[str] | None = None,
    *,
    key: str = "pca",
    n_pcs: int | None = None,
    batch_key: str | Sequence[str] | None = None,
    sample_key: str | None = None,
    n_permutations: int = PERMUTATIONS,
    rng: Seed = 0,
) -> dict[str, Any]:
    """Compute the entry of `tl.pc_association`."""
    from scipy.stats import false_discovery_control

    embedding, batches = read_embedding(adata, key), annotations.as_list(batch_key)
    scores, random = embedding.leading(n_pcs), np.random.default_rng(rng)
    require_count("n_permutations", n_permutations)
    covariates, skipped = _covariates(adata, keys, batches, sample_key)
    tables = []
    for covariate, effect in zip(covariates, associate(scores, covariates), strict=True):
        table: dict[str, Any] = {
            "covariate": covariate.name,
            "pc": np.arange(1, scores.shape[1] + 1),
            "r2": effect.r2,
        }
        table |= {
            "adj_r2": effect.adjusted_r2,
            "pvalue": effect.pvalues,
            "padj": np.nan,
            "n": effect.n_samples,
        }
        table["kind"] = "numeric" if covariate.levels is None else "categorical"
        if sample_key is not None:
            test = permute_samples(
                scores, covariate, annotations.factor(adata, sample_key), n_permutations, random
            )
            table |= {"pvalue": test.pvalues, "min_pvalue": test.min_pvalue}
        tables.append(pd.DataFrame(table))
    variances = _variances(embedding, scores)
    ranking = pd.DataFrame({"covariate": [covariate.name for covariate in covariates]})
    for name in ("r2", "adj_r2"):
        ranking[f"weighted_{name}"] = [np.average(table[name], weights=variances) for table in tables]
    ranking = ranking.sort_values("weighted_r2", ascending=False, kind="stable")
    whole = pd.concat([tables[index] for index in ranking.index], ignore_index=True)
    whole["padj"] = false_discovery_control(whole["pvalue"])
    params = {"key": key, "n_pcs": n_pcs, "batch_key": batches, "sample_key": sample_key}
    return {
        "params": params | {"keys": None if keys is None else annotations.as_list(keys)},
        "table": whole,
        "ranking": ranking.reset_index(drop=True),
        "denominator": f"variance in the first {scores.shape[1]} components of {embedding.keys.obsm}",
        "skipped": skipped,
        "fingerprint": embedding.fingerprint,
    }


def batch_result(
    adata: AnnData,
    batch_key: str,
    biology_key: str | None = None,
    *,
    key: str = "pca",
    n_pcs: int | None = None,
    sample_key: str | None = None,
    n_permutations: int = PERMUTATIONS,
    rng: Seed = 0,
) -> dict[str, Any]:
    """Compute the entry of `tl.batch_check`."""
    embedding = read_embedding(adata, key)
    scores = embedding.leading(n_pcs, BATCH_COMPONENTS)
    check = check_batch(
        scores,
        _variances(embedding, scores),
        [embedding.axis_name(i + 1) for i in range(scores.shape[1])],
        annotations.factor(adata, batch_key),
        None if biology_key is None else annotations.covariate(adata, biology_key),
        None if sample_key is None else annotations.factor(adata, sample_key),
        require_count("n_permutations", n_permutations),
        np.random.default_rng(rng),
    )
    params = {"batch_key": batch_key, "biology_key": biology_key, "key": key, "sample_key": sample_key}
    return {
        "params": params | {"n_pcs": scores.shape[1]},
        "verdict": check.verdict,
        "design": check.design,
        "message": check.message,
        "table": pd.DataFrame({"pc": np.arange(1, scores.shape[1] + 1), **check.columns}),
        "conclusive": check.is_conclusive,
        "min_pvalue": check.min_pvalue,
        "fingerprint": embedding.fingerprint,
    }


def _variances(embedding: Embedding, scores: Array) -> Array:
    variances = embedding.score_variance[: scores.shape[1]]
    if not variances.any():
        raise ValueError(f"obsm[{embedding.keys.obsm!r}] has no variance. Pass another `key`.")
    return variances


def _covariates(
    adata: AnnData, keys: str | Sequence[str] | None, batches: list[str], sample_key: str | None
) -> tuple[list[Covariate], list[str]]:
    """Read the columns asked for, or else all usable ones, with a sentence on each that is left out."""

    def read(name: str) -> Covariate:
        return annotations.covariate(adata, name, categorical=name in batches or None)

    def usable(name: str) -> Covariate | str:
        if name == sample_key:
            return "it is the sample_key"
        column = annotations.column(adata, "obs", name)
        head = column.iloc[:_IDENTIFIER_SAMPLE]
        try:
            # Spares sorting a million barcodes only to throw them away.
            if len(head) == _IDENTIFIER_SAMPLE and not annotations.is_numeric(column) and head.is_unique:
                return "it looks like an identifier"
            covariate = read(name)
        except TypeError:
            return "it holds neither labels nor numbers"
        is_identifier = covariate.n_levels > covariate.known.sum() / 2
        return why_unusable(covariate) or ("it looks like an identifier" if is_identifier else covariate)

    names = annotations.as_list(
        [*batches, *(adata.obs.columns if keys is None else annotations.as_list(keys))]
    )
    results = _parallel.run(
        lambda name: usable(name) if keys is None and name not in batches else read(name), names
    )
    skipped = [
        f"{name!r}: {result}" for name, result in zip(names, results, strict=True) if isinstance(result, str)
    ]
    if len(skipped) == len(names):
        raise ValueError(
            f"There is no obs column to test ({'; '.join(skipped) or 'none given'}). Add annotations."
        )
    return [result for result in results if isinstance(result, Covariate)], skipped
