from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from scpca_ext._slots import origin
from scpca_ext._slots.call import annotating
from scpca_ext._slots.entries import FORMAT_VERSION
from scpca_ext._slots.keys import RESULTS
from scpca_ext._slots.matrix import CellMask, genes_of, matrix_name, select_cells
from scpca_ext._util.arguments import as_list, require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.pseudobulk import report, summed


@shared_parameters
def pseudobulk(
    adata: AnnData,
    sample_key: str | Sequence[str],
    groupby: str | None = None,
    *,
    min_cells: int = 10,
    layer: str | None = None,
    use_raw: bool = False,
    mask_obs: CellMask = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Sum raw counts by sample, or by sample and cell type, in one pass on any storage.

    The sums are those of `sc.get.aggregate`. `adata` is not changed.

    Parameters
    ----------
    adata
        Cells x genes, with raw counts.
    sample_key
        The `obs` column of samples, or several that make a sample together, such as `['donor', 'condition']`.
    groupby
        The `obs` column of cell types. Each sample then gets one row for each type.
    min_cells
        Rows with fewer cells are left out, and reported.
    {layer, use_raw}
    mask_obs
        The cells to sum: a boolean `obs` column, a boolean array, or a Series aligned by name.
    {n_jobs}

    Returns
    -------
    A new AnnData, whose rows are named by their labels, joined with `_`:

    `X`
        The sums, as a dense float64 array.
    `obs`
        Every column that is constant within each row's cells, then `n_cells` and `total_counts`.
    `var`
        That of the cells, without `highly_variable`: other genes vary between samples.
    `uns['pseudobulk']`
        `dropped` (the rows with too few cells), `n_unlabelled` (cells with a missing label, which are left
        out) and `not_carried` (the columns that vary within a row).

    Examples
    --------
    >>> import scpca_ext as sx
    >>> cells = sx.datasets.simulate_cells(2000, 200, n_types=2, n_donors=6)
    >>> bulk = sx.pp.pseudobulk(cells, "donor", "cell_type")
    >>> bulk.obs.columns.tolist()
    ['cell_type', 'batch', 'donor', 'n_cells', 'total_counts']
    """
    result = RESULTS["pseudobulk"]
    with annotating(result.what, adata, n_jobs=n_jobs, copy=False):
        if not (samples := as_list(sample_key)):
            raise ValueError("sample_key names no column. Pass the `obs` column of samples, such as 'donor'.")
        require_count("min_cells", min_cells, 0)
        name, keys = matrix_name(layer, use_raw), as_list([*samples, *as_list(groupby)])
        bulk, left_out = summed(adata, keys, name, select_cells(adata, mask_obs), min_cells)
        report(left_out, keys, min_cells)
        params = {"sample_key": samples, "groupby": groupby, "min_cells": min_cells}
        record = origin.of_matrix(adata, name, np.arange(genes_of(adata, name).n_vars))
        bulk.uns[result.key] = left_out | {
            "params": params | {"layer": layer, "use_raw": bool(use_raw)},
            "origin": origin.of_call("pseudobulk", adata, None) | record,
            "format_version": FORMAT_VERSION,
        }
    return bulk
