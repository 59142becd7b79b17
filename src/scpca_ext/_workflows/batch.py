"""The entry of `tl.batch_check`, which plots also compute for themselves."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.batch.verdict import check_batch
from scpca_ext._slots import annotations
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Seed

from .association import PERMUTATIONS

BATCH_COMPONENTS = 20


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
        embedding.leading_variances(scores.shape[1]),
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
        "origin": embedding.as_origin(),
    }
