import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.embedding import Embedding, read_embedding
from scpca_ext._util import log
from scpca_ext._util.docs import shared_parameters


@shared_parameters
def variance(adata: AnnData, *, key: str = "pca") -> pd.DataFrame:
    """Tabulate each component's variance and its share of the total.

    Parameters
    ----------
    {adata, key}

    Returns
    -------
    One row per component, indexed from 1, with `name`, `variance`, `variance_ratio`, `cumulative_ratio`
    and `current`. `current` is false, with a warning, if samples or features have changed since the fit:
    the numbers then describe the fit. For an embedding with no stored total, such as Harmony's, the shares
    are of the variance within it; `attrs['denominator']` says which.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 3)
    >>> sx.get.variance(adata)["name"].tolist()
    ['PC1', 'PC2', 'PC3']
    """
    embedding = read_embedding(adata, key)
    table = variance_table(embedding)
    if not table["current"].all():
        log.warn(
            f"Samples, features or scores have changed since uns[{embedding.keys.uns!r}] was fitted, so "
            "these variances describe the fit and not the present data. Refit to update them."
        )
    return table


def variance_table(embedding: Embedding) -> pd.DataFrame:
    """Build the table of :func:`variance`."""
    variances = embedding.statistic("variance")
    ratio = embedding.variance_ratio
    if variances is None or ratio is None:
        variances = embedding.score_variance
    table = pd.DataFrame(
        {
            "name": [embedding.axis_name(i + 1) for i in range(embedding.n_comps)],
            "variance": variances,
            "variance_ratio": variances / variances.sum() if ratio is None else ratio,
        },
        index=pd.Index(np.arange(1, embedding.n_comps + 1), name="component"),
    )
    table["cumulative_ratio"] = table["variance_ratio"].cumsum()
    table["current"] = ratio is None or embedding.is_current
    table.attrs["denominator"] = "variance in the embedding" if ratio is None else embedding.denominator
    return table


def plotted_variance(adata: AnnData, n_pcs: int | None, key: str) -> pd.DataFrame:
    """Tabulate the leading components for a plot, which marks stale shares itself."""
    embedding = read_embedding(adata, key)
    return variance_table(embedding).iloc[: embedding.leading(n_pcs).shape[1]]
