import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.derived import current_outliers
from scpca_ext._slots.embedding import Key, described
from scpca_ext._util import parallel
from scpca_ext._workflows.outliers import for_all_samples, outliers_entry


def outliers(adata: AnnData, *, key: Key = "pca") -> pd.DataFrame:
    """Tabulate what :func:`~scpca_ext.tl.outliers` finds. A stored result is used if it is current.

    Parameters
    ----------
    adata
        Samples x features, with a PCA.
    key
        The PCA's `key_added`, if it had one.

    Returns
    -------
    A row for each sample, with `outlier`, `score_distance`, `orthogonal_distance` and `isolation` (multiples of
    their cut-offs) and `reason`. `attrs['message']` says it in words.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> bulk = sx.pp.pseudobulk(sx.datasets.simulate_cells(3000, 500, n_donors=12), "donor")
    >>> sx.tl.pca_svd(bulk, normalize="vst")
    >>> sx.get.outliers(bulk).attrs["message"]
    'None of the 12 samples is an outlier.'
    """
    pca = described(adata, key)
    with parallel.threads(None):
        entry = current_outliers(adata, pca) or outliers_entry(adata, pca, None)
    table = for_all_samples(adata, pca, entry["table"])
    table.attrs = {"message": str(entry["message"])}
    return table


def flagged_samples(adata: AnnData, key: Key) -> pd.Index | None:
    """Name the outliers, if `tl.outliers` has looked for them in these scores."""
    entry = current_outliers(adata, pca := described(adata, key, quietly=True))
    return None if entry is None else adata.obs_names[pca.rows][np.asarray(entry["table"]["outlier"], bool)]
