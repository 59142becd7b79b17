"""The values that a fit works on: a stored matrix, or counts that are normalised on the way."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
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
    counted_features,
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
    counted: Array | None
    """The columns that totals were taken over, as a matrix and as positions."""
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

    def counted_genes(self, adata: AnnData) -> dict[str, Array]:
        """Record the genes that totals were taken over, with their rough shares, to hold a query to them."""
        assert self.counts
        sums = sparse_head(self.counts, checks.SAMPLE_ROWS).sum(axis=0)
        names = np.asarray(genes_of(adata, self.layer).var_names, object)[self.counted]
        return {"counted_genes": names, "shares": (sums / nonzero(sums.sum())).astype(np.float32)}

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
        result, counts, counted, ranking = None, None, None, None
        if request.normalize or request.n_top_genes:
            kind = counted_features(adata, name, features.positions)
            counts = read_counts(adata, name, kind)
            groups = np.zeros(adata.n_obs, int) if fitted is None else fitted - 1
            counted = np.arange(counts.shape[1]) if kind is None else kind
            columns = (
                features.positions if kind is None else np.flatnonzero(np.isin(kind, features.positions))
            )
            if request.normalize:
                result = normalized(counts, request, columns, groups)
                source, columns, ranking = result.source, result.columns, result.ranking
            else:
                source, columns, ranking = variable_logarithms(counts, request, columns, groups)
            if ranking:
                features = _chosen(call, adata, name, counted, columns, ranking)
            elif kind is not None:
                features = Features.at(adata, name, kind[columns], features.given)
        else:
            source = read_matrix(adata, name, features.positions)
        write_cell_columns(call, call.key, adata.uns.get(call.key), result, fitted)
        mask_obs = self.mask_obs if isinstance(self.mask_obs, str) else "an array"
        params = {"layer": self.layer, "use_raw": bool(self.use_raw), **asdict(request)}
        params["mask_obs"] = None if fitted is None else mask_obs
        return Values(source, features, fitted, result, counts, counted, name, params)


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


def _chosen(
    call: Call, adata: AnnData, layer: str | None, counted: Array, columns: Array, ranking: Ranking
) -> Features:
    """Mark the chosen genes. `columns` and the ranking's rows are positions among the `counted`."""
    mask = np.zeros(adata.n_vars, bool)
    features = Features.at(adata, layer, counted[columns], mask if call.key_added else HIGHLY_VARIABLE)
    mask[features.in_var[features.in_var >= 0]] = True
    if not call.key_added:
        call.write("var", HIGHLY_VARIABLE, mask)
        ranked = counted[ranking.table.index]
        in_var = raw_in_var(adata)[ranked] if layer == RAW else ranked
        for name, values in ranking.table.items():
            spread = np.full(adata.n_vars + 1, np.nan)  # The last takes the genes that `var` lacks.
            spread[in_var] = values
            call.write("var", str(name), spread[:-1])
        call.write("uns", "hvg", {"flavor": ranking.flavor})
    log.info(f"    on {len(columns):,} variable genes")
    return features
