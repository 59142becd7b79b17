"""Single genes beside an embedding: their values as the fit saw them, and their loadings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import to_array
from scpca_ext._slots.embedding import Embedding, read_embedding
from scpca_ext._slots.entries import read_entry
from scpca_ext._slots.keys import holds_embedding
from scpca_ext._slots.matrix import RAW, genes_of, has_matrix, matched
from scpca_ext._slots.model import read_model
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .fitted import StaleFitError, fitted_layer, remembered, stored_values


@dataclass(frozen=True)
class Genes:
    """A matrix to read genes from, and the fit whose normalisation applies to it."""

    adata: AnnData
    layer: str | None
    fit: Embedding | None = None

    @classmethod
    def to_colour(cls, adata: AnnData, key: str, layer: str | None) -> "Genes":
        """Use the values of the fit if it read counts or `raw`; otherwise, or if they are gone, `layer` or `X`.

        An embedding that was made from another, such as a UMAP, takes those of the default PCA.
        """
        if layer is not None:
            return cls(adata, layer)
        for name in dict.fromkeys([key, "pca"]):
            if not holds_embedding(adata, name):
                continue
            fit = read_embedding(adata, name)
            if not fit.info and remembered(adata, fit):
                params = read_entry(adata, f"{fit.keys.uns}_projection")["params"]
                where = RAW if params.get("use_raw") else params.get("layer")
                return cls(adata, where, fit) if has_matrix(adata, where) else cls(adata, None)
            if fit.params.get("normalize") or fit.params.get("use_raw"):
                try:
                    return cls(adata, fitted_layer(adata, fit), fit)
                except StaleFitError:
                    break
            if fit.loadings is not None and fit.method != "lda":
                break
        return cls(adata, None)

    @property
    def owner(self) -> Any:
        """Holds the matrix's `var`."""
        return genes_of(self.adata, self.layer)

    def values(self, columns: Array) -> Array:
        """Read a few distinct columns for all samples."""
        with parallel.threads(None):
            return to_array(stored_values(self.adata, self.fit, self.layer, columns))


def all_loadings(adata: AnnData, embedding: Embedding) -> tuple[Array, Any, Array]:
    """Return the loadings, what holds the `var` of their rows, and each row's position in `adata.var` or -1.

    A PCA of `raw` may have used genes that `adata.var`, and so `varm`, lacks.
    """
    loadings = embedding.require_loadings()
    if embedding.params.get("use_raw") and "model" in embedding.info and has_matrix(adata, RAW):
        model = read_model(adata, embedding)
        if (model.positions < 0).any():
            columns = model.locate(adata.raw.var_names, adata.var_names)
            loadings = np.zeros((adata.raw.n_vars, embedding.n_comps))
            loadings[columns[columns >= 0]] = model.loadings[columns >= 0]
            return loadings, adata.raw, matched(adata.raw.var_names, adata.var_names)
    return loadings, adata, np.arange(adata.n_vars)
