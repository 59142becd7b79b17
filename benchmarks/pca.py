"""PCA in memory. The difference is the largest relative one among the 50 variances."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import scanpy as sc
from anndata import AnnData
from scipy import sparse

import scpca_ext as sx

from .data import cells, n_bytes
from .harness import Case, Trial


def ours(adata: AnnData, **options: object) -> np.ndarray:
    sx.tl.pca_svd(adata, **options)
    return adata.uns["pca"]["variance"]


def scanpy(
    adata: AnnData, solver: str | None = None, *, scale: bool = False, n_comps: int | None = None
) -> np.ndarray:
    if scale:
        adata = AnnData(adata.X)  # Scaling replaces a sparse X with a dense one.
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_comps, svd_solver=solver)
    return adata.uns["pca"]["variance"]


def scranpy(adata: AnnData) -> np.ndarray:
    from scranpy import run_pca

    from scpca_ext._util.parallel import default_jobs

    return run_pca(adata.X.T, number=50, num_threads=default_jobs())["variance_explained"]


def plain(shape: tuple[int, int], density: float, solvers: list[str | None], *, dense: bool = False) -> Trial:
    adata = cells(*shape, density, dense=dense)
    peers = {f"Scanpy {solver or 'default'}": partial(scanpy, adata, solver) for solver in solvers}
    if find_spec("scranpy") and sparse.issparse(adata.X):
        peers["scranpy"] = partial(scranpy, adata)
    return Trial(partial(ours, adata), peers, input_bytes=n_bytes(adata.X))


def dense(*, has_zeros: bool) -> Trial:
    """Time what `sc.pp.scale` leaves, and a matrix in which no value repeats, as after batch correction."""
    adata = cells(60_000, 2000, dense=True)
    if has_zeros:
        sc.pp.scale(adata, max_value=10)
    else:
        adata.X += 0.1 * np.random.default_rng(0).standard_normal(adata.shape, np.float32)
    peers = {f"Scanpy {s or 'default'}": partial(scanpy, adata, s) for s in ("covariance_eigh", None)}
    if not has_zeros:
        peers["a bare `X.T @ X`"] = lambda: (adata.X.T @ adata.X, None)[1]
    return Trial(partial(ours, adata), peers, input_bytes=n_bytes(adata.X))


def scaled() -> Trial:
    adata = cells(60_000, 2000)
    peers = {
        f"`sc.pp.scale`, {solver or 'default'}": partial(scanpy, adata, solver, scale=True)
        for solver in ("covariance_eigh", None)
    }
    return Trial(partial(ours, adata, scale=True, max_value=10), peers, input_bytes=n_bytes(adata.X))


CASES = [
    Case("sparse 100k x 2k", 10, partial(plain, (100_000, 2000), 0.1, [None, "covariance_eigh"])),
    Case("sparse 60k x 2k, scaled and clipped", 8, scaled),
    Case("dense 60k x 2k", 2, partial(plain, (60_000, 2000), 0.1, ["covariance_eigh", None], dense=True)),
    Case("dense 60k x 2k, from `sc.pp.scale`", 2, partial(dense, has_zeros=True)),
    Case("dense 60k x 2k, no repeated values", 2, partial(dense, has_zeros=False)),
    Case("sparse 20k x 20k, 6% filled", 5, partial(plain, (20_000, 20_000), 0.06, [None])),
    Case("sparse 3k x 2k", 2, partial(plain, (3000, 2000), 0.1, [None, "covariance_eigh"])),
    Case("dense 500 x 20k, 90% filled", 4, partial(plain, (500, 20_000), 0.9, [None, "full"], dense=True)),
    Case("dense 500 x 20k, 30% filled", 4, partial(plain, (500, 20_000), 0.3, [None, "full"], dense=True)),
]
