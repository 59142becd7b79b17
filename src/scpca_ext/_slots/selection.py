"""Choices of samples or features: names, positions, masks and slices."""

from typing import Any

import numpy as np
import pandas as pd

from scpca_ext._util.arrays import is_among
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array


def positions(names: pd.Index, chosen: object, what: str) -> Array:
    """Locate rows given as names, positions, a mask or a slice; `None` is all of them."""
    everything = np.arange(len(names))
    if chosen is None or isinstance(chosen, slice):
        return everything[chosen or slice(None)]
    if isinstance(chosen, pd.Series) and pd.api.types.is_bool_dtype(chosen):
        return np.flatnonzero(aligned_mask(chosen, names, what))
    values = np.atleast_1d(np.asarray(chosen))
    if values.dtype.kind in "biu":
        try:
            return everything[values]
        except IndexError as error:
            raise ValueError(
                f"`{what}` asks for a position outside the {len(names):,} that exist: {error}."
            ) from None
    found = names.get_indexer_for(values)
    if (found < 0).any():
        unknown = values[~is_among(values, names)]
        raise KeyError(f"`{what}` has unknown names: {listing(unknown)}. Check them.")
    return found


def aligned_mask(mask: Any, names: pd.Index, what: str) -> Array:
    """Check a boolean mask. A Series is aligned by name."""
    if isinstance(mask, pd.Series):
        if not mask.index.equals(names):
            lacking = names[~is_among(names, mask.index)]
            if len(lacking) or not mask.index.is_unique:
                fault = f"lacks {listing(lacking)}" if len(lacking) else "repeats names"
                raise ValueError(
                    f"The {what} Series is aligned by name, and its index {fault}. "
                    "Index it by name, or pass `.to_numpy()` to go by position."
                )
            mask = mask.reindex(names)
        if mask.isna().any():
            raise ValueError(f"{what} has {int(mask.isna().sum()):,} missing values. Fill them with False.")
        mask = mask.astype(object).infer_objects()
    values = np.asarray(mask)
    if values.dtype != bool or values.shape != (len(names),):
        raise ValueError(
            f"{what} must be {len(names):,} booleans, and has shape {values.shape} and type {values.dtype}. "
            f"To choose by name, pass `adata.{'obs' if 'obs' in what else 'var'}_names.isin(names)`."
        )
    return values
