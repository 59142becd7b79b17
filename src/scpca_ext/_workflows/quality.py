"""The quality of each sample's cells, as a table, and the cut-offs by which cells fail."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.counts.quality import cutoff
from scpca_ext._slots.annotations import covariate, factor
from scpca_ext._slots.entries import entries_by
from scpca_ext._util.types import Array

MEASURES = {
    "total_counts": "Counts",
    "n_genes_by_counts": "Genes detected",
    "pct_counts_mt": "Mitochondrial %",
}
QUANTILES = {"p01": 0.01, "p25": 0.25, "median": 0.5, "p75": 0.75, "p99": 0.99}
FEW_ROWS = 200  # Up to here, the rows of an object are shown one by one, as samples.


def judged_cells(
    adata: AnnData,
    groupby: str | None,
    n_mads: float,
    given: Mapping[str, float | None],
    *,
    by_row: bool = False,
) -> tuple[pd.DataFrame, Array]:
    """Tabulate each measure in each sample with its cut-off, which may be `given`, and mark the cells that pass."""
    if "total_counts" not in adata.obs.columns:
        raise KeyError("adata.obs has no measures of quality. Run `pp.qc_metrics` first.")
    measures = {
        name: covariate(adata, name, categorical=False).values for name in MEASURES if name in adata.obs
    }
    if groupby is None:
        samples = adata.obs_names if by_row else np.full(adata.n_obs, "all cells")
    else:
        labels = factor(adata, groupby).complete()
        samples = pd.Categorical.from_codes(labels.values, labels.levels)
    rows, passes = [], np.ones(adata.n_obs, bool)
    members = pd.Series(samples).groupby(samples, observed=True, sort=groupby is not None).indices
    for name, values in measures.items():
        is_upper = name.startswith("pct")
        for sample, cells in members.items() if values.any() else ():
            limit = given.get(name)
            limit = cutoff(values[cells], n_mads, is_upper=is_upper) if limit is None else limit
            fails = values[cells] > limit if is_upper else values[cells] < limit
            passes[cells[fails]] = False
            spread = dict(zip(QUANTILES, np.quantile(values[cells], list(QUANTILES.values())), strict=True))
            row = {"sample": str(sample), "measure": name, "n_cells": len(cells), **spread}
            rows.append(row | {"cutoff": float(limit), "n_failed": int(fails.sum())})
    if not rows:
        raise ValueError("Every cell has no counts. Check the matrix that `pp.qc_metrics` read.")
    kept = {str(sample): int(passes[cells].sum()) for sample, cells in members.items()}
    return pd.DataFrame(rows).assign(n_kept=lambda table: table["sample"].map(kept)), passes


def quality_table(adata: AnnData, groupby: str | None) -> pd.DataFrame:
    """Return the table of `pp.flag_cells`, which covers cells that have since gone; or one without cut-offs."""
    stored = next((entry for _, entry in entries_by(adata, "flag_cells")), None)
    if stored and groupby in (None, stored["params"].get("groupby")):
        return stored["table"].astype({"sample": str, "measure": str})
    return judged_cells(adata, groupby, 0, {}, by_row=adata.n_obs <= FEW_ROWS)[0].drop(
        columns=["cutoff", "n_failed", "n_kept"]
    )
