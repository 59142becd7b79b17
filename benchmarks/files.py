"""From counts in a file to PCs. The files are written once to the temporary folder, about 2 GB in all."""

from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import scanpy as sc

import scpca_ext as sx

from . import pca
from .data import grown_file
from .disk import in_fresh_process, lazily, passes, scanpy
from .harness import Case, Trial

COUNTS_TO_PCS = {"normalize": "log", "n_top_genes": 2000}


def added_bytes(path: Path) -> float:
    """Measure what opening a file and going from counts to PCs add to a fresh process, compiler included."""
    fit = f"sx.tl.pca_svd(sx.io.open_files({str(path)!r}), **{COUNTS_TO_PCS})"
    return int(in_fresh_process(f"before = peak(); {fit}; print(peak() - before)"))


def gzipped(path: Path) -> Path:
    packed = path.with_suffix(".gzip.h5ad")
    if not packed.exists():
        ad.read_h5ad(path).write_h5ad(unfinished := packed.with_suffix(".part"), compression="gzip")
        unfinished.rename(packed)
    return packed


def scanpy_from_counts(path: Path) -> np.ndarray:
    adata = lazily(path)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=COUNTS_TO_PCS["n_top_genes"])
    return scanpy(adata)


def from_counts(*, is_gzip: bool) -> Trial:
    """Both sides start from the path. The input's size is that of the uncompressed file."""
    plain = grown_file(120_000)
    path = gzipped(plain) if is_gzip else plain

    def ours() -> np.ndarray:
        return pca.ours(sx.io.open_files(path), **COUNTS_TO_PCS)

    return Trial(
        ours,
        {"Scanpy on sparse dask": partial(scanpy_from_counts, path)},
        input_bytes=plain.stat().st_size,
        peak=partial(added_bytes, path),
        most_memory=1 / 3,
        remark=f", {passes(ours, path)} passes",
    )


CASES = [
    Case("counts to PCs, h5ad, 120k x 28k", 6, partial(from_counts, is_gzip=False)),
    Case("counts to PCs, gzip h5ad, 120k x 28k", 7, partial(from_counts, is_gzip=True)),
]
