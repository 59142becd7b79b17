"""Small files for the tests of `io`."""

import gzip
import io
from contextlib import contextmanager

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

from support import quietly


def write(adata, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with quietly():
        adata.copy().write_zarr(path) if path.suffix == ".zarr" else adata.copy().write_h5ad(path, **options)
    return path


def tiny(genes, n_cells=3, **obs):
    values = np.arange(n_cells * len(genes), dtype=np.float32).reshape(n_cells, len(genes))
    obs = pd.DataFrame(obs, index=[f"c{i}" for i in range(n_cells)])
    with quietly():
        return ad.AnnData(sparse.csr_matrix(values), obs=obs, var=pd.DataFrame(index=list(genes)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def notices():
    """Collect what shows at Scanpy's default verbosity."""
    before, stream = (sc.settings.verbosity, sc.settings.logfile), io.StringIO()
    sc.settings.logfile, sc.settings.verbosity = stream, 1
    try:
        yield stream
    finally:
        sc.settings.verbosity, sc.settings.logfile = before


def write_mtx(adata, folder, *, version=3, ending=".gz", prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    entries = sparse.coo_matrix(adata.X)
    lines = [
        "%%MatrixMarket matrix coordinate integer general",
        "%",
        f"{adata.n_vars} {adata.n_obs} {entries.nnz}",
    ]
    lines += [
        f"{gene + 1} {cell + 1} {n:.0f}" for cell, gene, n in zip(*entries.coords, entries.data, strict=True)
    ]
    var = adata.var.assign(
        name=adata.var_names, feature_types=adata.var.get("feature_types", "Gene Expression")
    )
    genes = var[["gene_ids", "name", "feature_types"][:version]].astype(str).agg("\t".join, axis=1)
    files = {
        "matrix.mtx": lines,
        "barcodes.tsv": adata.obs_names,
        "features.tsv" if version > 2 else "genes.tsv": genes,
    }
    for name, rows in files.items():
        text = "".join(f"{row}\n" for row in rows).encode()
        (folder / f"{prefix}{name}{ending}").write_bytes(gzip.compress(text) if ending else text)
    return folder
