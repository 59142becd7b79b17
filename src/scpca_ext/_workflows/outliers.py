"""The outliers among the samples of a stored PCA, as a table and in words."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import standardize
from scpca_ext._methods.outliers import FEWEST_SAMPLES, MOST_SAMPLES, default_group, find_outliers
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.pca import read_recipe
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .fitted import filled_values, fitted_columns, fitted_input, stored_pca

_IN_A_GROUP = "apart with others"


def outliers_entry(adata: AnnData, key: str, min_group: int | None) -> dict[str, Any]:
    """Compute the entry of `tl.outliers`, on all that the PCA saw, however few components it kept."""
    fit = stored_pca(adata, key) or read_embedding(adata, key)
    require_few_samples(adata.n_obs)
    if adata.n_obs < FEWEST_SAMPLES:
        raise ValueError(
            f"Among {adata.n_obs} samples, none can be told from the rest: at least {FEWEST_SAMPLES} are needed. "
            "Look at `pl.scores` instead."
        )
    min_group = default_group(adata.n_obs) if min_group is None else require_count("min_group", min_group, 2)
    params = fitted_input(adata, fit).params
    columns = fitted_columns(adata, fit, params["layer"])
    what = f"The values of {adata.n_obs:,} samples x {len(columns):,} features"
    require_memory(8 * adata.n_obs * len(columns), what, "Fit the PCA on fewer features, with `n_top_genes`.")
    source = filled_values(adata, fit, params["layer"], columns)
    recipe, _ = read_recipe(adata, params | {"balance_by": None, "zero_center": True})
    matrix, _ = standardize(source, recipe, np.float64)

    table = outlier_table(matrix.to_array(np.float64), len(columns), adata.obs_names, min_group)

    return {
        "params": {"key": key, "min_group": min_group},
        "table": table.reset_index(),
        "n_components": table.attrs["n_components"],
        "message": _message(table, min_group),
        "fingerprint": fit.fingerprint,
        "origin": fit.as_origin(),
    }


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
