"""Studies whose batch effect is known, for the calibration of the verdict and for its tests.

Each has the columns `batch` and `biology`, and a PCA.
"""

from functools import cache

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData

import scpca_ext as sx

Random = np.random.Generator


def log_normalised(counts: AnnData, biology: str) -> AnnData:
    """Return the 2,000 most variable genes on the log scale, with a scaled PCA."""
    adata = counts.copy()
    adata.X = adata.X.astype(np.float32)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars))
    adata = adata[:, adata.var["highly_variable"]].copy()
    adata.obs["biology"] = adata.obs[biology]
    return fitted(adata)


def fitted(adata: AnnData, **options: object) -> AnnData:
    sx.tl.pca_svd(adata, 30, scale=True, max_value=10, **options)
    return adata


def harmonised(adata: AnnData, seed: int = 0) -> np.ndarray:
    import harmonypy

    result = harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False, random_state=seed)
    scores = np.asarray(result.Z_corr)
    return scores if len(scores) == adata.n_obs else scores.T  # Older releases put the cells in columns.


@cache
def _blood() -> AnnData:
    return log_normalised(sx.datasets.pbmc_facs(), "lineage")


def blood(random: Random, shares: tuple[float, ...] = (0.5, 0.5)) -> AnnData:
    """Deal real blood cells to batches at random."""
    adata = _blood().copy()
    adata.obs["batch"] = random.choice(len(shares), adata.n_obs, p=shares).astype(str)
    return adata


def other_composition(random: Random) -> AnnData:
    """Give one batch 80% of the B cells and monocytes, and 20% of the rest."""
    adata = blood(random)
    is_favoured = adata.obs["biology"].str.match("B|CD14")
    adata.obs["batch"] = (random.random(adata.n_obs) < np.where(is_favoured, 0.8, 0.2)).astype(str)
    return adata


def shifted(random: Random, size: float, pc: int) -> AnnData:
    """Move one batch along a component by this many of its standard deviations."""
    adata = blood(random)
    scores = adata.obsm["X_pca"]
    scores[adata.obs["batch"] == "1", pc - 1] += size * scores[:, pc - 1].std()
    return adata


def rare_type_shifted(random: Random, n_cells: int = 60, size: float = 10) -> AnnData:
    """Keep only a few monocytes, and move one batch's apart from the other's, by `size` on every component."""
    adata = blood(random)
    is_rare = adata.obs["biology"].str.match("CD14").to_numpy()
    adata = adata[~is_rare | (np.cumsum(is_rare) <= n_cells)].copy()
    is_moved = adata.obs["biology"].str.match("CD14") & (adata.obs["batch"] == "1")
    adata.obsm["X_pca"][is_moved] += random.choice([-size, size], 30)
    return adata


def more_spread(random: Random, factor: float = 1.6) -> AnnData:
    """Stretch one batch about the mean of each type, which leaves all means as they were."""
    adata = blood(random)
    scores = adata.obsm["X_pca"]
    means = pd.DataFrame(scores).groupby(adata.obs["biology"].to_numpy()).transform("mean").to_numpy()
    is_stretched = (adata.obs["batch"] == "1").to_numpy()
    scores[is_stretched] = (means + factor * (scores - means))[is_stretched]
    return adata


def opposite_shifts(random: Random) -> AnnData:
    """Move half of the cells of one batch one way, and half the other, as a failed linear correction leaves them."""
    adata = blood(random)
    signs = np.where(adata.obs["biology"].str.match("B|CD14|NK"), 1.0, -1.0)
    scores, is_moved = adata.obsm["X_pca"], (adata.obs["batch"] == "1").to_numpy()
    scores[is_moved] += np.outer(signs - signs.mean(), random.choice([-3.0, 3.0], 30))[is_moved]
    return adata


def two_experiments(random: Random, lineages: str) -> AnnData:
    """Deal the cells to 12 plates, and move some lineages of four plates together."""
    adata = blood(random, (1 / 12,) * 12)
    is_moved = adata.obs["biology"].str.match(lineages) & (adata.obs["batch"].astype(int) < 4)
    directions = random.choice([-3.0, 3.0], (adata.obs["biology"].nunique(), 30))
    adata.obsm["X_pca"][is_moved] += directions[adata.obs["biology"].factorize()[0][is_moved]]
    return adata


def bulk(
    random: Random, n_samples: int, effect: float = 0.0, n_batches: int = 2, uneven: bool = False
) -> AnnData:
    """Simulate 500 log-scale features of two groups. A batch moves each by `effect` noise deviations."""
    batch = np.arange(n_samples) % n_batches
    place = np.arange(n_samples) / n_samples
    group = place < (np.where(batch == 0, 0.85, 0.15) if uneven else 0.5)
    values = random.normal(size=(n_samples, 500)) + 0.6 * np.outer(group, random.normal(size=500))
    adata = AnnData(values + effect * random.normal(size=(n_batches, 500))[batch])
    adata.obs["batch"], adata.obs["biology"] = batch.astype(str), group.astype(str)
    sx.tl.pca_svd(adata)
    return adata


def donors(random: Random, n_donors: int, effect: float = 0.0) -> AnnData:
    """Simulate the scores of two batches of donors, who differ enough to form clusters of their own."""
    donor = np.repeat(np.arange(n_donors), 60)
    types = random.integers(2, size=len(donor))
    scores = random.normal(size=(len(donor), 10)) + random.normal(size=(n_donors, 10))[donor]
    scores[:, 0] += 10 * types
    scores[:, 1] += effect * (donor % 2)
    obs = pd.DataFrame({"batch": donor % 2, "biology": types, "donor": donor}).astype(str).rename(index=str)
    return AnnData(obs=obs, obsm={"X_pca": scores})
