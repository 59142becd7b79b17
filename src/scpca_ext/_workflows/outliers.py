"""The outliers among the samples of a stored PCA, as a table and in words."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Operator, select_rows, standardize
from scpca_ext._methods.outliers import FEWEST_SAMPLES, MOST_SAMPLES, Outliers, find_outliers
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.derived import cell_keys, derived_origin, label_columns
from scpca_ext._slots.embedding import Embedding, Key, described
from scpca_ext._slots.matrix import counted_features, genes_of, read_matrix, select_features
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import DEFAULT, Array

from .fitted import filled_values, fitted_columns, fitted_settings, stored_pca

_IN_A_GROUP = "apart with others"
_ABUNDANT = 1000, 5000  # The fewest and the most. Between those, half of the genes that were seen.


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
    min_group = 2 if min_group is None else require_count("min_group", min_group, 2)
    settings = replace(fitted_settings(adata, pca), balance_by=None, zero_center=True)
    recipe, columns = settings.recipe(adata, fitted)[0], fitted_columns(adata, pca, settings.layer)

    def judged_on(columns: Array) -> Outliers:
        what = f"The values of {len(names):,} samples x {len(columns):,} features"
        require_memory(
            8 * len(names) * len(columns), what, "Fit the PCA on fewer features, with `n_top_genes`."
        )
        source = filled_values(adata, pca, settings.layer, columns)
        source = source if fitted is None else select_rows(source, fitted)
        values = standardize(source, recipe, np.float64)[0].to_array(np.float64)
        return find_outliers(values @ values.T, len(columns))

    found, abundant = judged_on(columns), _abundant_genes(adata, pca, settings.layer, columns)
    found = found if np.array_equal(abundant, columns) else judged_on(abundant).with_variable_genes(found)
    table = _table(found, names, labels := label_columns(adata, pca.rows), min_group)

    return {
        "params": {"key": pca.key, "min_group": min_group},
        "table": table.reset_index(),
        "n_components": table.attrs["n_components"],
        "message": _message(table),
        "origin": derived_origin(pca, *labels) | {"cell_keys": cell_keys(pca)},
    }


def _abundant_genes(adata: AnnData, pca: Embedding, layer: str | None, columns: Array) -> Array:
    """Find the genes that show a degraded sample. Biology hides it in variable ones, and counting in rare ones."""
    settings, marked = pca.fit.settings, select_features(adata, DEFAULT, layer)
    were_chosen = pca.fit.argument("n_top_genes") or (
        marked.given is not None and np.isin(columns, marked.positions).all()
    )
    if settings.missing or not (were_chosen or settings.normalize):
        return columns
    if were_chosen:
        kind = counted_features(adata, layer, columns)
        columns = np.arange(genes_of(adata, layer).n_vars) if kind is None else kind
    # By their squares, so that what only a contaminated sample has counts too.
    squares = Operator.plain(read_matrix(adata, layer, columns), np.float64).sums.squares
    count = np.clip(np.count_nonzero(squares) // 2, *_ABUNDANT)
    return columns[np.sort(np.argsort(-squares, kind="stable")[:count])]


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


def _table(found: Outliers, names: pd.Index, columns: list[Covariate], min_group: int) -> pd.DataFrame:
    """Flag the samples that lie apart, unless one of the columns explains why."""
    explained_by = found.explained_by(columns, min_group)
    reasons = np.array(
        ["far from its neighbours", "far along the PCs", "far from the PCs", "far along and from the PCs"],
        object,
    )
    reasons = np.where(
        found.is_like.any(axis=1), _IN_A_GROUP, reasons[(found.along > 1) + 2 * (found.away > 1)]
    )
    table = {
        "outlier": found.is_apart & (explained_by == ""),
        "score_distance": found.along,
        "orthogonal_distance": found.away,
        "isolation": found.isolation,
        "reason": np.where(
            explained_by == "", reasons * found.is_apart, f"{_IN_A_GROUP} of the same " + explained_by
        ),
    }
    result = pd.DataFrame(table, index=pd.Index(np.asarray(names, object), name="sample"))
    result.attrs["n_components"] = found.n_components
    return result


def _message(table: pd.DataFrame) -> str:
    def by_reason(part: pd.DataFrame) -> str:
        return "; ".join(f"{log.listing(own.index, 20)}, {reason}" for reason, own in part.groupby("reason"))

    failed, explained = table[table["outlier"]], table[~table["outlier"] & (table["reason"] != "")]
    sentences = [f"None of the {len(table):,} samples is an outlier."]
    if len(failed):
        verb = "is an outlier" if len(failed) == 1 else "are outliers"
        sentences = [
            f"{len(failed)} of {len(table):,} samples {verb}: {by_reason(failed)}.",
            "Check for a fault in depth, quality or labelling before you leave a sample out and fit again.",
        ]
    if (failed["reason"] == _IN_A_GROUP).any():
        sentences.append(
            "No column of obs explains those that lie apart together. If they are a condition, add it."
        )
    if len(explained):
        sentences.append(f"Not flagged, because a column of obs explains them: {by_reason(explained)}.")
    return " ".join(sentences)
