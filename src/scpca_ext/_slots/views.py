"""The views of a MuData, or of an AnnData whose features are labelled by modality."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scpca_ext._matrix import Source
from scpca_ext._util.log import listing
from scpca_ext._util.types import DEFAULT, Array

from .annotations import column
from .columns import as_labels
from .matrix import Mask, or_default, read_matrix
from .selection import aligned_mask


@dataclass(frozen=True)
class View:
    """A matrix, with the positions of its samples and features in the whole object."""

    name: str
    source: Source
    rows: Array
    columns: Array


def read_views(data: Any, view_key: str | None, layer: str | None, mask_var: Mask) -> list[View]:
    """Read every view. One in which the mask selects nothing is used whole."""
    if hasattr(data, "mod"):
        if view_key is not None:
            raise ValueError("A MuData's modalities are its views. Leave out `view_key`.")
        return [_modality(data, name, layer, mask_var) for name in data.mod]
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
    chosen = (_never_empty(np.flatnonzero(labels == name), mask) for name in labels.categories)
    return [
        View(name, read_matrix(data, layer, columns), np.arange(data.n_obs), columns)
        for name, columns in zip(labels.categories, chosen, strict=True)
    ]


def _modality(data: Any, name: str, layer: str | None, mask_var: Mask) -> View:
    adata = data.mod[name]
    rows, columns = (_places(data, name, axis) for axis in ("obs", "var"))
    if mask_var is DEFAULT:
        mask = _mask(adata, DEFAULT)
    elif isinstance(mask_var, str) and any(mask_var in other.var.columns for other in data.mod.values()):
        mask = _mask(adata, mask_var if mask_var in adata.var.columns else None)
    else:
        mask = _mask(data, mask_var)[columns]
    own = _never_empty(np.arange(adata.n_vars), mask)
    return View(name, read_matrix(adata, layer, own), rows, columns[own])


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
