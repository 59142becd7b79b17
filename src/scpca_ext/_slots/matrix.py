"""The matrix that a method works on."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source, as_source, is_in_memory, to_array
from scpca_ext._util import parallel
from scpca_ext._util.log import listing
from scpca_ext._util.types import DEFAULT, Array, Default

from .annotations import column
from .selection import aligned_mask

HIGHLY_VARIABLE = "highly_variable"


Mask: TypeAlias = "str | Array | pd.Series | Default | None"


@dataclass(frozen=True)
class Features:
    """The features that a mask selects."""

    positions: Array
    names: Array
    n_vars: int
    given: str | Array | None
    """The mask as Scanpy records it: a column's name, booleans, or `None` for all."""

    def expand(self, loadings: Array) -> Array:
        """Give the features outside the mask rows of zeros."""
        expanded = np.zeros((self.n_vars, loadings.shape[1]), loadings.dtype)
        expanded[self.positions] = loadings
        return expanded


def or_default(mask_var: Mask, adata: AnnData) -> "str | Array | pd.Series | None":
    """Give a `mask_var` that was left out its meaning: the highly variable genes, if they are marked."""
    if mask_var is not DEFAULT:
        return mask_var
    return HIGHLY_VARIABLE if HIGHLY_VARIABLE in adata.var.columns else None


def select_features(adata: AnnData, mask_var: Mask) -> Features:
    """Resolve `mask_var`."""
    require_anndata(adata)
    mask_var = or_default(mask_var, adata)
    given: str | Array | None
    if mask_var is None:
        given, mask = None, np.ones(adata.n_vars, bool)
    elif isinstance(mask_var, str):
        given = mask_var
        mask = aligned_mask(column(adata, "var", mask_var), adata.var_names, f"var[{mask_var!r}]")
    else:
        given = mask = aligned_mask(mask_var, adata.var_names, "mask_var").copy()
    if given is not None and not mask.any():
        what = f"The mask var[{given!r}]" if isinstance(given, str) else "mask_var"
        raise ValueError(f"{what} selects no features. Choose some, or pass mask_var=None for all.")
    positions = np.flatnonzero(mask)
    return Features(positions, np.asarray(adata.var_names[positions], dtype=object), adata.n_vars, given)


def require_anndata(adata: object) -> None:
    """Refuse anything but an AnnData or a MuData, such as a bare matrix."""
    if not (isinstance(adata, AnnData) or hasattr(adata, "mod")):
        raise TypeError(
            f"Expected an AnnData, not {type(adata).__name__}. Wrap a matrix with `AnnData(matrix)`."
        )


def layer_names(adata: AnnData) -> list[str]:
    """List the layers, without `X`, which newer releases of anndata count among them."""
    return [name for name in adata.layers if name is not None] if isinstance(adata, AnnData) else []


def stored_matrix(adata: AnnData, layer: str | None) -> Any:
    """Return `X` or a layer as it is stored."""
    if hasattr(adata, "mod"):
        raise TypeError(
            f"A MuData has no matrix of its own. Pass one of its modalities: {listing(adata.mod)}."
        )
    layers = layer_names(adata)
    if layer is not None and layer not in layers:
        raise KeyError(f"There is no layer {layer!r}. Pass layer=None for X, or one of: {listing(layers)}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(f"adata.X is empty. Pass one of the layers: {listing(layers)}.")
    return matrix


def read_matrix(adata: AnnData, layer: str | None, columns: Array | None = None) -> Source:
    """Open `X` or a layer, with only the given distinct columns."""
    names = adata.obs_names, adata.var_names if columns is None else adata.var_names[columns]
    return as_source(stored_matrix(adata, layer), columns, names)


def sample_rows(
    adata: AnnData, layer: str | None, columns: Array | None, rows: Array
) -> tuple[Source, Array]:
    """Read a few rows and say which: those wanted, or as many of the first if the matrix is not in memory."""
    matrix, rows = stored_matrix(adata, layer), rows[rows < adata.n_obs]
    if is_in_memory(matrix):
        return as_source(matrix[rows], columns), rows
    head = read_matrix(adata, layer, columns).head(len(rows)).to_dense()
    return as_source(head), np.arange(len(head))


def detected_features(adata: AnnData) -> Array | None:
    """Count each sample's non-zero values in `X`, unless that would mean reading a file."""
    if adata.isbacked or not has_matrix(adata, None) or not is_in_memory(adata.X):
        return None
    return read_matrix(adata, None).stack(lambda block: block.row_counts(), (), np.float64)


def has_matrix(adata: AnnData, layer: str | None) -> bool:
    """Tell whether there are features to read. An object may hold only distances or embeddings."""
    if not isinstance(adata, AnnData) or not adata.n_vars:
        return False
    return adata.X is not None if layer is None else layer in layer_names(adata)


def feature_values(adata: AnnData, columns: Array, layer: str | None) -> Array:
    """Read a few distinct features for all samples."""
    with parallel.threads(None):
        return to_array(read_matrix(adata, layer, columns))
