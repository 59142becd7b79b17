from typing import Literal

import numpy as np
from anndata import AnnData

from scpca_ext._methods.counts.checks import require_counts
from scpca_ext._methods.counts.prepare import require_target_sum
from scpca_ext._methods.counts.variable_genes import FLAVORS, variable_genes
from scpca_ext._slots.annotations import factor
from scpca_ext._slots.call import annotating
from scpca_ext._slots.matrix import (
    CellMask,
    Features,
    counted_features,
    matrix_name,
    read_counts,
    select_cells,
)
from scpca_ext._util import log
from scpca_ext._util.arguments import require_choice, require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array


@shared_parameters
def highly_variable_genes(
    adata: AnnData,
    n_top_genes: int = 2000,
    *,
    flavor: Literal["seurat", "seurat_v3", "pearson_residuals"] = "seurat",
    batch_key: str | None = None,
    target_sum: float | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_obs: CellMask = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Mark variable genes from raw counts, as Scanpy's function of this name does, on any storage.

    Parameters
    ----------
    {adata}
    n_top_genes
        How many to mark.
    flavor
        `'seurat'` is Scanpy's default after `sc.pp.normalize_total` and `sc.pp.log1p`, and takes one pass. The
        others take two. `'seurat_v3'` needs scikit-misc.
    batch_key
        An `obs` column. Genes are then chosen within each batch, and those chosen in most batches come first.
    target_sum
        For `'seurat'`, the total that each cell is scaled to. By default, the median.
    {layer, use_raw}
    mask_obs
        The cells to look at: a boolean `obs` column, a boolean array, or a Series aligned by name.
    {n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `uns['hvg']`, and Scanpy's columns of `var`: `highly_variable`, `means`, and

    `'seurat'`
        `dispersions` and `dispersions_norm`.
    `'seurat_v3'`
        `variances`, `variances_norm` and `highly_variable_rank`.
    `'pearson_residuals'`
        `variances`, `residual_variances` and `highly_variable_rank`. For Scanpy's plot, also `dispersions`, the
        variance over the mean, and the residual variances again as `dispersions_norm`.

    With `batch_key`, also `highly_variable_nbatches` and, except for `'seurat_v3'`, `highly_variable_intersection`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.pp.highly_variable_genes(adata, 50)
    >>> int(adata.var["highly_variable"].sum())
    50
    """
    with annotating("variable genes", adata, n_jobs=n_jobs, copy=copy) as call:
        require_choice("flavor", flavor, FLAVORS)
        require_count("n_top_genes", n_top_genes)
        require_target_sum(target_sum)
        if target_sum is not None and flavor != "seurat":
            raise ValueError("target_sum applies to flavor='seurat' only. Leave it out.")
        name = matrix_name(layer, use_raw)
        groups = _batches(adata, batch_key, select_cells(adata, mask_obs))
        counted = counted_features(adata, name)
        require_counts(counts := read_counts(adata, name, counted))

        table = variable_genes(
            counts, groups, flavor, n_top_genes, target_sum, is_batched=batch_key is not None
        )

        genes = Features.at(adata, name, np.arange(len(table)) if counted is None else counted, None)
        if n_absent := int(table["highly_variable"][genes.in_var < 0].sum()):
            log.warn(
                f"{n_absent:,} of the chosen genes are in `raw` but not in `var`, where they cannot be marked. "
                "To fit on all of them, pass n_top_genes and use_raw=True to the fit."
            )
        for column, values in table.items():
            call.write("var", str(column), genes.expand(values.to_numpy()))
        call.write("uns", "hvg", {"flavor": flavor})
    return call.result


def _batches(adata: AnnData, batch_key: str | None, chosen: Array | None) -> Array:
    """Code each cell's batch, with -1 for cells that are left out."""
    rows = np.arange(adata.n_obs) if chosen is None else np.flatnonzero(chosen)
    groups = np.full(adata.n_obs, -1)
    groups[rows] = 0 if batch_key is None else factor(adata, batch_key).take(rows).complete().values
    if np.bincount(groups[rows], minlength=1).min() < 2:
        where = "" if batch_key is None else f" in each batch of obs[{batch_key!r}]"
        raise ValueError(f"A variance needs at least 2 cells{where}. Leave out smaller ones with `mask_obs`.")
    return groups
