"""What to colour samples by."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots import annotations, columns
from scpca_ext._util.log import listing
from scpca_ext._workflows.genes import Genes

_LEGEND_VALUES = 10


def sample_values(
    adata: AnnData,
    key: str,
    *,
    fit_key: str = "pca",
    categorical: bool = False,
    layer: str | None = None,
    gene_symbols: str | None = None,
) -> pd.Series:
    """Read an `obs` column or a feature, as floats or as a categorical of text labels.

    Without `layer`, a feature is normalised as it was for the embedding `fit_key`, if that was fitted from counts.
    `attrs['colors']` has the stored colour of each category, if there are any.
    """
    if key not in adata.obs.columns:
        genes = Genes.to_colour(adata, fit_key, layer)
        matches = np.flatnonzero(annotations.feature_labels(genes.owner, gene_symbols) == key)
        if len(matches) > 1:
            raise ValueError(
                f"{key!r} names several features: {listing(genes.owner.var_names[matches])}. Use one of those."
            )
        if len(matches):
            return pd.Series(genes.values(matches)[:, 0], name=key)
    column = annotations.column(adata, "obs", key)
    kind = "labels" if categorical else columns.reading(column)
    # A legend in order and a colour bar both show either reading, so take whichever is easier to read.
    if kind == "numbers" or (kind == "either" and column.nunique() > _LEGEND_VALUES):
        numbers = pd.Series(columns.as_numbers(column), name=key)
        numbers.attrs["is_date"] = columns.holds_dates(column)
        return numbers
    values = pd.Series(columns.as_labels(column), name=key)
    if len(colors := annotations.stored_colors(adata, key)) >= len(values.cat.categories):
        values.attrs["colors"] = colors
    return values
