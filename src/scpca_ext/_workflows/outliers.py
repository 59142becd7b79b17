"""The outliers among the samples of a stored PCA, as a table and in words."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import select_rows, standardize
from scpca_ext._methods.outliers import FEWEST_SAMPLES, MOST_SAMPLES, default_group, find_outliers
from scpca_ext._slots.derived import cell_keys, derived_origin
from scpca_ext._slots.embedding import Embedding, Key, described
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .fitted import filled_values, fitted_columns, fitted_settings, stored_pca

_IN_A_GROUP = "apart with others"


def outliers_entry(adata: AnnData, key: Key, min_group: int | None) -> dict[str, Any]:
    """Compute the entry of `tl.outliers`, on all that the PCA saw, however few components it kept."""
    pca = described(adata, stored_pca(adata, key) or key)
    names, fitted = adata.obs_names[pca.rows], pca.fit.fitted_cells(adata) if pca.n_left_out else None
    require_few_samples(len(names))
    if len(names) < FEWEST_SAMPLES:
        raise ValueError(
            f"Among {len(names)} samples, none can be told from the rest: at least {FEWEST_SAMPLES} are needed. "
            "Look at `pl.scores` instead."
        )
    min_group = default_group(len(names)) if min_group is None else require_count("min_group", min_group, 2)
    settings = replace(fitted_settings(adata, pca), balance_by=None, zero_center=True)
    columns = fitted_columns(adata, pca, settings.layer)
    what = f"The values of {len(names):,} samples x {len(columns):,} features"
    require_memory(8 * len(names) * len(columns), what, "Fit the PCA on fewer features, with `n_top_genes`.")
    source = filled_values(adata, pca, settings.layer, columns)
    source = source if fitted is None else select_rows(source, fitted)
    matrix, _ = standardize(source, settings.recipe(adata, fitted)[0], np.float64)

    table = outlier_table(matrix.to_array(np.float64), len(columns), names, min_group)

    return {
        "params": {"key": pca.key, "min_group": min_group},
        "table": table.reset_index(),
        "n_components": table.attrs["n_components"],
        "message": _message(table, min_group),
        "origin": derived_origin(pca) | {"cell_keys": cell_keys(pca)},
    }


def for_all_samples(adata: AnnData, pca: Embedding, table: pd.DataFrame) -> pd.DataFrame:
    """Index an entry's table by the samples' present names, with rows too for those that the fit left out."""
    table = pd.DataFrame(table).drop(columns="sample").set_axis(np.arange(adata.n_obs)[pca.rows])
    flags = table["outlier"].reindex(range(adata.n_obs), fill_value=False)
    reasons = table["reason"].astype(object).reindex(range(adata.n_obs), fill_value="left out of the fit")
    return table.reindex(range(adata.n_obs)).assign(outlier=flags, reason=reasons).set_axis(adata.obs_names)


def require_few_samples(n_samples: int) -> None:
    """Refuse what must be cells."""
    if n_samples > MOST_SAMPLES:
        raise ValueError(
            f"This compares samples, at most {MOST_SAMPLES:,} of them, and there are {n_samples:,} rows. "
            "If those are cells, sum them first with `pp.pseudobulk`."
        )


def outlier_table(values: Array, n_features: int, names: pd.Index, min_group: int) -> pd.DataFrame:
    """Judge the rows of a standardised matrix, or all their scores."""
    found = find_outliers(values @ values.T, n_features, min_group)
    reasons = np.array(["", "far along the PCs", "far from the PCs", "far along and from the PCs"], object)
    reasons = reasons[(found.along > 1) + 2 * (found.away > 1)]
    columns = {
        "outlier": found.is_outlier,
        "score_distance": found.along,
        "orthogonal_distance": found.away,
        "reason": np.where(found.is_in_group, _IN_A_GROUP, reasons),
    }
    table = pd.DataFrame(columns, index=pd.Index(np.asarray(names, object), name="sample"))
    table.attrs["n_components"] = found.n_components
    return table


def _message(table: pd.DataFrame, min_group: int) -> str:
    failed = table[table["outlier"]]
    sentences = [f"None of the {len(table):,} samples is an outlier."]
    if len(failed):
        named = "; ".join(f"{log.listing(own.index)}, {reason}" for reason, own in failed.groupby("reason"))
        verb = "is an outlier" if len(failed) == 1 else "are outliers"
        sentences = [
            f"{len(failed)} of {len(table):,} samples {verb}: {named}.",
            "Check for a fault in depth, quality or labelling before you leave a sample out and fit again.",
        ]
    if len(together := table.index[table["reason"] == _IN_A_GROUP]):
        sentences.append(
            f"Apart from most samples, but like at least {min_group - 1} more, and so not flagged: "
            f"{log.listing(together)}. If they share a fault and not their biology, raise min_group."
        )
    return " ".join(sentences)
