"""The normalisations written out densely, and Scanpy's own steps."""

import numpy as np
import pytest
import scanpy as sc

import scpca_ext as sx
from support import made_once, quietly, to_dense

METHODS = ["log", "pearson", "shifted_clr", "tfidf"]
EVERYTHING = {
    "scale": True,
    "max_value": 5,
    "regress_out": "batch",
    "balance_by": "lineage",
    "zero_center": True,
}
each_method = pytest.mark.parametrize("method", METHODS)


@made_once
def pbmc():
    """660 real cells and about 800 genes, in two batches of unequal size."""
    adata = sx.datasets.pbmc_facs()[::4]
    adata = adata[:, np.flatnonzero(adata.X.getnnz(axis=0) >= 10)[::6]].copy()
    adata.obs["batch"] = np.where(np.arange(adata.n_obs) % 3, "a", "b")
    adata.obs["age"] = np.random.default_rng(0).normal(size=adata.n_obs)
    return adata


def late_cells(adata):
    """Leave the first blocks without a single chosen cell."""
    return (np.arange(adata.n_obs) > 250) & (np.arange(adata.n_obs) % 7 > 0)


def by_formula(counts, method, genes, fitted=slice(None), target_sum=None):
    """Normalise all cells, learning from the fitted ones, and keep some genes."""
    x = to_dense(counts)
    totals = x.sum(axis=1, keepdims=True)
    proportions = x / np.where(totals > 0, totals, 1)
    if method == "log":
        return np.log1p(proportions * (target_sum or np.median(totals[fitted][totals[fitted] > 0])))[:, genes]
    if method == "tfidf":
        means = x[fitted].mean(axis=0)
        return np.log1p((target_sum or 1e4) * proportions / np.where(means > 0, means, np.inf))[:, genes]
    if method == "shifted_clr":
        means, variances = x[fitted].mean(axis=0), x[fitted].var(axis=0)
        alpha = np.linalg.lstsq(means[:, None] ** 2, variances - means, rcond=None)[0][0]
        logs = np.log(x + 1 / (4 * alpha))
        return (logs - logs.mean(axis=1, keepdims=True))[:, genes]
    x = x[:, genes]
    mu = np.outer(x.sum(axis=1), x[fitted].sum(axis=0)) / x[fitted].sum()
    bound = np.sqrt(len(x[fitted]))
    return np.clip((x - mu) / np.sqrt(np.where(mu > 0, mu + mu**2 / 100, 1)), -bound, bound)


def by_scanpy(adata, method, n_top_genes):
    """Return Scanpy's normalised values of its chosen genes, in float64."""
    if method == "shifted_clr" and not hasattr(sc.pp, "normalize_shifted_clr"):
        pytest.skip("needs Scanpy 1.13")
    adata = adata.copy()
    adata.X = adata.X.astype(np.float64)
    with quietly():
        if method == "pearson":
            sc.experimental.pp.highly_variable_genes(adata, n_top_genes=n_top_genes)
            adata = adata[:, adata.var["highly_variable"]].copy()
            sc.experimental.pp.normalize_pearson_residuals(adata)
            return adata
        logs = adata.copy()
        sc.pp.normalize_total(logs)
        sc.pp.log1p(logs)
        sc.pp.highly_variable_genes(logs, n_top_genes=n_top_genes)
        if method == "shifted_clr":
            sc.pp.normalize_shifted_clr(adata)
        return (logs if method == "log" else adata)[:, logs.var["highly_variable"]].copy()


def log_normalised(adata, target_sum=None):
    adata = adata.copy()
    with quietly():
        sc.pp.normalize_total(adata, target_sum=target_sum)
        sc.pp.log1p(adata)
    return adata


def chosen(adata):
    return adata.var["highly_variable"].to_numpy()
