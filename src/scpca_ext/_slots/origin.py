"""The record, in every entry's `origin`, of what a result was computed from. `params` is its recipe."""

import hashlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Seed

from .entries import entries_by
from .keys import find_keys
from .matrix import RAW, Mask, genes_of, has_matrix, sample_rows, select_features

_NAMES_HASHED = 512  # Evenly spaced ones; hashing a million names would take as long as a fit.
FIRST_ROWS = 8
_SAME_VALUES = 1e-5  # Relative change in a row's sums that a change of type can cause.


def of_call(function: str, adata: AnnData, rng: Seed) -> dict[str, Any]:
    """Describe the function, the cells and the seed. That is text, as a seed can exceed any stored integer."""
    seed = str(rng) if rng is None or isinstance(rng, Integral) else "a generator"
    return {"function": function, "cells": _of_names(adata.obs_names), "seed": seed}


def of_matrix(
    adata: AnnData, layer: str | None, columns: Array, values: Source | None = None
) -> dict[str, Any]:
    """Describe some columns of `X` or a layer. `values` are those columns as stored, before any step."""
    genes = _of_names(genes_of(adata, layer).var_names[columns]) | {"positions": columns.astype(np.int32)}
    record = {"matrix": {None: "X", RAW: RAW}.get(layer, f"layers/{layer}"), "genes": genes}
    return record | ({} if values is None else {"first_rows": first_rows(values)})


def of_distances(adata: AnnData, params: Mapping[str, Any], mask_var: Mask) -> dict[str, Any]:
    """Describe the input of a method that takes finished distances, an embedding or a matrix."""
    if params["obsp_key"] is not None:
        return {"matrix": f"obsp/{params['obsp_key']}"}
    if params["use_rep"] is not None:
        return {"matrix": f"obsm/{find_keys(adata, params['use_rep']).obsm}"}
    return of_matrix(adata, params["layer"], select_features(adata, mask_var).positions)


def first_rows(source: Source) -> Array:
    """Sum the magnitudes and the squares in each of the first rows, whatever the storage and order of genes."""
    values = np.nan_to_num(source.head(FIRST_ROWS).to_dense().astype(np.float64), posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        return np.column_stack([np.abs(values).sum(axis=1), np.square(values).sum(axis=1)])


def rows_agree(first: Array, second: Array) -> bool:
    """Compare two results of :func:`first_rows`. A very wide matrix may give fewer rows in one storage."""
    return np.allclose(first[: len(second)], second[: len(first)], rtol=_SAME_VALUES, atol=0)


def holds_values(adata: AnnData, origin: Mapping[str, Any], layer: str | None) -> bool | None:
    """Tell whether a matrix has the recorded values, or `None` if the cells or genes are not the recorded ones."""
    columns = origin.get("genes", {}).get("positions")
    if "first_rows" not in origin or columns is None or columns.max() >= genes_of(adata, layer).n_vars:
        return None
    if origin.get("cells") != _of_names(adata.obs_names):
        return None
    if not has_matrix(adata, layer):
        return False
    sample, _ = sample_rows(adata, layer, columns, np.arange(FIRST_ROWS))
    if rows_agree(first_rows(sample), origin["first_rows"]):
        return True
    genes = _of_names(genes_of(adata, layer).var_names[columns])
    return False if origin["genes"].get("digest") == genes["digest"] else None


def digest(*parts: object) -> str:
    """Hash settings, arrays and covariates, so that a result can be reused when all are the same."""
    return _hash(parallel.run(_summary, parts))


def reusable(adata: AnnData, function: str, inputs: str) -> Mapping[str, Any] | None:
    """Find a stored result, under any key, whose inputs have this :func:`digest`."""
    entries = (entry for _, entry in entries_by(adata, function))
    return next((entry for entry in entries if entry["origin"].get("inputs") == inputs), None)


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _summary(part: object) -> object:
    if isinstance(part, Covariate):
        return part.name, part.levels, _summary(part.values)
    if not isinstance(part, np.ndarray):
        return part
    # A checksum that depends on the order, and is ten times as fast as a hash of the bytes.
    wide = np.ascontiguousarray(part, np.float64 if part.dtype.kind == "f" else np.int64)
    words = wide.view(np.uint64).ravel()
    weights = np.arange(1, 2 * len(words), 2, dtype=np.uint64)
    return part.shape, int((words ^ (words >> np.uint64(32))) @ (weights * weights))


def _of_names(names: pd.Index) -> dict[str, Any]:
    sample: Iterable[object] = names[:: 1 + len(names) // _NAMES_HASHED].tolist()
    return {"count": len(names), "digest": _hash(list(map(str, sample)))}
