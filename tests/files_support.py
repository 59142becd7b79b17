"""Small files for the tests of `io`."""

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
