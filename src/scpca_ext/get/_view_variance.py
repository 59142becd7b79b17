import pandas as pd
from anndata import AnnData

from scpca_ext._slots.embedding import read_embedding
from scpca_ext._util.docs import shared_parameters


@shared_parameters
def view_variance(adata: AnnData, *, key: str = "mofa") -> pd.DataFrame:
    """Tabulate the share of each view's variance that each multi-omic factor explains.

    Parameters
    ----------
    adata
        The AnnData or MuData of :func:`~scpca_ext.tl.multiomic_factors`.
    {key}

    Returns
    -------
    Views x factors. `attrs['total']` has what all factors explain together, which is not their sum if they
    are correlated, and `attrs['current']` is false if the data have changed since the fit.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.bladder()
    >>> adata.var["half"] = ["first", "second"] * 1000
    >>> sx.tl.multiomic_factors(adata, 3, view_key="half")
    >>> sx.get.view_variance(adata).shape
    (2, 3)
    """
    embedding = read_embedding(adata, key)
    if embedding.method != "mofa" or (ratios := embedding.statistic("variance_ratio")) is None:
        remedy = embedding.unpaired or "Run `tl.multiomic_factors`, or use `pl.scree`."
        raise ValueError(f"key={key!r} has no shares of variance by view. {remedy}")
    names = [embedding.axis_name(i + 1) for i in range(len(ratios))]
    table = pd.DataFrame(ratios.T, index=list(embedding.fit.result("views")), columns=names)
    table.attrs = {
        "total": list(embedding.fit.result("total_variance_ratio")),
        "current": embedding.is_current,
    }
    return table
