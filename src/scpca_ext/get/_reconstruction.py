from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.pca.fit import reconstruct
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.model import read_model
from scpca_ext._slots.selection import positions
from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.log import listing
from scpca_ext._util.memory import require_memory
from scpca_ext._workflows.fitted import fitted_layer


@shared_parameters
def reconstruction(
    adata: AnnData, n_pcs: int | None = None, *, cells: Any = None, genes: Any = None, key: str = "pca"
) -> pd.DataFrame:
    """Rebuild the matrix from the leading components of :func:`~scpca_ext.tl.pca_svd`.

    In standardised units this is the best approximation of its rank (Eckart–Young). It is returned in
    the input's units: scaled back, with the means and any regressed effects added again. After
    `normalize`, those are the normalised values, not counts.

    Parameters
    ----------
    {adata}
    n_pcs
        The rank. By default, all stored components.
    cells, genes
        Names, positions, a mask or a slice. By default, all samples and all features of the fit.
    {key}

    Returns
    -------
    A dense table of samples x features.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 10)
    >>> sx.get.reconstruction(adata, 5, cells=slice(4), genes=["gene1", "gene7"]).shape
    (4, 2)
    """
    embedding = read_embedding(adata, key)
    model = read_model(adata, embedding)
    if adata.n_obs > (embedding.fit.n_obs or 0):
        fitted_layer(adata, embedding)  # Refuses added cells that have scores of another fit.
    scores = embedding.leading(n_pcs)
    rows = positions(adata.obs_names, cells, "cells")
    fitted = pd.Index(model.present_names(adata.var_names))
    if genes is not None and (isinstance(genes, slice) or np.asarray(genes).dtype.kind in "biu"):
        genes = adata.var_names[positions(adata.var_names, genes, "genes")]
    if genes is not None and len(outside := pd.Index(np.atleast_1d(genes)).difference(fitted)):
        raise KeyError(
            f"The fit did not use {listing(outside)}. Choose among its features, or refit with mask_var=None."
        )
    columns = positions(fitted, genes, "genes")
    require_memory(
        8 * len(rows) * len(columns),
        f"A dense {len(rows):,} x {len(columns):,} table",
        "Choose `cells` and `genes`.",
    )
    loadings = model.loadings[columns, : scores.shape[1]]
    design = model.design(adata, rows, were_scored=True)
    with parallel.threads(None):
        values = reconstruct(scores[rows], model.scaling.select(columns), design, loadings)
    return pd.DataFrame(values, index=adata.obs_names[rows], columns=fitted[columns], copy=False)
