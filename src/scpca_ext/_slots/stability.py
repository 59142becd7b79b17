"""The entry of `tl.pc_stability`, read only while it describes the present scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._util.types import Array

from .annotations import factor
from .embedding import Embedding
from .entries import entries_by
from .origin import digest


def current_stability(adata: AnnData, fit: Embedding) -> Mapping[str, Any] | None:
    """Find an entry, under any key, that was made of these scores and of the units as they are now."""
    for _, entry in entries_by(adata, "pc_stability"):
        name = entry["params"].get("sample_key")
        if entry["fingerprint"] == fit.fingerprint and (
            name not in adata.obs.columns or entry["origin"]["units"] == units_digest(adata, name)
        ):
            return entry
    return None


def units_digest(adata: AnnData, sample_key: str | None) -> str:
    """Identify how the rows are grouped, whatever the groups are called."""
    return digest(sample_key and pd.factorize(factor(adata, sample_key).values)[0])


def margins_of(entry: Mapping[str, Any], column: int, loadings: Array) -> Array:
    """Find the margins of error of some genes by their loadings, which follow them through renaming and subsetting."""
    if column >= entry["margins"].shape[1]:
        return np.full(len(loadings), np.nan)
    margins = pd.Series(entry["margins"][:, column], entry["loadings"][:, column])
    return margins[~margins.index.duplicated()].reindex(loadings).to_numpy()
