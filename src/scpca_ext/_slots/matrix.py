"""The matrix that a method works on."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source, as_counts, as_source, is_in_memory, sparse_head
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.log import listing
from scpca_ext._util.types import DEFAULT, Array, Default

from .annotations import column, names_like
from .selection import aligned_mask

HIGHLY_VARIABLE = "highly_variable"
FEATURE_TYPES, GENE_EXPRESSION = "feature_types", "Gene Expression"
RAW = "raw/X"
"""Stands for `raw.X` wherever a layer is named. No saved layer can have this name."""


Mask: TypeAlias = "str | Array | pd.Series | Default | None"
CellMask: TypeAlias = "str | Array | pd.Series | None"


@dataclass(frozen=True)
class Features:
    """The features that a mask selects."""

    positions: Array
    names: Array
    n_vars: int
    given: str | Array | None
    """The mask as Scanpy records it: a column's name, booleans, or `None` for all."""
    in_var: Array
    """The features' positions in `var`, or -1. Only for `raw` do they differ from `positions`."""

    @classmethod
    def at(cls, adata: AnnData, layer: str | None, positions: Array, given: str | Array | None) -> "Features":
        """Describe some columns of a matrix."""
        names = np.asarray(genes_of(adata, layer).var_names[positions], dtype=object)
        in_var = raw_in_var(adata)[positions] if layer == RAW else positions
        return cls(positions, names, adata.n_vars, given, in_var)

    def expand(self, loadings: Array) -> Array:
        """Give the features outside the mask rows of zeros."""
        expanded = np.zeros((self.n_vars, *loadings.shape[1:]), loadings.dtype)
        expanded[self.in_var[self.in_var >= 0]] = loadings[self.in_var >= 0]
        return expanded


def or_default(mask_var: Mask, adata: AnnData) -> "str | Array | pd.Series | None":
    """Give a `mask_var` that was left out its meaning: the highly variable genes, if they are marked."""
    if mask_var is not DEFAULT:
        return mask_var
    return HIGHLY_VARIABLE if HIGHLY_VARIABLE in adata.var.columns else None


def resolve_mask(adata: AnnData, mask_var: Mask, layer: str | None) -> tuple[str | Array | None, Array]:
    """Return `mask_var` as Scanpy records it, and as booleans. `layer` matters only if it is `RAW`."""
    mask_var = _raw_mask(adata, mask_var) if layer == RAW else or_default(mask_var, adata)
    var_names = genes_of(adata, layer).var_names
    if mask_var is None:
        return None, np.ones(len(var_names), bool)
    if isinstance(mask_var, str):
        return mask_var, aligned_mask(column(adata, "var", mask_var), var_names, f"var[{mask_var!r}]")
    mask = aligned_mask(mask_var, var_names, "mask_var").copy()
    return mask, mask


def select_features(adata: AnnData, mask_var: Mask, layer: str | None = None) -> Features:
    """Resolve `mask_var`, which must select some."""
    require_anndata(adata)
    given, mask = resolve_mask(adata, mask_var, layer)
    if given is not None and not mask.any():
        what = f"The mask var[{given!r}]" if isinstance(given, str) else "mask_var"
        raise ValueError(f"{what} selects no features. Choose some, or pass mask_var=None for all.")
    return Features.at(adata, layer, np.flatnonzero(mask), given)


def counted_features(adata: AnnData, layer: str | None, wanted: Array | slice = slice(None)) -> Array | None:
    """Find the features that share totals with the wanted ones, if `var` has several kinds, as Cell Ranger's may.

    Of several kinds among the wanted, gene expression is taken, or else the commonest.
    """
    genes = genes_of(adata, layer)
    if (
        FEATURE_TYPES not in genes.var.columns
        or (kinds := column(genes, "var", FEATURE_TYPES).astype(object)).nunique() < 2
    ):
        return None
    present = kinds.iloc[wanted].value_counts().index.tolist()
    kind = GENE_EXPRESSION if GENE_EXPRESSION in present or not present else present[0]
    if others := [other for other in present if other != kind]:
        log.notice(
            f"var[{FEATURE_TYPES!r}] has several kinds of feature. This uses {kind!r} alone, and leaves "
            f"out {listing(others)}."
        )
    return np.flatnonzero(kinds == kind)


def _raw_mask(adata: AnnData, mask_var: Mask) -> "Array | pd.Series | None":
    """Express a mask in the genes of `raw`. A column of `var` is preferred to one of `raw.var`."""
    raw = genes_of(adata, RAW)
    if mask_var is DEFAULT:
        mask_var = or_default(DEFAULT, adata) or or_default(DEFAULT, raw)
    if isinstance(mask_var, str):
        owner = raw if mask_var in raw.var.columns and mask_var not in adata.var.columns else adata
        mask_var = aligned_mask(column(owner, "var", mask_var), owner.var_names, f"var[{mask_var!r}]")
        if owner is raw:
            return mask_var
    elif mask_var is None or len(mask_var) == raw.n_vars:
        return mask_var
    in_var = np.append(aligned_mask(mask_var, adata.var_names, "mask_var"), False)
    return in_var[raw_in_var(adata)]


def raw_in_var(adata: AnnData) -> Array:
    """Find each gene of `raw` in `var`, where it may have been renamed; -1 where it is absent."""
    names = names_like(adata.raw, adata.var_names)
    among = names_like(adata, names)
    if names.equals(among):
        return np.arange(len(names))
    if not (names.is_unique and among.is_unique):
        raise ValueError(
            "The genes of `raw` are matched to `var` by name, and some names occur more than once. Make them "
            "unique, or use `adata.raw.to_adata()`."
        )
    return among.get_indexer(names)


def matrix_name(layer: str | None, use_raw: bool) -> str | None:
    """Turn the arguments `layer` and `use_raw` into one name."""
    if require_flag("use_raw", use_raw) and layer is not None:
        raise ValueError(f"layer={layer!r} and use_raw=True name two matrices. Leave one out.")
    return RAW if use_raw else layer


def genes_of(adata: AnnData, layer: str | None) -> Any:
    """Return what holds a matrix's `var` and `var_names`: `adata` itself, or its `raw`."""
    if layer != RAW:
        return adata
    if getattr(adata, "raw", None) is None:
        raise ValueError("use_raw=True needs `adata.raw`, and there is none. Leave it out, or pass `layer`.")
    return adata.raw


def select_cells(adata: AnnData, mask_obs: CellMask) -> Array | None:
    """Resolve `mask_obs` to booleans, or to `None` for all cells."""
    if mask_obs is None:
        return None
    if isinstance(mask_obs, str):
        mask = aligned_mask(column(adata, "obs", mask_obs), adata.obs_names, f"obs[{mask_obs!r}]")
    else:
        mask = aligned_mask(mask_obs, adata.obs_names, "mask_obs").copy()
    if mask.sum() < 2:
        raise ValueError(
            f"mask_obs selects {mask.sum()} of the samples, and at least 2 are needed. Choose more."
        )
    return None if mask.all() else mask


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
    if layer == RAW:
        return genes_of(adata, RAW).X
    layers = layer_names(adata)
    if layer is not None and layer not in layers:
        raise KeyError(f"There is no layer {layer!r}. Pass layer=None for X, or one of: {listing(layers)}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(f"adata.X is empty. Pass one of the layers: {listing(layers)}.")
    return matrix


def read_matrix(adata: AnnData, layer: str | None, columns: Array | None = None) -> Source:
    """Open `X` or a layer, with only the given distinct columns."""
    return as_source(stored_matrix(adata, layer), columns, _names(adata, layer, columns))


def read_counts(adata: AnnData, layer: str | None, columns: Array | None = None) -> Source:
    """Open a matrix for the passes over raw counts."""
    return as_counts(stored_matrix(adata, layer), columns, _names(adata, layer, columns))


def _names(adata: AnnData, layer: str | None, columns: Array | None) -> tuple[pd.Index, pd.Index]:
    var_names = genes_of(adata, layer).var_names
    return adata.obs_names, var_names if columns is None else var_names[columns]


def sample_rows(
    adata: AnnData, layer: str | None, columns: Array | None, rows: Array
) -> tuple[Source, Array]:
    """Read a few rows and say which: those wanted, or as many of the first if the matrix is not in memory."""
    rows = rows[rows < adata.n_obs]
    if _is_sliced_on_access(adata):
        if is_in_memory(few := stored_matrix(adata[rows], layer)):
            return as_source(few, columns), rows
    elif is_in_memory(matrix := stored_matrix(adata, layer)):
        return as_source(matrix[rows], columns), rows
    head = sparse_head(read_matrix(adata, layer, columns), len(rows))
    return as_source(head), np.arange(head.shape[0])


def detected_features(adata: AnnData) -> Array | None:
    """Count each sample's non-zero values in `X`, unless that would mean reading a file."""
    if adata.isbacked or not has_matrix(adata, None) or not is_in_memory(matrix := adata.X):
        return None
    return as_source(matrix).stack(lambda block: block.row_counts(), (), np.float64)


def has_matrix(adata: AnnData, layer: str | None) -> bool:
    """Tell whether there are features to read. An object may hold only distances or embeddings."""
    if not isinstance(adata, AnnData) or not adata.n_vars:
        return False
    if layer == RAW:
        return adata.raw is not None
    if layer is not None:
        return layer in layer_names(adata)
    return (adata[:1] if _is_sliced_on_access(adata) else adata).X is not None


def _is_sliced_on_access(adata: AnnData) -> bool:
    """Tell a view, which copies its whole matrix each time that is asked for, unless it is narrowed first."""
    return adata.is_view and not adata.isbacked
