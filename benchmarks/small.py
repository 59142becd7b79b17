"""Small inputs and simple plots, where fixed costs decide."""

import io
from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import scanpy as sc
from scipy.spatial.distance import pdist
from sklearn.decomposition import NMF

import scpca_ext as sx

from . import distances, pca
from .data import cells
from .harness import Case, Trial


def few_components(shape: tuple[int, int], density: float, n_comps: int, *, dense: bool = False) -> Trial:
    adata = cells(*shape, density, dense=dense, seed=5)

    def scanpy() -> object:
        sc.pp.pca(adata, n_comps)
        return adata.uns["pca"]["variance"]

    return Trial(partial(pca.ours, adata, n_comps=n_comps), {"Scanpy default": scanpy})


def most_components() -> Trial:
    adata = cells(20_000, 220, 0.3, dense=True, seed=5)

    def scanpy(solver: str | None) -> object:
        sc.pp.pca(adata, 150, svd_solver=solver)
        return adata.uns["pca"]["variance"]

    peers = {f"Scanpy {solver or 'default'}": partial(scanpy, solver) for solver in ("covariance_eigh", None)}
    return Trial(partial(pca.ours, adata, n_comps=150), peers)


def pcoa(n_samples: int) -> Trial:
    adata = cells(n_samples, 900, 0.3, seed=5)
    peers = {"`pdist`, scikit-bio": lambda: distances.scikit_bio(pdist(adata.X.toarray(), "braycurtis"))}
    return Trial(partial(distances.ours, adata), peers)


def nmf(n_samples: int) -> Trial:
    adata = cells(n_samples, 900, 0.3, seed=5)
    return Trial(
        partial(sx.tl.nmf, adata, 10), {"scikit-learn": partial(NMF(10, random_state=0).fit, adata.X)}, None
    )


def plot(ours: Callable[..., object], name: str, **options: object) -> Trial:
    adata = cells(3000, 2000)
    sx.tl.pca_svd(adata)

    def render(draw: Callable[..., object]) -> None:
        draw(adata, show=False)
        plt.gcf().savefig(io.BytesIO(), dpi=150)
        plt.close("all")

    theirs = partial(getattr(sc.pl, name), **options)
    return Trial(partial(render, ours), {f"`sc.pl.{name}`": partial(render, theirs)}, None)


CASES = [
    Case("sparse 7,000 x 8,000, 1% filled, 6 PCs", 2, partial(few_components, (7000, 8000), 0.01, 6)),
    Case("sparse 4,500 x 1,200, 2% filled, 2 PCs", 2, partial(few_components, (4500, 1200), 0.02, 2)),
    Case("dense 400 x 2,800, 2 PCs", 2, partial(few_components, (400, 2800), 0.07, 2, dense=True)),
    Case("dense 20,000 x 220, 150 PCs", 2, most_components),
    *(Case(f"Bray-Curtis PCoA, {n} x 900", 2, partial(pcoa, n)) for n in (60, 600)),
    *(Case(f"NMF, {n} x 900, 10 programs", 2, partial(nmf, n)) for n in (60, 600)),
    Case(
        "`pl.scores`, 3k cells", 2, partial(plot, partial(sx.pl.scores, color="batch"), "pca", color="batch")
    ),
    Case("`pl.scree`", 2, partial(plot, sx.pl.scree, "pca_variance_ratio", n_pcs=50)),
    Case("`pl.loadings`", 2, partial(plot, sx.pl.loadings, "pca_loadings", n_points=20)),
]
