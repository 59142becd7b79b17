"""A few named cells and genes of a matrix, by which it is known again after it was moved, sorted or cut."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import to_array
from scpca_ext._util.arrays import is_among, nonzero
from scpca_ext._util.types import Array

from .matrix import genes_of, has_matrix, sample_rows
from .signature import scattered, single

State: TypeAlias = Literal["same", "changed", "unknown"]

# More are found in a smaller subset, and take more room in every file. Only the first rows of a file are cheap.
_FIRST_CELLS, _OTHER_CELLS, _GENES = 16, 112, 128
_SAME = 1e-5  # Relative change that a cast to float32 and some arithmetic in it can cause.
_LEAST_CELLS = 4  # Fewer lie on a line too easily.


@dataclass(frozen=True)
class Excerpt:
    """Some values of a matrix, with the names and positions of their cells and genes."""

    cells: Array
    rows: Array
    genes: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, adata: AnnData, layer: str | None, columns: Array) -> "Excerpt":
        """Take one from these columns of `X` or a layer."""
        columns = columns[np.unique(scattered(len(columns), _GENES))]
        wanted = np.union1d(np.arange(_FIRST_CELLS), scattered(adata.n_obs, _OTHER_CELLS))
        source, rows = sample_rows(adata, layer, columns, wanted)
        cells, genes = adata.obs_names[rows], genes_of(adata, layer).var_names[columns]
        return cls(
            np.asarray(cells, object), rows, np.asarray(genes, object), columns, single(to_array(source))
        )

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None) -> "Excerpt | None":
        """Read a stored one, if it is whole."""
        names = [field.name for field in fields(cls)]
        return (
            cls(*(np.asarray(stored[name]) for name in names)) if stored and {*names} <= {*stored} else None
        )

    def compare(self, adata: AnnData, layer: str | None, *, rescaled: bool = False) -> State:
        """Tell whether a matrix holds these values. With `rescaled`, each gene may have been shifted and scaled."""
        if not has_matrix(adata, layer):
            return "changed"
        rows, has_cells = _locate(self.cells, self.rows, adata.obs_names)
        columns, has_genes = _locate(self.genes, self.columns, genes_of(adata, layer).var_names)
        if not (columns >= 0).any() or not (rows >= 0).any():
            return "unknown"
        source, read = sample_rows(adata, layer, columns[columns >= 0], rows[rows >= 0])
        places = pd.Index(read).get_indexer(rows)
        present, recorded = to_array(source)[places[places >= 0]], self.values[places >= 0][:, columns >= 0]
        if len(recorded) < min(_LEAST_CELLS, len(rows)):
            return "unknown"
        is_equal = np.allclose(single(present), recorded, rtol=_SAME, atol=0, equal_nan=True)
        if is_equal or (rescaled and _are_rescaled(present, recorded)):
            return "same"
        return "changed" if has_cells and has_genes else "unknown"


def _locate(names: Array, positions: Array, index: pd.Index) -> tuple[Array, bool]:
    """Find names, or -1 for those that are gone or repeat. If all are gone, guess that they were renamed in place."""
    is_inside = positions < len(index)
    if is_inside.all() and np.array_equal(np.asarray(index[positions], object), names):
        return positions, True
    found = np.flatnonzero(is_among(index, names))
    if not len(found):
        return np.where(is_inside, positions, -1), False
    found = found[~index[found].duplicated(keep=False)]
    places = np.append(found, -1)[index[found].get_indexer(names)]
    return np.where(pd.Index(names).duplicated(keep=False), -1, places), True


def _are_rescaled(present: Array, recorded: Array) -> bool:
    """Tell whether most genes are a linear function of their recorded values. The others may have been clipped."""
    x, y = (values - values.mean(axis=0, dtype=np.float64) for values in (recorded, present))
    squares = np.einsum("ij,ij->j", x, x)
    slopes = np.einsum("ij,ij->j", x, y) / nonzero(squares)
    errors = np.abs(y - slopes * x).max(axis=0)
    rounding = _SAME * (np.abs(present).max(axis=0) + np.abs(slopes * recorded).max(axis=0))
    is_linear = ((errors <= rounding) & (slopes > 0))[squares > 0]
    return bool(2 * is_linear.sum() > len(is_linear))
