"""The distances that PCoA and PERMANOVA work on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scpca_ext._matrix import Source, as_source, row_sums, select_rows
from scpca_ext._methods.distances.geometry import Points, as_proportions, geometry
from scpca_ext._methods.distances.metrics import Metric, standard_name
from scpca_ext._methods.distances.pairwise import Distances, from_matrix
from scpca_ext._slots.correction import Correction, correction_of, possible_correction
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.matrix import Mask, read_matrix, sample_rows, select_features
from scpca_ext._util.arrays import is_among
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from .fitted import correction_behind

_INSPECTED = 200  # Samples whose block must look like distances. No table of features does so by chance.


@dataclass(frozen=True)
class DistanceInput:
    """The arguments that say which distances to use."""

    metric: Metric
    obsp_key: str | None
    use_rep: str | None
    n_pcs: int | None
    layer: str | None
    mask_var: Mask
    proportions: bool
    pseudocount: float | None

    @property
    def uses_features(self) -> bool:
        """Whether the distances come from `X` or a layer."""
        return self.obsp_key is None and self.representation is None

    @property
    def representation(self) -> str | None:
        """The embedding's key. As in Scanpy, `n_pcs` alone means the PCA."""
        return None if self.use_rep == "X" else self.use_rep or ("pca" if self.n_pcs else None)

    @property
    def standard_metric(self) -> Metric:
        """The metric, under the one name that the methods know."""
        return standard_name(self.metric)

    def read(
        self, adata: AnnData, rows: Array | None = None, scores: Array | None = None
    ) -> tuple[Points | Distances, Source | None]:
        """Prepare the distances, and return any features that they are between.

        `rows` is a mask of the samples to use, and `scores` stands in for the embedding.
        """
        rows = None if rows is None or rows.all() else rows
        if self.obsp_key is not None:
            if self.representation or self.proportions:
                raise ValueError(
                    "obsp_key gives finished distances. Leave out use_rep, n_pcs and proportions."
                )
            return _precomputed(adata, self.obsp_key, rows), None
        if self.representation:
            if scores is None:
                scores = read_embedding(adata, self.representation).leading(self.n_pcs)
            source = as_source(scores, names=(adata.obs_names, list(map(str, range(1, scores.shape[1] + 1)))))
        else:
            _refuse_distances(adata, self.layer)
            source = read_matrix(adata, self.layer, select_features(adata, self.mask_var).positions)
        source = source if rows is None else select_rows(source, rows)
        if self.proportions or self.standard_metric == "hellinger":
            is_masked = self.uses_features and source.shape[1] < adata.n_vars
            asked_by = "proportions=True" if self.proportions else "metric='hellinger'"
            source = as_proportions(source, self.totals(adata, rows) if is_masked else None, asked_by)
        prepared = geometry(source, self.standard_metric, self.pseudocount)
        return prepared, source if self.uses_features else None

    def correction(self, adata: AnnData) -> Correction | None:
        """Tell what correction the values behind the distances have been through."""
        if self.obsp_key is not None:
            return possible_correction(adata)
        if self.representation:
            return correction_behind(adata, read_embedding(adata, self.representation))
        return correction_of(adata, self.layer)

    def totals(self, adata: AnnData, rows: Array | None) -> Array:
        """Sum each sample over all features, whatever the mask."""
        return row_sums(read_matrix(adata, self.layer))[slice(None) if rows is None else rows]

    def params(self, prepared: Points | Distances) -> dict[str, Any]:
        """Describe the distances for `.uns`."""
        metric = self.standard_metric
        name = metric if isinstance(metric, str) else getattr(metric, "__name__", "function")
        return {
            "metric": name if self.obsp_key is None else "precomputed",
            "obsp_key": self.obsp_key,
            "use_rep": self.representation,
            "n_pcs": self.n_pcs,
            "layer": self.layer,
            "proportions": self.proportions,
            "pseudocount": prepared.pseudocount if isinstance(prepared, Points) else None,
        }


def _refuse_distances(adata: AnnData, layer: str | None) -> None:
    """Refuse a table of distances read as features, also after some of its samples were removed."""
    rows = np.arange(min(adata.n_obs, _INSPECTED))
    is_named = adata.var_names.is_unique and is_among(adata.obs_names[rows], adata.var_names).all()
    if not is_named and adata.n_obs != adata.n_vars:
        return
    source, rows = sample_rows(adata, layer, None, rows)
    head = source.head(len(rows)).to_dense()
    rows = rows[: len(head)]
    block = head[:, adata.var_names.get_indexer(adata.obs_names[rows]) if is_named else rows]
    is_hollow = block.max() > 0 and block.min() >= 0 and not block.diagonal().any()
    if is_hollow and np.allclose(block, block.T, atol=0):
        own = "adata[:, adata.obs_names]" if is_named else "adata"
        matrix = "X" if layer is None else f"layers[{layer!r}]"
        raise ValueError(
            f"{matrix} holds distances already: it is symmetric, with a zero diagonal. Set "
            f"adata.obsp['distances'] = {own}.{matrix}.copy(), and pass obsp_key='distances'."
        )


def _precomputed(adata: AnnData, key: str, rows: Array | None) -> Distances:
    if key not in adata.obsp:
        raise KeyError(f"adata.obsp has no {key!r}. Pass one of its keys: {listing(adata.obsp)}.")
    matrix = adata.obsp[key]
    if sparse.issparse(matrix):
        if matrix.nnz < adata.n_obs * (adata.n_obs - 1):
            raise ValueError(
                f"obsp[{key!r}] is sparse, like a neighbour graph, whose absent pairs are far apart and not at "
                "distance 0. Pass a full dense matrix, or use_rep='X_pca' with metric='euclidean'."
            )
        matrix = matrix.toarray()
    matrix = np.asarray(matrix)
    return from_matrix(matrix if rows is None else matrix[np.ix_(rows, rows)], f"obsp[{key!r}]")
