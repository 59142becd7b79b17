"""The values that a fit works on: a stored matrix, or counts that are normalised on the way."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source, as_source, select_rows, sparse_head, spread_rows, to_array, whole_rows
from scpca_ext._methods.counts import checks
from scpca_ext._methods.counts.prepare import Normalized, Request, normalized, variable_logarithms
from scpca_ext._methods.counts.value_scale import ValueScale
from scpca_ext._slots import origin
from scpca_ext._slots.call import Call
from scpca_ext._slots.matrix import (
    HIGHLY_VARIABLE,
    CellMask,
    Features,
    Mask,
    genes_of,
    matrix_name,
    read_counts,
    read_matrix,
    select_cells,
    select_features,
    stored_matrix,
)
from scpca_ext._slots.normalization import stored_normalization, write_cell_columns
from scpca_ext._util import log
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import DEFAULT, Array


@dataclass(frozen=True)
class Values:
    """The chosen features of all samples, and what the result must record of them."""

    source: Source
    features: Features
    fitted: Array | None
    """Marks the samples to fit on, unless that is all of them."""
    normalized: Normalized | None
    record: dict[str, Any]

    @cached_property
    def to_fit(self) -> Source:
        """The rows of the fitted samples."""
        return self.source if self.fitted is None else select_rows(self.source, self.fitted)

    def entry(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of the result's entry that describe its input, with the method's own `params`."""
        return {**self.record, "params": params | self.record["params"]}


@dataclass(frozen=True, kw_only=True)
class Input:
    """The arguments of a fit that say what it reads."""

    layer: str | None
    use_raw: bool
    mask_var: Mask
    request: Request
    mask_obs: CellMask = None

    def read(self, call: Call, adata: AnnData) -> Values:
        """Open, and normalise if asked. Queues the columns of `obs` and `var` that go with the result."""
        name, request = matrix_name(self.layer, self.use_raw), self.request
        fitted = select_cells(adata, self.mask_obs)
        # Genes that are to be chosen are not limited to an earlier choice.
        mask_var = None if request.n_top_genes and self.mask_var is DEFAULT else self.mask_var
        features = select_features(adata, mask_var, name)
        result, columns, record = None, features.positions, {}
        if request.normalize or request.n_top_genes:
            counts = read_counts(adata, name)
            groups = np.zeros(adata.n_obs, int) if fitted is None else fitted.astype(int) - 1
            if request.normalize:
                result = normalized(counts, request, columns, groups)
                source, columns = result.source, result.columns
                record["normalization"] = stored_normalization(result)
                if call.function == "pca_svd":
                    record["normalization"] |= _counted_genes(counts, genes_of(adata, name).var_names)
            else:
                source, columns = variable_logarithms(counts, request, columns, groups)
            as_stored = as_source(sparse_head(counts, origin.FIRST_ROWS)[:, columns].toarray())
        else:
            source = as_stored = read_matrix(adata, name, columns)
        if request.n_top_genes:
            features = _chosen(call, adata, name, columns)
        write_cell_columns(call, call.key, adata.uns.get(call.key), result, fitted)
        mask_obs = self.mask_obs if isinstance(self.mask_obs, str) else "an array"
        params = {"layer": self.layer, "use_raw": bool(self.use_raw), **asdict(request)}
        record["params"] = params | {"mask_obs": None if fitted is None else mask_obs}
        # A PCA is checked against its scores, and needs no record of the values.
        recorded = None if call.function == "pca_svd" else as_stored
        record["origin"] = origin.of_matrix(adata, name, columns, recorded)
        if fitted is not None:
            record["origin"]["n_fitted"] = int(fitted.sum())
        return Values(source, features, fitted, result, record)


def stabilized(adata: AnnData, layer: str | None) -> Array:
    """Form the values of `normalize='vst'` for all genes."""
    counts = read_counts(adata, layer)
    require_memory(
        8 * adata.n_obs * adata.n_vars,
        f"A dense layer of {adata.n_obs:,} x {adata.n_vars:,}",
        "If the rows are cells, sum them first with `pp.pseudobulk`.",
    )
    values = normalized(counts, Request("vst"), np.arange(adata.n_vars), np.zeros(adata.n_obs, int))
    return to_array(values.source)


def scale_of(adata: AnnData, layer: str | None, source: Source, *, is_query: bool = False) -> ValueScale:
    """Judge the scale of a matrix, of which `source` has the features in use."""
    used = whole = partial(spread_rows, source)
    if source.shape[1] < genes_of(adata, layer).n_vars:
        whole = partial(whole_rows, stored_matrix(adata, layer))
    return ValueScale.of(used, whole, is_query=is_query)


def _chosen(call: Call, adata: AnnData, layer: str | None, columns: Array) -> Features:
    mask = np.zeros(adata.n_vars, bool)
    features = Features.at(adata, layer, columns, mask if call.key_added else HIGHLY_VARIABLE)
    mask[features.in_var[features.in_var >= 0]] = True
    if not call.key_added:
        call.write("var", HIGHLY_VARIABLE, mask)
    log.info(f"    on {len(columns):,} variable genes")
    return features


def _counted_genes(counts: Source, names: pd.Index) -> dict[str, Array]:
    """Record the genes that totals were taken over, with their rough shares, so that a query can be held to them."""
    sums = sparse_head(counts, checks.SAMPLE_ROWS).sum(axis=0)
    return {
        "counted_genes": np.asarray(names, object),
        "shares": (sums / nonzero(sums.sum())).astype(np.float32),
    }
