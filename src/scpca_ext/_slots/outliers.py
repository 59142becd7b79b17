"""Where `tl.outliers` keeps its result."""

from collections.abc import Mapping
from typing import Any

from anndata import AnnData

from .embedding import Embedding
from .entries import entries_by
from .keys import OUTLIER_COLUMNS


def outlier_columns(adata: AnnData) -> set[str]:
    """Name the columns of obs that searches for outliers wrote."""
    keys = [key for key, _ in entries_by(adata, "outliers")]
    return {
        f"{prefix}_{name}"
        for key in keys
        for prefix in (key, key.removesuffix("_outliers"))
        for name in OUTLIER_COLUMNS
    }


def stored_outliers(adata: AnnData, embedding: Embedding) -> Mapping[str, Any] | None:
    """Find a result, under any key, for these very scores."""
    entries = (entry for _, entry in entries_by(adata, "outliers"))
    return next((entry for entry in entries if entry["fingerprint"] == embedding.fingerprint), None)
