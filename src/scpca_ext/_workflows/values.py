"""The values that a fit works on: a stored matrix, or counts that are normalised on the way."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source, select_rows, sparse_head, to_array, whole_rows
from scpca_ext._methods.counts import checks
from scpca_ext._methods.counts.prepare import Normalized, Ranking, Request, normalized, variable_logarithms
from scpca_ext._methods.counts.value_scale import ValueScale
from scpca_ext._slots import origin
from scpca_ext._slots.call import Call
from scpca_ext._slots.correction import Correction, correction_of
from scpca_ext._slots.matrix import (
    HIGHLY_VARIABLE,
    RAW,
    CellMask,
    Features,
    Mask,
    genes_of,
    matrix_name,
    raw_in_var,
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
    counts: Source | None
    """The whole matrix, if it was normalised."""
    layer: str | None
    params: dict[str, Any]

    @cached_property
    def to_fit(self) -> Source:
        """The rows of the fitted samples."""
        return self.source if self.fitted is None else select_rows(self.source, self.fitted)

    def entry(self, adata: AnnData, params: dict[str, Any], *, excerpt: bool = True) -> dict[str, Any]:
        """Return the fields of the result's entry that describe its input, with the method's own `params`."""
        record = (origin.of_values if excerpt else origin.of_matrix)(
            adata, self.layer, self.features.positions
        )
        if self.fitted is not None:
            record["n_fitted"] = int(self.fitted.sum())
        entry = {"params": params | self.params, "origin": record}
        return entry | ({"normalization": stored_normalization(self.normalized)} if self.normalized else {})

    def correction(self, adata: AnnData) -> Correction | None:
        """Tell what correction they have been through. Counts have been through none."""
        return None if self.normalized else correction_of(adata, self.layer)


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
        if name == RAW:
            _require_named_alike(adata)
        result, counts, ranking, columns = None, None, None, features.positions
        groups = np.zeros(adata.n_obs, int) if fitted is None else fitted.astype(int) - 1
        if request.normalize:
            result = normalized(counts := read_counts(adata, name), request, columns, groups)
            source, columns, ranking = result.source, result.columns, result.ranking
        elif request.n_top_genes:
            source, columns, ranking = variable_logarithms(read_counts(adata, name), request, columns, groups)
        else:
            source = read_matrix(adata, name, columns)
        if ranking:
            features = _chosen(call, adata, name, columns, ranking)
        write_cell_columns(call, call.key, adata.uns.get(call.key), result, fitted)
        mask_obs = self.mask_obs if isinstance(self.mask_obs, str) else "an array"
        params = {"layer": self.layer, "use_raw": bool(self.use_raw), **asdict(request)}
        params["mask_obs"] = None if fitted is None else mask_obs
        return Values(source, features, fitted, result, counts, name, params)


def _require_named_alike(adata: AnnData) -> None:
    if 2 * (raw_in_var(adata) >= 0).sum() < min(adata.n_vars, adata.raw.n_vars):
        raise ValueError(
            f"The genes of `var` ({log.listing(adata.var_names, 2)}) are not named as those of `raw` "
            f"({log.listing(adata.raw.var_names, 2)}), so they cannot be given their loadings. Keep their names from "
            "`raw` in a column of `var`, or fit `adata.raw.to_adata()`."
        )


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
    is_part = source.shape[1] < genes_of(adata, layer).n_vars
    whole = partial(whole_rows, stored_matrix(adata, layer)) if is_part else None
    return ValueScale.of(source, whole, is_query=is_query)


def _chosen(call: Call, adata: AnnData, layer: str | None, columns: Array, ranking: Ranking) -> Features:
    mask = np.zeros(adata.n_vars, bool)
    features = Features.at(adata, layer, columns, mask if call.key_added else HIGHLY_VARIABLE)
    mask[features.in_var[features.in_var >= 0]] = True
    if not call.key_added:
        call.write("var", HIGHLY_VARIABLE, mask)
        in_var = raw_in_var(adata)[ranking.table.index] if layer == RAW else ranking.table.index.to_numpy()
        for name, values in ranking.table.items():
            spread = np.full(adata.n_vars + 1, np.nan)  # The last takes the genes that `var` lacks.
            spread[in_var] = values
            call.write("var", str(name), spread[:-1])
        call.write("uns", "hvg", {"flavor": ranking.flavor})
    log.info(f"    on {len(columns):,} variable genes")
    return features


def counted_genes(counts: Source, names: pd.Index) -> dict[str, Array]:
    """Record the genes that totals were taken over, with their rough shares, so that a query can be held to them."""
    sums = sparse_head(counts, checks.SAMPLE_ROWS).sum(axis=0)
    return {
        "counted_genes": np.asarray(names, object),
        "shares": (sums / nonzero(sums.sum())).astype(np.float32),
    }
