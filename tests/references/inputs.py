"""What the peers are given. `python inputs.py FOLDER` writes it as CSV for them."""

import sys
from pathlib import Path

import numpy as np
from anndata import AnnData

import scpca_ext as sx


def log_counts(counts: AnnData, n_genes: int) -> AnnData:
    """Log-normalise on all genes, and keep those of highest variance."""
    values = counts.X.toarray().astype(np.float64)
    values = np.log1p(1e4 * values / values.sum(axis=1, keepdims=True))
    chosen = np.sort(np.argsort(-values.var(axis=0))[:n_genes])
    return AnnData(values[:, chosen], obs=counts.obs.copy(), var=counts.var.iloc[chosen].copy())


def bladder() -> AnnData:
    return sx.datasets.bladder()


def probes() -> AnnData:
    return bladder()[:, ::20].copy()


def probes_with_nan() -> AnnData:
    adata = probes()
    adata.X[np.arange(adata.X.size).reshape(adata.shape) * 37 % 101 < 10] = np.nan
    return adata


def lung() -> AnnData:
    return sx.datasets.lung_microbiome()


def pbmc() -> AnnData:
    return log_counts(sx.datasets.pbmc_facs()[::4], 300)


def mixology() -> AnnData:
    return log_counts(sx.datasets.mixology()[::4], 300)


def two_views() -> AnnData:
    """Two sets of genes stand in for two omics, and every fifth cell lacks the second."""
    adata = mixology()
    adata.var["view"] = np.repeat(["first", "second"], [200, 100])
    adata.X[::5, 200:] = np.nan
    return adata


if __name__ == "__main__":
    for make in (bladder, probes, probes_with_nan, lung, pbmc, mixology, two_views):
        adata = make()
        adata.to_df().to_csv(Path(sys.argv[1], f"{make.__name__}.csv"))
        adata.obs.to_csv(Path(sys.argv[1], f"{make.__name__}_obs.csv"))
