import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.outliers import stored_outliers
from scpca_ext._util import parallel
from scpca_ext._workflows.outliers import outliers_entry


def outliers(adata: AnnData, *, key: str = "pca") -> pd.DataFrame:
    """Tabulate what :func:`~scpca_ext.tl.outliers` finds. A stored result is used if it is current.

    Parameters
    ----------
    adata
        Samples x features, with a PCA.
    key
        The PCA's `key_added`, if it had one.

    Returns
    -------
    A row for each sample, with `outlier`, `score_distance` and `orthogonal_distance` (multiples of their
    cut-offs) and `reason`. `attrs['message']` says it in words.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> bulk = sx.pp.pseudobulk(sx.datasets.simulate_cells(3000, 500, n_donors=12), "donor")
    >>> sx.tl.pca_svd(bulk, normalize="vst")
    >>> sx.get.outliers(bulk).attrs["message"]
    'None of the 12 samples is an outlier.'
    """
    with parallel.threads(None):
        entry = stored_outliers(adata, read_embedding(adata, key)) or outliers_entry(adata, key, None)
    table = pd.DataFrame(entry["table"]).drop(columns="sample").set_axis(adata.obs_names)
    table.attrs = {"message": str(entry["message"])}
    return table


def flagged_samples(adata: AnnData, key: str) -> pd.Index | None:
    """Name the outliers, if `tl.outliers` has looked for them in these scores."""
    entry = stored_outliers(adata, read_embedding(adata, key))
    return None if entry is None else adata.obs_names[np.asarray(entry["table"]["outlier"], bool)]
