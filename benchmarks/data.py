"""Simulated and grown matrices for the benchmarks."""

import os
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData, concat, read_h5ad
from scipy import sparse

import scpca_ext as sx

_GROWN_PIECE = 10_000
_KEPT_SHARE = (0.3, 0.8)  # Leaves about 1,450 genes a cell of 28,000.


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


def grown_pieces(n_cells: int, n_genes: int = 28_000, seed: int = 0) -> Iterator[AnnData]:
    """Yield raw counts with the gene frequencies and cell types of real ones, 10,000 cells at a time.

    A new cell pools the molecules of two real cells of one type, and keeps a random share of them. The
    real genes are repeated up to `n_genes`, each time from other cells of that type. The real cells are the
    bundled PBMCs, or those of the h5ad file that `SCPCA_BENCH_COUNTS` names, with `obs['cell_type']`.
    """
    path = os.environ.get("SCPCA_BENCH_COUNTS")
    real = read_h5ad(path) if path else sx.datasets.pbmc_facs()
    counts, types = sparse.csr_matrix(real.X, dtype=np.int32), pd.Categorical(real.obs["cell_type"])
    members = [np.flatnonzero(types.codes == code) for code in range(len(types.categories))]
    panels = [counts[:, : n_genes - start] for start in range(0, n_genes, real.n_vars)]
    var = pd.DataFrame(
        index=[f"{real.var_names[j % real.n_vars]}.{j // real.n_vars}" for j in range(n_genes)]
    )
    random = np.random.default_rng(seed)

    def relatives(codes: np.ndarray) -> np.ndarray:
        rows = np.empty(len(codes), int)
        for code, own in enumerate(members):
            rows[codes == code] = random.choice(own, (codes == code).sum())
        return rows

    for start in range(0, n_cells, _GROWN_PIECE):
        codes = random.choice(types.codes, min(_GROWN_PIECE, n_cells - start))
        pooled = sparse.hstack([panel[relatives(codes)] + panel[relatives(codes)] for panel in panels], "csr")
        kept = np.repeat(random.uniform(*_KEPT_SHARE, len(codes)), np.diff(pooled.indptr))
        pooled.data = random.binomial(pooled.data, kept).astype(np.float32)
        pooled.eliminate_zeros()
        obs = pd.DataFrame(
            {
                "cell_type": pd.Categorical.from_codes(codes, types.categories),
                "batch": pd.Categorical.from_codes(random.integers(4, size=len(codes)), list("abcd")),
            },
            index=[f"cell {start + i}" for i in range(len(codes))],
        )
        yield AnnData(pooled, obs=obs, var=var)


def grown_file(n_cells: int, n_genes: int = 28_000, seed: int = 0) -> Path:
    """Return an uncompressed h5ad file of :func:`grown_pieces`, which is kept in the temporary folder."""
    origin = Path(os.environ.get("SCPCA_BENCH_COUNTS", "pbmc")).stem
    path = Path(tempfile.gettempdir(), f"scpca_ext_grown_{origin}_{n_cells}x{n_genes}_{seed}.h5ad")
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}.h5ad")
        concat(list(grown_pieces(n_cells, n_genes, seed))).write_h5ad(unfinished)
        unfinished.replace(path)
    return path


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
