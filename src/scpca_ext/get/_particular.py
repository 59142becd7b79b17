"""Tables that are particular to one method."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._docs import shared_parameters
from scpca_ext._limits import require_count
from scpca_ext._slots.annotations import as_labels, column
from scpca_ext._slots.embedding import read_embedding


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
    if embedding.method != "mofa":
        raise ValueError(f"key={key!r} has no views. Run `tl.multiomic_factors`, or use `pl.scree`.")
    ratios = np.asarray(embedding.info["variance_ratio"]).T
    names = [embedding.axis_name(i + 1) for i in range(ratios.shape[1])]
    table = pd.DataFrame(ratios, index=list(embedding.info["views"]), columns=names)
    table.attrs = {"total": list(embedding.info["total_variance_ratio"]), "current": embedding.is_current}
    return table


def distinct_contrasts(adata: AnnData, key: str, count: int) -> tuple[list[pd.DataFrame], np.ndarray]:
    """Pick alphas whose pictures of the target differ most; return their scores and the target's rows."""
    embedding = read_embedding(adata, key)
    if embedding.method != "cpca" or f"{embedding.keys.obsm}_path" not in adata.obsm:
        raise ValueError(
            f"key={key!r} has no path. Run `tl.contrastive_pca` with alpha='auto' or a list of alphas."
        )
    info, params = embedding.info, embedding.params
    rows = np.flatnonzero(as_labels(column(adata, "obs", params["groupby"])).isin(list(params["target"])))
    if len(rows) < 3:
        raise ValueError(
            "Fewer than 3 samples of the target are left in adata. Plot the object that was fitted."
        )
    alphas = np.asarray(info["alphas"])
    pictures = np.split(np.asarray(adata.obsm[f"{embedding.keys.obsm}_path"])[rows], len(alphas), axis=1)
    bases = [np.linalg.qr(picture - picture.mean(axis=0))[0] for picture in pictures]
    likeness = np.array([[np.square(one.T @ other).sum() for other in bases] for one in bases])
    chosen = list(dict.fromkeys([int(np.argmax(alphas == info["alpha"])), int(alphas.argmin())]))[
        : require_count("n_panels", count)
    ]
    while len(chosen) < min(count, len(alphas)):
        closest = likeness[chosen].max(axis=0)
        closest[chosen] = np.inf
        chosen.append(int(closest.argmin()))
    tables = []
    for index in sorted(chosen, key=alphas.__getitem__):
        table = pd.DataFrame(pictures[index])
        title = f"α = {alphas[index]:g}"
        if "held_out_ratio" in info:
            state = (" (chosen)" if info["contrast_found"] else " (no contrast)") * bool(
                alphas[index] == info["alpha"]
            )
            title += f"{state}\nheld-out variance ratio {info['held_out_ratio'][index]:.3g}"
        table.attrs = {"labels": [embedding.axis_name(i + 1) for i in table], "title": title}
        tables.append(table)
    return tables, rows
