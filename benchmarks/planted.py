"""Matrices whose number of components is known."""

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse


def low_rank(shape: tuple[int, int], rank: int, noise_spread: float, seed: int) -> np.ndarray:
    """Add components of 1.5 to 3 times the noise's norm, and one of 8 times, to Gaussian noise.

    `noise_spread` is the standard deviation of the samples' log noise levels. Features have unequal units.
    """
    random = np.random.default_rng(seed)
    noise = random.lognormal(0, noise_spread, (shape[0], 1)) * random.standard_normal(shape)
    sizes = np.linspace(3, 1.5, rank) * np.sqrt(shape).sum() * np.exp(2 * noise_spread)
    sizes[:1] *= 8 / 3
    samples, features = (
        np.linalg.svd(random.standard_normal((n, 10)), full_matrices=False)[0] for n in shape
    )
    signal = np.einsum("ik,k,jk->ij", samples[:, :rank], sizes, features[:, :rank])
    return (signal + noise) * random.lognormal(0, 0.7, shape[1])


def depth_only(
    shape: tuple[int, int], depth_spread: float, dispersion: float, seed: int
) -> sparse.csr_matrix:
    """Return log-normalised counts of one cell type: Poisson, or negative binomial with this dispersion."""
    random = np.random.default_rng(seed)
    rates = np.outer(random.lognormal(0, depth_spread, shape[0]), random.lognormal(-2.5, 1.5, shape[1]))
    counts = random.poisson(rates * random.gamma(1 / dispersion, dispersion, shape) if dispersion else rates)
    totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return sparse.csr_matrix(np.log1p(counts / totals * np.median(totals)), dtype=np.float32)


def log_variable(counts: sparse.csr_matrix, target_sum: float | None = None) -> AnnData:
    """Log-normalise and keep 2,000 variable genes, as Scanpy's tutorials do."""
    adata = AnnData(sparse.csr_matrix(counts[:, counts.getnnz(axis=0) > 0], dtype=np.float32))
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    return adata


def poisson_twin(counts: sparse.csr_matrix, seed: int) -> sparse.csr_matrix:
    """Draw counts with the same depths and gene frequencies, and no other structure."""
    depths, genes = (np.ravel(counts.sum(axis=axis)).astype(np.float64) for axis in (1, 0))
    drawn = np.random.default_rng(seed).poisson(np.outer(depths, genes / genes.sum()))
    return sparse.csr_matrix(drawn, dtype=np.float32)


def batched(sizes: list[int], group_share: float, rank: int, seed: int, n_features: int = 2000) -> AnnData:
    """Return a bulk study with batch effects, `rank` components, and a `group` that has no effect.

    The group has `group_share` of every second batch, and the rest of the others.
    """
    random = np.random.default_rng(seed)
    batch = np.repeat(np.arange(len(sizes)), sizes)
    place = np.concatenate([np.arange(size) / size for size in sizes])
    group = place < np.where(batch % 2, group_share, 1 - group_share) - 1e-9
    values = (
        random.normal(size=(len(batch), n_features)) + random.normal(8, 1, (len(sizes), n_features))[batch]
    )
    values += 0.4 * random.normal(size=(len(batch), rank)) @ random.normal(size=(rank, n_features))
    adata = AnnData(values)
    adata.obs["batch"], adata.obs["group"] = (
        pd.Categorical(batch.astype(str)),
        pd.Categorical(group.astype(str)),
    )
    return adata


def plexes(
    n_plexes: int, size: int, n_features: int, rank: int, missing: float, seed: int, strength: float = 1
) -> np.ndarray:
    """Return log intensities of a known rank, in which each plex lacks its own share of the features."""
    random = np.random.default_rng(seed)
    shape = (n_plexes * size, n_features)
    values = strength * random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, n_features))
    values += random.normal(size=shape) + random.normal(20, 2, n_features)
    return np.where(np.repeat(random.random((n_plexes, n_features)) < missing, size, axis=0), np.nan, values)


def censored(
    n_samples: int, abundance_spread: float, softness: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return log intensities that are NaN below a limit, and two groups that each lack 25 of the 1,000 features.

    `softness` is the standard deviation of the limit from value to value. 2% more are missing by chance.
    """
    random = np.random.default_rng(seed)
    group, levels = np.arange(n_samples) % 2, random.normal(25, abundance_spread, 1000)
    values = levels + random.normal(0, 0.5, (n_samples, 1000))
    limit = np.quantile(values, 0.3)
    values[:, :50] += limit + 1.5 - levels[:50] - 4 * (group[:, None] == np.arange(50) % 2)
    is_missing = (values < random.normal(limit, softness, values.shape)) | (
        random.random(values.shape) < 0.02
    )
    return np.where(is_missing, np.nan, values), group
