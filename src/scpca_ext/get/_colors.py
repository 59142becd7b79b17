"""What to colour samples by."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots import annotations
from scpca_ext._slots.matrix import feature_values
from scpca_ext._util.log import listing


def sample_values(
    adata: AnnData,
    key: str,
    *,
    categorical: bool = False,
    layer: str | None = None,
    gene_symbols: str | None = None,
) -> pd.Series:
    """Read an `obs` column or a feature, as floats or as a categorical of text labels.

    `attrs['colors']` has the stored colour of each category, if there are any.
    """
    if key not in adata.obs.columns:
        matches = np.flatnonzero(annotations.feature_labels(adata, gene_symbols) == key)
        if len(matches) > 1:
            raise ValueError(
                f"{key!r} names several features: {listing(adata.var_names[matches])}. Use one of those."
            )
        if len(matches):
            return pd.Series(feature_values(adata, matches, layer)[:, 0], name=key)
    column = annotations.column(adata, "obs", key)
    if not (categorical or annotations.holds_labels(column)):
        return pd.Series(annotations.covariate(adata, key).values, name=key)
    values = pd.Series(annotations.as_labels(column), name=key)
    if len(colors := annotations.stored_colors(adata, key)) >= len(values.cat.categories):
        values.attrs["colors"] = colors
    return values
