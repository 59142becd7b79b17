"""The views of a MuData, or of an AnnData whose features are labelled by modality."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from scpca_ext._matrix import Source
from scpca_ext._methods.counts.checks import looks_like_counts
from scpca_ext._methods.counts.prepare import Request, normalized
from scpca_ext._util.log import listing
from scpca_ext._util.types import DEFAULT, Array, Normalize

from .annotations import column
from .columns import as_labels
from .matrix import Mask, or_default, read_counts, read_matrix
from .selection import aligned_mask

ByView: TypeAlias = Normalize | Mapping[str, Normalize | None] | None


@dataclass(frozen=True)
class View:
    """A matrix, with the positions of its samples and features in the whole object."""

    name: str
    source: Source
    rows: Array
    columns: Array


def read_views(
    data: Any, view_key: str | None, layer: str | None, mask_var: Mask, normalize: ByView
) -> list[View]:
    """Read every view. One in which the mask selects nothing is used whole."""
    if hasattr(data, "mod"):
        if view_key is not None:
            raise ValueError("A MuData's modalities are its views. Leave out `view_key`.")
        return [_modality(data, name, layer, mask_var, normalize) for name in data.mod]
    if view_key is None:
        raise ValueError(
            "Pass a MuData, or as `view_key` the var column that names each feature's modality, such as "
            f"'feature_types'. The columns are: {listing(data.var.columns)}."
        )
    labels = as_labels(column(data, "var", view_key)).remove_unused_categories()
    mask = _mask(data, mask_var)
    if labels.isna().any():
        raise ValueError(
            f"var[{view_key!r}] is missing for {labels.isna().sum():,} features. Fill it in, or remove them."
        )
    views = []
    for name in labels.categories:
        columns = _never_empty(whole := np.flatnonzero(labels == name), mask)
        views.append(
            View(name, _values(name, data, layer, whole, columns, normalize), np.arange(data.n_obs), columns)
        )
    return views


def _modality(data: Any, name: str, layer: str | None, mask_var: Mask, normalize: ByView) -> View:
    adata = data.mod[name]
    rows, columns = (_places(data, name, axis) for axis in ("obs", "var"))
    if mask_var is DEFAULT:
        mask = _mask(adata, DEFAULT)
    elif isinstance(mask_var, str) and any(mask_var in other.var.columns for other in data.mod.values()):
        mask = _mask(adata, mask_var if mask_var in adata.var.columns else None)
    else:
        mask = _mask(data, mask_var)[columns]
    own = _never_empty(np.arange(adata.n_vars), mask)
    return View(
        name, _values(name, adata, layer, np.arange(adata.n_vars), own, normalize), rows, columns[own]
    )


def _values(
    name: str, adata: Any, layer: str | None, whole: Array, chosen: Array, normalize: ByView
) -> Source:
    """Read the chosen columns of a view, normalised by the totals of its `whole`."""
    if method := normalize.get(name) if isinstance(normalize, Mapping) else normalize:
        among, groups = np.searchsorted(whole, chosen), np.zeros(adata.n_obs, int)
        return normalized(read_counts(adata, layer, whole), Request(method), among, groups).source
    source = read_matrix(adata, layer, chosen)
    if not (isinstance(normalize, Mapping) and name in normalize) and looks_like_counts(source):
        raise ValueError(
            f"The view {name!r} looks like raw counts, whose depth would become a factor. Pass, for example, "
            f"normalize={{{name!r}: 'log'}}, or {{{name!r}: None}} if these values are not counts."
        )
    return source


def _places(data: Any, name: str, axis: str) -> Array:
    """Locate a modality's samples or features in the whole, by name: it may have been reordered since."""
    whole, own = (getattr(part, f"{axis}_names") for part in (data, data.mod[name]))
    # Where modalities share names, the map says which of the whole's are this one's.
    within = np.arange(len(whole)) if whole.is_unique else np.flatnonzero(getattr(data, f"{axis}map")[name])
    if whole[within].is_unique:
        places = np.append(within, -1)[whole[within].get_indexer(own)]
    else:
        places = within if whole[within].equals(own) else within[:0]
    if len(places) != len(own) or (places < 0).any() or not pd.Index(places).is_unique:
        raise ValueError(
            f"The {axis}_names of modality {name!r} repeat, or differ from the MuData's. "
            "Make them unique, and call `.update()`."
        )
    return places


def _mask(data: Any, mask_var: Mask) -> Array:
    mask_var = or_default(mask_var, data)
    if mask_var is None:
        return np.ones(data.n_vars, bool)
    if isinstance(mask_var, str):  # Selecting genes leaves the column empty for the other modalities.
        values = column(data, "var", mask_var).astype(object)
        mask_var = values.where(values.notna(), False)
    return aligned_mask(mask_var, data.var_names, "mask_var")


def _never_empty(columns: Array, mask: Array) -> Array:
    return columns[mask[columns]] if mask[columns].any() else columns
