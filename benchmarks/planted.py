"""Matrices whose number of components is known."""

import numpy as np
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
