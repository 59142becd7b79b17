"""Cells summed into samples, with the annotations that go with them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import group_totals
from scpca_ext._methods.counts import checks
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.annotations import column, factor, stored_colors
from scpca_ext._slots.matrix import HIGHLY_VARIABLE, genes_of, stored_matrix
from scpca_ext._util import log
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

N_CELLS, TOTALS = "n_cells", "total_counts"
_HEAD = 2000  # Most columns are seen to vary within the first cells.


def summed(
    adata: AnnData, keys: list[str], layer: str | None, cells: Array | None, min_cells: int
) -> tuple[AnnData, dict[str, Any]]:
    """Sum the cells of each combination of `keys`. Also return what was left out."""
    matrix, genes = stored_matrix(adata, layer), genes_of(adata, layer)
    factors = [factor(adata, key) for key in keys]
    wanted = np.ones(adata.n_obs, bool) if cells is None else cells
    is_labelled = np.logical_and.reduce([own.known for own in factors])
    groups, first, sizes = _combinations(factors, wanted & is_labelled)
    is_kept = sizes >= min_cells
    if not is_kept.any():
        raise ValueError(
            f"No combination of {log.listing(keys)} has min_cells={min_cells} cells; the largest has "
            f"{sizes.max(initial=0)}. Check that those columns name samples and cell types, or lower min_cells."
        )
    labels = pd.DataFrame({own.name: np.array(own.levels, object)[own.values[first]] for own in factors})
    names = pd.Index(["_".join(parts) for parts in labels.to_numpy()])
    renumbered = np.where(is_kept, is_kept.cumsum() - 1, -1)
    groups, first = np.where(groups >= 0, renumbered[groups], -1), first[is_kept]
    what = f"{len(first):,} sums of {matrix.shape[1]:,} genes"
    require_memory(8 * len(first) * matrix.shape[1], what, "Raise min_cells, or pass fewer groups.")

    sums = group_totals(matrix, groups, len(first), checks.require_counts, checks.require_count_row)
    totals = _checked_totals(sums, names[is_kept], genes.var_names)

    obs, varying = _carried(adata, groups, first)
    for own in factors:  # Labels that are coded 1, 2, 3 must stay labels.
        if not isinstance(obs[own.name].dtype, pd.CategoricalDtype):
            obs[own.name] = pd.Categorical(obs[own.name])
    obs = obs.assign(**{N_CELLS: sizes[is_kept], TOTALS: totals}).set_axis(_distinct(names[is_kept]))
    var = genes.var if isinstance(genes.var, pd.DataFrame) else genes.var.to_memory()
    var = var.drop(columns=HIGHLY_VARIABLE, errors="ignore").copy()  # A fit would use the cells' choice.
    bulk = AnnData(sums, obs=obs, var=var, uns=_colors(adata, obs))
    dropped = pd.DataFrame({"sample": names[~is_kept].to_numpy(object), N_CELLS: sizes[~is_kept]})
    n_unlabelled = int((wanted & ~is_labelled).sum())
    return bulk, {"dropped": dropped, "n_unlabelled": n_unlabelled, "not_carried": varying}


def report(left_out: Mapping[str, Any], keys: list[str], min_cells: int) -> None:
    """Say which groups and cells are in no sum."""
    if len(dropped := left_out["dropped"]):
        log.notice(
            f"Left out for having fewer than min_cells={min_cells} cells: {log.listing(dropped['sample'], 5)}. "
            "They are listed in uns['pseudobulk']['dropped']."
        )
    if count := left_out["n_unlabelled"]:
        log.notice(f"Left out for lack of a label in {log.listing(keys)}: {count:,} of the cells.")


def _combinations(factors: list[Covariate], used: Array) -> tuple[Array, Array, Array]:
    """Give each cell's combination, or -1, and each combination's first cell and size. They are in sorted order."""
    rows = np.flatnonzero(used)
    codes = np.zeros(len(rows), np.intp)
    for own in factors:
        codes = pd.factorize(codes * own.n_levels + own.values[rows], sort=True)[0]
    sizes, groups = np.bincount(codes), np.full(len(used), -1)
    groups[rows] = codes
    first = np.full(len(sizes), len(used))
    np.minimum.at(first, codes, rows)
    return groups, first, sizes


def _checked_totals(sums: Array, samples: pd.Index, genes: pd.Index) -> Array:
    with np.errstate(invalid="ignore"):
        totals = sums.sum(axis=1)
    if not (np.isfinite(totals).all() and sums.min() >= 0):
        row, gene = np.argwhere(~(np.isfinite(sums) & (sums >= 0)))[0]
        raise ValueError(
            f"Cells of {samples[row]!r} have NaN, infinite or negative values for {genes[gene]!r}, so these are "
            "not raw counts. Pass the counts with `layer=` or `use_raw=True`."
        )
    return totals


def _carried(adata: AnnData, groups: Array, first: Array) -> tuple[pd.DataFrame, list[str]]:
    """Take the columns that have one value, or none, in each group. Also name the others."""
    rows = np.flatnonzero(groups >= 0)
    models = first[groups[rows]]

    def is_constant(values: pd.Series, count: int | None) -> bool:
        own, model = (values.take(chosen[:count]).reset_index(drop=True) for chosen in (rows, models))
        return own.equals(model)

    carried, varying = {}, []
    for name in adata.obs.columns:
        values = column(adata, "obs", name).reset_index(drop=True)
        if is_constant(values, _HEAD) and is_constant(values, None):
            carried[name] = values.take(first).reset_index(drop=True)
        else:
            varying.append(str(name))
    return pd.DataFrame(carried), varying


def _distinct(names: pd.Index) -> pd.Index:
    """Add numbers to the names if joining labels has made some alike, as with 'a_b' + 'c' and 'a' + 'b_c'."""
    return names if names.is_unique else pd.Index([f"{name}-{i + 1}" for i, name in enumerate(names)])


def _colors(adata: AnnData, obs: pd.DataFrame) -> dict[str, list[Any]]:
    return {f"{name}_colors": colors for name in obs.columns if (colors := stored_colors(adata, name))}
