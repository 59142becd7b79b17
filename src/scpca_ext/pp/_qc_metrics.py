from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from scpca_ext._methods.counts.quality import quality
from scpca_ext._slots.call import annotating
from scpca_ext._slots.matrix import Features, matrix_name, read_counts, resolve_mask
from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters


@shared_parameters
def qc_metrics(
    adata: AnnData,
    qc_vars: str | Sequence[str] = (),
    *,
    layer: str | None = None,
    use_raw: bool = False,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Compute the main columns of `sc.pp.calculate_qc_metrics` in one pass, on any storage.

    Parameters
    ----------
    {adata}
    qc_vars
        Boolean `var` columns that mark sets of genes, such as the mitochondrial ones.
    {layer, use_raw, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obs`
        `total_counts`, `n_genes_by_counts`, and for each set `total_counts_<name>` and `pct_counts_<name>`,
        which is 0 for an empty cell.
    `var`
        `total_counts`, `mean_counts`, `n_cells_by_counts` and `pct_dropout_by_counts`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.pbmc_facs()
    >>> adata.var["mt"] = adata.var_names.str.startswith("MT-")
    >>> sx.pp.qc_metrics(adata, "mt")
    >>> bool(adata.obs["pct_counts_mt"].median() < 5)
    True
    """
    with annotating("QC metrics", adata, n_jobs=n_jobs, copy=copy) as call:
        name = matrix_name(layer, use_raw)
        gene_sets = {key: np.flatnonzero(resolve_mask(adata, key, name)[1]) for key in as_list(qc_vars)}

        by_cell, by_gene = quality(counts := read_counts(adata, name), gene_sets)

        genes = Features.at(adata, name, np.arange(counts.shape[1]), None)
        for column, values in by_cell.items():
            call.write("obs", column, values)
        for column, values in by_gene.items():
            call.write("var", column, genes.expand(values))
    return call.result
