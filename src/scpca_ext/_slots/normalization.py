"""How a result's values were made from counts: numbers in its entry, and each cell's in `obs`, which is sliced."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._methods.counts.normalizations import NORMALIZATIONS, Normalization
from scpca_ext._methods.counts.prepare import Normalized
from scpca_ext._util.types import Array

from .annotations import column
from .call import Call
from .entries import is_ours, plain_params
from .keys import FITTED, SIZES, TOTALS

_ARRAYS = "gene_terms", "counted_genes", "shares"


@dataclass(frozen=True)
class Remembered:
    """A stored normalisation."""

    key: str
    normalization: Normalization
    gene_terms: Array
    """For the features of the fit."""
    counted_genes: Array
    """The genes that a PCA's totals were taken over, so that a query can be held to them."""
    shares: Array
    """Their rough shares of the counts."""

    def totals(self, adata: AnnData) -> Array:
        """Read each cell's counts of all the genes that there were."""
        return cell_column(adata, self.key, TOTALS, float)

    def sizes(self, adata: AnnData) -> Array:
        """Read each cell's size."""
        return cell_column(adata, self.key, TOTALS if self.normalization.sizes_are_totals else SIZES, float)


def stored_normalization(values: Normalized) -> dict[str, Any]:
    """Return what an entry keeps under `normalization`."""
    method = values.normalization
    return {"method": method.name, **asdict(method), "gene_terms": values.gene_terms}


def read_normalization(stored: Mapping[str, Any], method: str, key: str) -> Remembered:
    """Load what :func:`stored_normalization` gave. `key` begins the names of its columns."""
    kind = NORMALIZATIONS[method]
    names = [field.name for field in fields(kind)]
    if not {*names, "gene_terms"} <= set(stored):
        raise ValueError(
            f"uns[{key!r}] has lost its normalisation, as when objects with different fits are joined. Fit again."
        )
    values = (np.asarray(stored[name]) for name in names)
    normalization = kind(*(v if v.ndim else v.item() for v in values))
    return Remembered(key, normalization, *(stored.get(name, np.empty(0)) for name in _ARRAYS))


def write_cell_columns(
    call: Call, key: str, earlier: object, values: Normalized | None, fitted: Array | None
) -> None:
    """Queue a result's columns, and the removal of those that only the `earlier` result under its key had."""
    has_sizes = values is not None and not values.normalization.sizes_are_totals
    columns = {
        TOTALS: values and values.totals,
        SIZES: values.sizes if values and has_sizes else None,
        FITTED: fitted,
    }
    before = plain_params(earlier) if isinstance(earlier, Mapping) and is_ours(earlier) else {}
    method = NORMALIZATIONS.get(before.get("normalize") or "")
    had = {TOTALS: method, SIZES: method and not method.sizes_are_totals, FITTED: before.get("mask_obs")}
    for ending, data in columns.items():
        if data is not None or had[ending]:
            call.write("obs", f"{key}_{ending}", data)


def cell_column(adata: AnnData, key: str, ending: str, dtype: type) -> Array:
    """Read one of a result's columns."""
    name = f"{key}_{ending}"
    if name not in adata.obs.columns or (values := column(adata, "obs", name)).isna().any():
        raise ValueError(
            f"The fit in uns[{key!r}] needs obs[{name!r}], which has been removed or lacks some cells. Fit again."
        )
    return values.to_numpy(dtype)
