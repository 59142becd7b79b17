"""What an integration reads of `obs`."""

from collections.abc import Sequence

from anndata import AnnData

from scpca_ext._methods.stats.covariates import Covariate, crossed
from scpca_ext._util.types import Array

from .annotations import column, covariate, factor
from .matrix import CellMask
from .selection import aligned_mask


def combined(adata: AnnData, keys: Sequence[str]) -> Covariate:
    """Read columns as one factor, with a level for each combination that occurs."""
    return crossed([factor(adata, key).complete() for key in keys])


def protected(adata: AnnData, keys: Sequence[str]) -> Covariate | None:
    """Read the columns of `keep`, which must be labels."""
    for key in keys:
        if covariate(adata, key).levels is None:
            raise ValueError(
                f"obs[{key!r}] holds numbers, and `keep` protects groups. If each value is a group, run "
                f"`adata.obs[{key!r}] = adata.obs[{key!r}].astype('category')`. If not, bin it with `pd.qcut`."
            )
    return combined(adata, keys) if keys else None


def control_cells(adata: AnnData, controls: CellMask) -> Array | None:
    """Resolve `controls` to booleans."""
    if isinstance(controls, str):
        return aligned_mask(column(adata, "obs", controls), adata.obs_names, f"obs[{controls!r}]")
    return (
        None if controls is None else aligned_mask(controls, adata.obs_names, "`controls` mask of obs").copy()
    )
