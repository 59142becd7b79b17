from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.annotations import feature_labels
from scpca_ext._slots.derived import current_stability
from scpca_ext._slots.embedding import Key, read_embedding
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array
from scpca_ext._workflows.genes import all_loadings


@shared_parameters
def top_loadings(
    adata: AnnData,
    components: int | Sequence[int] | None = None,
    *,
    n_genes: int = 20,
    per_sign: bool = False,
    gene_symbols: str | None = None,
    key: Key = "pca",
) -> pd.DataFrame:
    """List the features with the largest loadings, of either sign.

    Parameters
    ----------
    {adata}
    components
        One or several components, numbered from 1. By default, all.
    n_genes
        How many features to list for each component. Features with a loading of zero are never listed.
    per_sign
        List `n_genes` at each end, in place of the `n_genes` of largest magnitude.
    {gene_symbols, key}

    Returns
    -------
    One row per component and feature, by falling magnitude: `component`, `rank`, `gene` (the symbol, if
    there is one), `var_name`, `position` (in `var`; -1 for a gene that only `raw` has) and `loading`. After
    :func:`~scpca_ext.tl.pc_stability`, also the `low` and `high` ends of its 95% interval.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 3)
    >>> len(sx.get.top_loadings(adata, 1))
    20
    """
    embedding = read_embedding(adata, key)
    loadings, genes, positions = all_loadings(adata, embedding)
    labels = feature_labels(genes, gene_symbols)
    require_count("n_genes", n_genes)
    if not embedding.has_same_features and genes is adata:
        log.warn("Features of the fit have been removed from adata since; only those that remain are listed.")
    tables, stability = [], current_stability(adata, embedding)
    for column in range(loadings.shape[1]) if components is None else embedding.columns(components):
        values = loadings[:, column]
        order = np.argsort(-np.abs(values), kind="stable")
        ends = [values[order] > 0, values[order] < 0] if per_sign else [values[order] != 0]
        top = order[np.sort(np.concatenate([np.flatnonzero(end)[:n_genes] for end in ends]))]
        table = {"component": column + 1, "rank": np.arange(1, len(top) + 1), "gene": labels[top]}
        table |= {"var_name": genes.var_names[top], "position": positions[top], "loading": values[top]}
        if stability:
            margins = _margins_of(stability, column, values[top])
            table |= {"low": values[top] - margins, "high": values[top] + margins}
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def _margins_of(entry: Mapping[str, Any], column: int, loadings: Array) -> Array:
    """Find the margins of error of some genes by their loadings, which follow them through renaming and subsetting."""
    if column >= entry["margins"].shape[1]:
        return np.full(len(loadings), np.nan)
    margins = pd.Series(entry["margins"][:, column], entry["loadings"][:, column])
    return margins[~margins.index.duplicated()].reindex(loadings).to_numpy()
