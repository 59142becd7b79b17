"""Scanpy's ComBat, shielded from the input on which it goes wrong without a word."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._log import listing
from scpca_ext._methods.covariates import Covariate
from scpca_ext._types import Array

_MIN_FEATURES = 3
COMBAT_BYTES_PER_ENTRY = 64  # It holds about eight float64 copies.


def combat(values: Array, batch: Covariate, kept: Array) -> Array:
    """Correct finite features that all have residual variance. `kept` has the protected design columns."""
    import scanpy as sc
    from scipy.linalg import orth

    if lone := [
        level for level, size in zip(batch.levels or (), np.bincount(batch.values), strict=True) if size < 2
    ]:
        raise ValueError(
            f"ComBat needs 2 samples in each batch, and {listing(lone)} has one. Use method='limma'."
        )
    if values.shape[1] < _MIN_FEATURES:
        raise ValueError(f"ComBat pools over features, and {values.shape[1]} vary. Use method='limma'.")
    # Scanpy builds a formula from the names and inverts the design: give it plain, independent columns.
    basis = orth(kept, rcond=1e-8) if kept.size else kept
    obs = pd.DataFrame(basis, columns=[f"kept{i}" for i in range(basis.shape[1])]).rename(index=str)
    covariates = list(obs.columns)
    obs["batch"] = pd.Categorical([f"batch{code}" for code in batch.values])
    scratch = AnnData(values.astype(np.float64), obs=obs)
    with np.errstate(all="ignore"):
        sc.pp.combat(scratch, "batch", covariates=covariates or None)
    if not np.isfinite(scratch.X).all():
        raise ValueError(
            "ComBat's priors are undefined: the features are too few or too alike. Use method='limma'."
        )
    return np.asarray(scratch.X)
