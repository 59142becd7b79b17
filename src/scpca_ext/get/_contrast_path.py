"""The pictures behind `pl.contrast_path`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.annotations import column
from scpca_ext._slots.columns import as_labels
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.fit import Fit
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Array


def distinct_contrasts(adata: AnnData, key: str, count: int) -> tuple[list[pd.DataFrame], np.ndarray]:
    """Pick alphas whose pictures of the target differ most; return their scores and the target's rows."""
    embedding = read_embedding(adata, key)
    if embedding.method != "cpca" or embedding.keys.path not in adata.obsm:
        raise ValueError(
            f"key={key!r} has no path. Run `tl.contrastive_pca` with alpha='auto' or a list of alphas."
        )
    fit = embedding.fit
    rows = np.flatnonzero(
        as_labels(column(adata, "obs", fit.argument("groupby"))).isin(list(fit.argument("target")))
    )
    if len(rows) < 3:
        raise ValueError(
            "Fewer than 3 samples of the target are left in adata. Plot the object that was fitted."
        )
    alphas = np.asarray(fit.result("alphas"))
    pictures = np.split(np.asarray(adata.obsm[embedding.keys.path])[rows], len(alphas), axis=1)
    stored = int(np.argmax(alphas == fit.result("alpha")))
    chosen = _most_distinct(pictures, [stored, int(alphas.argmin())], require_count("n_panels", count))
    tables = []
    for index in sorted(chosen, key=alphas.__getitem__):
        table = pd.DataFrame(pictures[index])
        table.attrs = {"labels": [embedding.axis_name(i + 1) for i in table], "title": _title(fit, index)}
        tables.append(table)
    return tables, rows


def _most_distinct(pictures: list[Array], first: list[int], count: int) -> list[int]:
    """Extend a choice of pictures, each time by the one least like any that is chosen."""
    bases = [np.linalg.qr(picture - picture.mean(axis=0))[0] for picture in pictures]
    likeness = np.array([[np.square(one.T @ other).sum() for other in bases] for one in bases])
    chosen = list(dict.fromkeys(first))[:count]
    while len(chosen) < min(count, len(pictures)):
        closest = likeness[chosen].max(axis=0)
        closest[chosen] = np.inf
        chosen.append(int(closest.argmin()))
    return chosen


def _title(fit: Fit, index: int) -> str:
    title = f"α = {fit.result('alphas')[index]:g}"
    if fit.result("held_out_ratio") is None:
        return title
    if fit.result("alphas")[index] == fit.result("alpha"):
        title += " (chosen)" if fit.result("contrast_found") else " (no contrast)"
    return f"{title}\nheld-out variance ratio {fit.result('held_out_ratio')[index]:.3g}"
