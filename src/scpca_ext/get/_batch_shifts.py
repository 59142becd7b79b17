import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.annotations import feature_labels
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._util.arguments import require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.integration import leading_genes


@shared_parameters
def batch_shifts(
    adata: AnnData, *, n_genes: int = 10, gene_symbols: str | None = None, key: str = "integrated"
) -> pd.DataFrame:
    """List how far :func:`~scpca_ext.tl.integrate` moved each batch, and the genes behind that.

    If those are interferon or tumour genes, biology was removed: integrate with `keep` or `controls`.

    Parameters
    ----------
    {adata}
    n_genes
        How many genes to list in each direction.
    {gene_symbols}
    key
        The integration, if it has a `key_added`.

    Returns
    -------
    One row per batch, by falling shift, for the cells as they were when they were integrated:

    `n_cells`, `n_apart`
        The batch's cells, and how many of them were left apart from the other batches.
    `shift`, `relative`
        The length of its cells' mean move: in the units of the scores, and as a share of the cells' root mean
        squared distance from their centre before.
    `genes_up`, `genes_down`
        The genes that were highest and lowest in it, against the other batches, as far as that was removed. They
        are empty if the embedding had no loadings of a PCA.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(1000, 500, batch_effect=0.5)
    >>> sx.tl.pca_svd(adata, 10, normalize="log")
    >>> sx.tl.integrate(adata, "batch")
    >>> sorted(sx.get.batch_shifts(adata).index)
    ['batch 1', 'batch 2']
    """
    embedding = read_embedding(adata, key)
    if embedding.method != "integrated":
        remedy = embedding.unpaired or "Run it, or pass its `key_added` as `key`."
        raise KeyError(f"obsm[{embedding.keys.obsm!r}] is not a result of `tl.integrate`. {remedy}")
    require_count("n_genes", n_genes)
    shifts = np.asarray(embedding.fit.result("shifts"))[:, embedding.match.components] * embedding.match.signs
    table, names = embedding.fit.result("batches").astype({"batch": str}), feature_labels(adata, gene_symbols)
    table["genes_up"] = leading_genes(shifts, embedding.loadings, names, n_genes)
    table["genes_down"] = leading_genes(-shifts, embedding.loadings, names, n_genes)
    return table.set_index("batch").sort_values("shift", ascending=False, kind="stable")
