"""The entry of `tl.pc_association`, which plots also compute for themselves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.stats.association import Association, associate, why_unusable
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._methods.stats.sample_test import permute_samples
from scpca_ext._slots import annotations
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._util import parallel
from scpca_ext._util.arguments import as_list, require_count
from scpca_ext._util.types import Seed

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

    embedding = read_embedding(adata, key)
    batches = as_list(batch_key)
    scores = embedding.leading(n_pcs)
    random = np.random.default_rng(rng)
    require_count("n_permutations", n_permutations)
    covariates, skipped = _covariates(adata, keys, batches, sample_key)
    tables = [_table(*pair) for pair in zip(covariates, associate(scores, covariates), strict=True)]
    if sample_key is not None:
        samples = annotations.factor(adata, sample_key)
        for table, covariate in zip(tables, covariates, strict=True):
            test = permute_samples(scores, covariate, samples, n_permutations, random)
            table["pvalue"], table["min_pvalue"] = test.pvalues, test.min_pvalue

    variances = embedding.leading_variances(scores.shape[1])
    ranking = pd.DataFrame({"covariate": [covariate.name for covariate in covariates]})
    for name in ("r2", "adj_r2"):
        ranking[f"weighted_{name}"] = [np.average(table[name], weights=variances) for table in tables]
    ranking = ranking.sort_values("weighted_r2", ascending=False, kind="stable")
    whole = pd.concat([tables[index] for index in ranking.index], ignore_index=True)
    whole["padj"] = false_discovery_control(whole["pvalue"])
    params = {"key": key, "n_pcs": n_pcs, "batch_key": batches, "sample_key": sample_key}
    return {
        "params": params | {"keys": None if keys is None else as_list(keys)},
        "table": whole,
        "ranking": ranking.reset_index(drop=True),
        "denominator": f"variance in the first {scores.shape[1]} components of {embedding.keys.obsm}",
        "skipped": skipped,
        "fingerprint": embedding.fingerprint,
    }


def _table(covariate: Covariate, effect: Association) -> pd.DataFrame:
    columns = {
        "covariate": covariate.name,
        "pc": np.arange(1, len(effect.r2) + 1),
        "r2": effect.r2,
        "adj_r2": effect.adjusted_r2,
        "pvalue": effect.pvalues,
        "padj": np.nan,
        "n": effect.n_samples,
        "kind": "numeric" if covariate.levels is None else "categorical",
    }
    return pd.DataFrame(columns)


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

    names = as_list([*batches, *(adata.obs.columns if keys is None else as_list(keys))])
    results = parallel.run(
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
