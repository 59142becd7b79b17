"""Simulated matrices for the benchmarks."""

from functools import lru_cache

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse

import scpca_ext as sx


@lru_cache(maxsize=2)
def _simulated(n_cells: int, n_genes: int, density: float, seed: int) -> AnnData:
    adata = sx.datasets.simulate_cells(
        n_cells, n_genes, n_types=20, n_programs=20, n_batches=4, n_donors=8, density=density, rng=seed
    )
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def cells(n_cells: int, n_genes: int, density: float = 0.1, *, dense: bool = False, seed: int = 0) -> AnnData:
    """Return log-normalised float32 cells, with a few strong components and a long weak tail."""
    adata = _simulated(n_cells, n_genes, density, seed)
    return AnnData(adata.X.toarray() if dense else adata.X.copy(), obs=adata.obs.copy(), var=adata.var.copy())


def contrast_roles(adata: AnnData) -> np.ndarray:
    """Split most cell types evenly between target and background, and give the rest to the target."""
    return np.where(adata.obs["cell_type"].cat.codes < 12, np.resize(["t", "b"], adata.n_obs), "t")


def n_bytes(matrix: object) -> int:
    return matrix.data.nbytes + matrix.indices.nbytes if sparse.issparse(matrix) else matrix.nbytes


def million_scores() -> AnnData:
    """Return 50 scores of a million cells of 20 types in 8 batches."""
    random, n_cells = np.random.default_rng(0), 1_000_000
    scores = random.standard_normal((n_cells, 50), np.float32)
    obs = {}
    for name, count, spread in [("cell_type", 20, 3), ("batch", 8, 1)]:
        codes = random.integers(count, size=n_cells)
        scores += (random.normal(size=(count, 50)) * np.geomspace(spread, 0.1, 50)).astype(np.float32)[codes]
        obs[name] = pd.Categorical.from_codes(codes, [f"{name} {i}" for i in range(count)])
    return AnnData(obs=pd.DataFrame(obs).rename(index=str), obsm={"X_pca": scores})
