"""The numbers behind the diagnostic plots. They are computed afresh, so a plot is never stale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.stats.association import associate
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.entries import stored_params
from scpca_ext._util import parallel
from scpca_ext.get._variance import variance_table

from .association import association_result
from .batch import batch_result


def association(
    adata: AnnData, keys: str | Sequence[str] | None, key: str | None, **options: Any
) -> dict[str, Any]:
    """Associate, with the arguments of the stored `tl.pc_association` for any that are left out."""
    given = {
        name: value for name, value in {"keys": keys, "key": key, **options}.items() if value is not None
    }
    settings: dict[str, Any] = {"key": "pca", **stored_params(adata, "pc_association"), **given}
    embedding = read_embedding(adata, settings["key"])
    settings["n_pcs"] = min(settings.get("n_pcs") or embedding.n_comps, embedding.n_comps)
    with parallel.threads(None):
        return association_result(adata, **settings) | {"names": variance_table(embedding)["name"].tolist()}


def batch_verdict(
    adata: AnnData, batch_key: str, colors: Sequence[str], key: str, sample_key: str | None
) -> dict[str, Any]:
    """Check batch against the first `obs` column among the colours, or against one that it is confounded with."""
    biology: list[str | None] = [name for name in colors if name in adata.obs.columns and name != batch_key]
    with parallel.threads(None):
        results = [
            batch_result(adata, batch_key, name, key=key, sample_key=sample_key) for name in biology or [None]
        ]
    return next((result for result in results if result["verdict"] == "confounded"), results[0])


def explained_shares(scores: pd.DataFrame, colors: Sequence[pd.Series]) -> list[np.ndarray]:
    """Return the R² of each colour, as `sample_values` gives it, on each column of scores."""

    def as_covariate(values: pd.Series) -> Covariate:
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return Covariate(values.name, values.to_numpy())
        return Covariate(values.name, values.cat.codes.to_numpy(np.intp), tuple(values.cat.categories)).take(
            slice(None)
        )

    with parallel.threads(None):
        return [
            effect.r2 for effect in associate(scores.to_numpy(), [as_covariate(values) for values in colors])
        ]
