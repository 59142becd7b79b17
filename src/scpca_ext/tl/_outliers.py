from anndata import AnnData

from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import described
from scpca_ext._slots.keys import OUTLIER_COLUMNS, find_keys
from scpca_ext._slots.matrix import require_anndata
from scpca_ext._util import log
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.outliers import for_all_samples, outliers_entry


@shared_parameters
def outliers(
    adata: AnnData,
    *,
    key: str = "pca",
    min_group: int | None = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Name the failed samples of a study: those far along its principal components, and those far from them.

    Each sample is measured against a PCA of the other ordinary samples, so one that has become PC1 is found too.
    Samples that lie apart together are named, and are flagged unless a column of `obs` explains them. It takes 5 to
    5,000 samples, of which at least two thirds must be sound.

    Parameters
    ----------
    adata
        Samples x features, with a PCA. For cells, use :func:`~scpca_ext.pp.pseudobulk` first.
    key
        The PCA whose normalisation and scaling to use. If it read counts or variable genes, the samples are judged on
        the abundant genes too. Its number of components does not matter.
    min_group
        The fewest similar samples that a column of `obs` can explain. By default 2.
    key_added
        Store the entry under this key, and begin the columns' names with it in place of the PCA's key.
    {n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obs['pca_outlier']`
        Whether the sample is flagged. Plots of the scores label those that are.
    `obs['pca_score_distance']`, `obs['pca_orthogonal_distance']`
        Its distance along and from the robust components, as a multiple of the cut-off.
    `uns['pca_outliers']`
        `message`, `n_components`, and the `table` of :func:`~scpca_ext.get.outliers`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> bulk = sx.pp.pseudobulk(sx.datasets.simulate_cells(3000, 500, n_donors=12), "donor")
    >>> bulk.X[3] = bulk.X[3, ::-1]
    >>> sx.tl.pca_svd(bulk, normalize="vst")
    >>> sx.tl.outliers(bulk)
    >>> bulk.obs_names[bulk.obs["pca_outlier"]].tolist()
    ['donor 4']
    """
    require_anndata(adata)
    prefix = find_keys(adata, key).uns if key_added is None else key_added
    entry_key = f"{prefix}_outliers" if key_added is None else key_added
    with computing("outliers", adata, n_jobs=n_jobs, copy=copy, key_added=entry_key) as call:
        pca = described(adata, key)
        entry = outliers_entry(adata, pca, min_group)
        table = for_all_samples(adata, pca, entry["table"])
        (log.notice if (entry["table"]["reason"] != "").any() else log.info)(entry["message"])
        for name in OUTLIER_COLUMNS:
            call.write("obs", f"{prefix}_{name}", table[name].to_numpy())
        call.write_entry(entry)
    return call.result
