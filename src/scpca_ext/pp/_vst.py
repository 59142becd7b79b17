import numpy as np
from anndata import AnnData

from scpca_ext._slots import origin
from scpca_ext._slots.call import computing
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.values import stabilized


@shared_parameters
def vst(
    adata: AnnData,
    *,
    layer: str | None = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Write the values of `normalize='vst'` to a new dense layer, for :func:`correct_batch` or a heat map.

    A PCA alone does not need this: pass `normalize='vst'` to :func:`~scpca_ext.tl.pca_svd`.

    Parameters
    ----------
    adata
        Bulk or pseudobulk samples x genes, with raw counts.
    {layer, key_added, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `layers['vst']`, which is close to log2 of the normalised counts where those
    are large.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> bulk = sx.pp.pseudobulk(sx.datasets.simulate_cells(3000, 500, n_donors=12), "donor")
    >>> sx.pp.vst(bulk)
    >>> sx.pp.correct_batch(bulk, "batch", layer="vst")
    """
    with computing("vst", adata, n_jobs=n_jobs, copy=copy, key_added=key_added) as call:
        call.write("layers", key_added or "vst", stabilized(adata, layer))
        record = origin.of_matrix(adata, layer, np.arange(adata.n_vars))
        call.write_entry({"params": {"layer": layer}, "origin": record})
    return call.result
