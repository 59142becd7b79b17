"""Matrices for the benchmarks, grown from real cells so that they have real gene frequencies.

The real cells are the bundled PBMCs, or those of the h5ad file that `SCPCA_BENCH_COUNTS` names, which needs
`obs['cell_type']`.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData, concat, read_h5ad, settings
from scipy import sparse
from scipy.optimize import brentq

import scpca_ext as sx

DATA = Path(os.environ.get("SCPCA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
KANG = DATA / "kang_full.h5ad"
"""13,576 real cells, which cannot be bundled. Their cases are left out where the file is absent."""

_PIECE = 10_000
_KEPT_SHARE = 0.55  # Of two cells' molecules, which leaves about 1,480 genes a cell of 28,000.
_DEPTH_RANGE = (0.55, 1.45)
_BATCH_RANGE = (0.6, 1)
_VARIABLE_DENSITY = 0.2  # Variable genes are mostly rare, and cannot fill more than this.


@cache
def real_counts() -> AnnData:
    path = os.environ.get("SCPCA_BENCH_COUNTS")
    return read_h5ad(path) if path else sx.datasets.pbmc_facs()


def relatives(types: np.ndarray, wanted: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw a real cell of each wanted type."""
    order, sizes = np.argsort(types, kind="stable"), np.bincount(types)
    return order[(np.cumsum(sizes) - sizes)[wanted] + random.integers(sizes[wanted])]


def _gene_panels(n_genes: int, density: float | None) -> list[np.ndarray]:
    """Choose `n_genes` real genes: the most variable, or all of them over and over."""
    real = AnnData(sparse.csr_matrix(real_counts().X))
    if density is None or n_genes >= real.n_vars:
        return [np.arange(min(real.n_vars, n_genes - start)) for start in range(0, n_genes, real.n_vars)]
    sx.pp.highly_variable_genes(real, n_genes)
    merit = real.X.getnnz(axis=0) if density > _VARIABLE_DENSITY else real.var["dispersions_norm"].to_numpy()
    return [np.sort(np.argsort(-merit, kind="stable")[:n_genes])]


def grown_pieces(
    n_cells: int, n_genes: int = 28_000, seed: int = 0, density: float | None = None
) -> Iterator[AnnData]:
    """Yield raw counts, 10,000 cells at a time.

    A new cell pools the molecules of two real cells of one type, or of as many as `density` takes, and keeps a
    random share of them. Where genes are repeated, each copy comes from other cells of that type.
    """
    real, genes, random = real_counts(), _gene_panels(n_genes, density), np.random.default_rng(seed)
    types = pd.Categorical(real.obs["cell_type"])
    panels = [sparse.csr_matrix(real.X, dtype=np.int32)[:, columns] for columns in genes]
    var = pd.DataFrame(index=[f"{name}.{i}" for i, part in enumerate(genes) for name in real.var_names[part]])

    def pooled(codes: np.ndarray, count: int) -> sparse.csr_matrix:
        def draw(panel: sparse.csr_matrix) -> sparse.csr_matrix:
            return sum(panel[relatives(types.codes, codes, random)] for _ in range(count))

        return sparse.hstack([*map(draw, panels)], "csr")

    def surplus(share: float, sample: sparse.csr_matrix) -> float:
        return (1 - (1 - share) ** sample.data).sum() / np.prod(sample.shape) - density

    count, share = 2, _KEPT_SHARE
    if density:
        while surplus(share, sample := pooled(random.choice(types.codes, 300), count)) < 0:
            count *= 2
        share = brentq(surplus, 0, share, args=(sample,))

    for start in range(0, n_cells, _PIECE):
        codes = random.choice(types.codes, min(_PIECE, n_cells - start))
        counts, depths = pooled(codes, count), random.uniform(*_DEPTH_RANGE, len(codes))
        kept = np.repeat(share * depths, np.diff(counts.indptr))
        counts.data = random.binomial(counts.data, kept).astype(np.float32)
        counts.eliminate_zeros()
        donors = random.integers(8, size=len(codes))
        obs = {
            "cell_type": pd.Categorical.from_codes(codes, types.categories),
            "batch": pd.Categorical.from_codes(donors // 2, list("abcd")),
            "donor": pd.Categorical.from_codes(donors, [f"donor {i}" for i in range(8)]),
            "depth": depths,
        }
        yield AnnData(counts, pd.DataFrame(obs, [f"cell {start + i}" for i in range(len(codes))]), var)


def logarithms(adata: AnnData) -> AnnData:
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


@lru_cache(maxsize=2)
def _cells(n_cells: int, n_genes: int, density: float, seed: int) -> AnnData:
    return logarithms(concat(list(grown_pieces(n_cells, n_genes, seed, density))))


def cells(n_cells: int, n_genes: int, density: float = 0.1, *, dense: bool = False, seed: int = 0) -> AnnData:
    """Return log-normalised float32 cells, with this share of the matrix filled."""
    adata = _cells(n_cells, n_genes, density, seed)
    return AnnData(adata.X.toarray() if dense else adata.X.copy(), obs=adata.obs.copy(), var=adata.var.copy())


def write_for_all(adata: AnnData, path: Path, compression: str | None = None) -> None:
    """Write a whole h5ad or none, with names as the plain strings that CREST needs."""
    unfinished = path.with_suffix(f".{os.getpid()}.h5ad")
    with settings.override(allow_write_nullable_strings=False):
        adata.write_h5ad(unfinished, compression=compression)
    unfinished.replace(path)


def in_batches(counts: AnnData, n_batches: int) -> AnnData:
    """Deal cells out to batches, each of which loses its own share of each gene's molecules."""
    kept = np.random.default_rng(0).uniform(*_BATCH_RANGE, (n_batches, counts.n_vars))
    codes, random, matrix = np.arange(counts.n_obs) % n_batches, np.random.default_rng(counts.X.nnz), counts.X
    shares = kept[np.repeat(codes, np.diff(matrix.indptr)), matrix.indices]
    matrix.data = random.binomial(matrix.data.astype(np.int64), shares).astype(np.float32)
    matrix.eliminate_zeros()
    counts.obs["batch"] = pd.Categorical.from_codes(codes, [f"batch {i}" for i in range(n_batches)])
    return counts


def grown_file(
    n_cells: int, n_genes: int = 28_000, seed: int = 0, density: float | None = None, n_batches: int = 0
) -> Path:
    """Return an uncompressed h5ad file of :func:`grown_pieces`, which is kept in the temporary folder."""
    origin = Path(os.environ.get("SCPCA_BENCH_COUNTS", "pbmc")).stem
    path = Path(
        tempfile.gettempdir(), f"scpca_ext_{origin}_{n_cells}x{n_genes}_{seed}_{density}_{n_batches}.h5ad"
    )
    if not path.exists():
        pieces = grown_pieces(n_cells, n_genes, seed, density)
        write_for_all(
            concat([in_batches(piece, n_batches) if n_batches else piece for piece in pieces]), path
        )
    return path


def contrast_roles(adata: AnnData) -> np.ndarray:
    """Split most cell types evenly between target and background, and give the rest to the target."""
    return np.where(adata.obs["cell_type"].cat.codes % 3 > 0, np.resize(["t", "b"], adata.n_obs), "t")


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
