from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from scpca_ext._methods.counts.checks import require_counts
from scpca_ext._methods.counts.quality import quality
from scpca_ext._slots.call import annotating
from scpca_ext._slots.gene_sets import gene_families
from scpca_ext._slots.matrix import (
    RAW,
    Features,
    counted_features,
    genes_of,
    matrix_name,
    raw_in_var,
    read_counts,
    resolve_mask,
)
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array

_FAMILIES = {"mt": "mitochondrial", "ribo": "ribosomal"}


@shared_parameters
def qc_metrics(
    adata: AnnData,
    qc_vars: str | Sequence[str] = ("mt", "ribo"),
    *,
    layer: str | None = None,
    use_raw: bool = False,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Compute the main columns of `sc.pp.calculate_qc_metrics` in one pass over raw counts, on any storage.

    Where `var['feature_types']` has several kinds, only gene expression is counted.

    Parameters
    ----------
    {adata}
    qc_vars
        Boolean `var` columns that mark sets of genes. Where `'mt'` or `'ribo'` marks none, the mitochondrial or
        ribosomal genes are found by their symbols. With `use_raw`, other sets must be columns of `raw.var`, unless
        `var` has all the genes of `raw`.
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
    >>> sx.pp.qc_metrics(adata)
    >>> bool(adata.obs["pct_counts_mt"].median() < 5)
    True
    """
    with annotating("QC metrics", adata, n_jobs=n_jobs, copy=copy) as call:
        name = matrix_name(layer, use_raw)
        counted = counted_features(adata, name)
        require_counts(counts := read_counts(adata, name, counted))
        genes = Features.at(adata, name, np.arange(counts.shape[1]) if counted is None else counted, None)
        gene_sets = {
            key: np.flatnonzero(_members(adata, key, name)[genes.positions]) for key in as_list(qc_vars)
        }
        if empty := [key for key, members in gene_sets.items() if not len(members)]:
            log.notice(
                f"No gene belongs to {log.listing(empty)}, so every cell gets 0%. Check that `var` has the genes' "
                "symbols, or mark the set in a boolean column of that name."
            )

        by_cell, by_gene = quality(counts, gene_sets)

        is_counted = genes.expand(np.ones(counts.shape[1], bool))
        if name == RAW and counted is None and not is_counted.all():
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


def _members(adata: AnnData, key: str, layer: str | None) -> Array:
    """Mark a set among all genes of a matrix. If `var` does not name them all, it cannot say which are in it."""
    genes = genes_of(adata, layer)
    n_unnamed = np.count_nonzero(raw_in_var(adata) < 0) if layer == RAW else 0
    is_marked = any(
        key in one.var.columns and resolve_mask(one, key, None)[1].any() for one in (adata, genes)
    )
    if key in _FAMILIES and not is_marked:
        return gene_families(genes, None)[_FAMILIES[key]]
    if n_unnamed and key not in genes.var.columns:
        raise ValueError(
            f"{n_unnamed:,} genes of `raw` are not in `var` by name, so var[{key!r}] cannot say whether they are in "
            f"the set. Mark it in `adata.raw.var[{key!r}]`, from `adata.raw.var_names`."
        )
    return (resolve_mask(genes, key, None) if n_unnamed else resolve_mask(adata, key, layer))[1]
