"""The record, in every entry's `origin`, of what a result was computed from. `params` is its recipe."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._util.types import Array, Seed

from .excerpt import Excerpt
from .keys import find_keys
from .matrix import RAW, Mask, genes_of, select_features

_NAMES_HASHED = 512  # Evenly spaced ones; hashing a million names would take as long as a fit.


def of_call(function: str, adata: AnnData, rng: Seed) -> dict[str, Any]:
    """Describe the function, the cells and the seed. That is text, as a seed can exceed any stored integer."""
    seed = str(rng) if rng is None or isinstance(rng, Integral) else "a generator"
    return {"function": function, "cells": of_names(adata.obs_names), "seed": seed}


def of_matrix(adata: AnnData, layer: str | None, columns: Array) -> dict[str, Any]:
    """Name some columns of `X` or a layer."""
    genes = of_names(genes_of(adata, layer).var_names[columns]) | {"positions": columns.astype(np.int32)}
    return {"matrix": {None: "X", RAW: RAW}.get(layer, f"layers/{layer}"), "genes": genes}


def of_values(adata: AnnData, layer: str | None, columns: Array) -> dict[str, Any]:
    """Name them, and keep an excerpt of their values."""
    return of_matrix(adata, layer, columns) | {"excerpt": asdict(Excerpt.of(adata, layer, columns))}


def of_distances(adata: AnnData, params: Mapping[str, Any], mask_var: Mask) -> dict[str, Any]:
    """Describe the input of a method that takes finished distances, an embedding or a matrix."""
    if params["obsp_key"] is not None:
        return {"matrix": f"obsp/{params['obsp_key']}"}
    if params["use_rep"] is not None:
        return {"matrix": f"obsm/{find_keys(adata, params['use_rep']).obsm}"}
    return of_matrix(adata, params["layer"], select_features(adata, mask_var).positions)


def of_names(names: pd.Index) -> dict[str, Any]:
    """Count and hash the names of cells or genes."""
    sample = names[:: 1 + len(names) // _NAMES_HASHED].tolist()
    return {"count": len(names), "digest": digest(*map(str, sample))}


def digest(*parts: object) -> str:
    """Hash some plain values or bytes."""
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]
