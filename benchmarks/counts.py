"""From raw counts to 50 PCs of 2,000 genes, in memory, on cells grown from real ones.

The difference is the largest relative one among the variances. Each peer's own copy of the counts, which it
changes or converts, is made outside its time.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec

import numpy as np
import scanpy as sc
from anndata import AnnData, read_h5ad

import scpca_ext as sx

from .data import grown_file, n_bytes
from .harness import Case, Prepared, Trial

N_GENES = 2000
_WARM_UP_CELLS = 2100
SCALED = {"target_sum": 1e4, "scale": True, "max_value": 10}


@lru_cache(maxsize=1)
def counts(n_cells: int) -> AnnData:
    return read_h5ad(grown_file(n_cells))


def ours(adata: AnnData, normalize: str = "log", **options: object) -> np.ndarray:
    sx.tl.pca_svd(adata, normalize=normalize, n_top_genes=N_GENES, **options)
    return adata.uns["pca"]["variance"]


def scanpy(adata: AnnData, *, scale: bool = False) -> np.ndarray:
    sc.pp.normalize_total(adata, target_sum=SCALED["target_sum"] if scale else None)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=N_GENES)
    if scale:
        adata = adata[:, adata.var["highly_variable"]].copy()
        sc.pp.scale(adata, max_value=SCALED["max_value"])
    sc.pp.pca(adata, svd_solver="covariance_eigh" if scale else None)
    return adata.uns["pca"]["variance"]


def scanpy_pearson(adata: AnnData) -> np.ndarray:
    sc.experimental.pp.recipe_pearson_residuals(adata, n_top_genes=N_GENES)
    return adata.uns["pca"]["variance"]


def crest(adata: AnnData) -> Prepared:
    import crest

    def run(frame: crest.BioFrame) -> np.ndarray:
        crest.pp.normalize_total(frame, SCALED["target_sum"])
        crest.pp.log1p(frame)
        crest.pp.highly_variable_genes(frame, N_GENES)
        crest.pp.scale(frame, SCALED["max_value"])
        crest.tl.pca(frame)
        return frame.uns["pca"]["variance"]

    return Prepared(partial(crest.BioFrame.from_scipy, adata.X), run)


def brisc(adata: AnnData) -> Prepared:
    """Return no variances: it chooses genes by another method, Seurat's third."""
    import brisc
    import polars

    def run(cells: brisc.SingleCell) -> None:
        cells.hvg(num_genes=N_GENES).normalize(method="logCP10k").pca()

    obs, var = (polars.DataFrame({"name": list(names)}) for names in (adata.obs_names, adata.var_names))
    return Prepared(lambda: brisc.SingleCell(X=adata.X.copy(), obs=obs, var=var).skip_qc(), run)


def on_copy(adata: AnnData, peer: Callable[[AnnData], np.ndarray]) -> Prepared:
    peer(adata[:_WARM_UP_CELLS].copy())  # Scanpy compiles kernels too.
    return Prepared(adata.copy, peer)


def beside(peer: Callable[..., np.ndarray], name: str, n_cells: int, **options: object) -> Trial:
    adata = counts(n_cells)
    return Trial(partial(ours, adata, **options), {name: on_copy(adata, peer)}, input_bytes=n_bytes(adata.X))


def beside_optional(name: str, peer: Callable[[AnnData], Prepared], **options: object) -> Trial:
    adata = counts(120_000)
    peers = {name: peer(adata)} if find_spec(name.lower()) else {}
    return Trial(partial(ours, adata, **options), peers, input_bytes=n_bytes(adata.X))


CASES = [
    Case("log, 120k x 28k", 10, partial(beside, scanpy, "Scanpy", 120_000)),
    Case(
        "log, scaled and clipped, 120k x 28k",
        10,
        partial(beside, partial(scanpy, scale=True), "Scanpy, covariance_eigh", 120_000, **SCALED),
    ),
    Case("the same, beside CREST", 6, partial(beside_optional, "CREST", crest, **SCALED)),
    Case(
        "scaled only, beside brisc", 4, partial(beside_optional, "brisc", brisc, target_sum=1e4, scale=True)
    ),
    Case(
        "Pearson residuals, 30k x 28k",
        20,
        partial(beside, scanpy_pearson, "`recipe_pearson_residuals`", 30_000, normalize="pearson"),
    ),
]
