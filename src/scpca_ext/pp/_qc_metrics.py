from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from scpca_ext._methods.counts.quality import quality
from scpca_ext._slots.call import annotating
from scpca_ext._slots.matrix import Features, matrix_name, read_counts, resolve_mask
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array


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
        Boolean `var` columns that mark sets of genes, such as the mitochondrial ones. With `use_raw`, they must
        be columns of `raw.var` unless `var` has all the genes of `raw`.
    {layer, use_raw, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obs`
        `total_counts`, `n_genes_by_counts`, and for each set `total_counts_<name>` and `pct_counts_<name>`,
        which is 0 for an empty cell.
    `var`
        `total_counts`, `mean_counts`, `n_cells_by_counts` and `pct_dropout_by_counts`. With `use_raw`, they
        are NaN for a gene that `raw` does not have by that name.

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
        counts = read_counts(adata, name)
        genes = Features.at(adata, name, np.arange(counts.shape[1]), None)
        gene_sets = {key: _members(adata, key, name, int((genes.in_var < 0).sum())) for key in as_list(qc_vars)}

        by_cell, by_gene = quality(counts, gene_sets)

        is_counted = genes.expand(np.ones(counts.shape[1], bool))
        if not is_counted.all():
            log.notice(
                f"{(~is_counted).sum():,} genes of `var` are not in `raw` by name. Their metrics are NaN."
            )
        for column, values in by_cell.items():
            call.write("obs", column, values)
        for column, values in by_gene.items():
            expanded = genes.expand(values)
            call.write(
                "var", column, expanded if is_counted.all() else np.where(is_counted, expanded, np.nan)
            )
    return call.result


def _members(adata: AnnData, key: str, layer: str | None, n_unnamed: int) -> Array:
    """Find a set among the counted genes. If `var` does not name them all, it cannot say which are in the set."""
    if not n_unnamed:
        return np.flatnonzero(resolve_mask(adata, key, layer)[1])
    if key not in adata.raw.var.columns:
        raise ValueError(
            f"{n_unnamed:,} genes of `raw` are not in `var` by name, so var[{key!r}] cannot say whether they are in "
            f"the set. Mark it in `adata.raw.var[{key!r}]`, from `adata.raw.var_names`."
        )
    return np.flatnonzero(resolve_mask(adata.raw, key, None)[1])
