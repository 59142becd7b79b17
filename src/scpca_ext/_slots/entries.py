"""Entries of `.uns`, and the version of their format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

FORMAT_VERSION = 1


def read_entry(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return an entry, empty if there is none. One in a later release's format is refused."""
    entry = adata.uns.get(key)
    if not isinstance(entry, Mapping):
        return {}
    if entry.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"uns[{key!r}] was written by a later release of scpca_ext. Upgrade the package.")
    return entry


def stored_params(adata: AnnData, key: str) -> dict[str, Any]:
    """Return an entry's `params` as plain Python values, as they were before any saving."""
    params = read_entry(adata, key).get("params", {})
    return {name: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for name, v in params.items()}
