"""The stored model of a PCA: all that projection and reconstruction need."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Design, Scaling
from scpca_ext._methods.pca.fit import Pca
from scpca_ext._methods.pca.missing import Filler
from scpca_ext._methods.stats.covariates import Term, design_matrix
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from .annotations import covariate
from .embedding import Embedding
from .matrix import Features

_ESTIMABLE = 1e-6


@dataclass(frozen=True)
class Model:
    """All that projection needs. It names its own features, because `.uns` is never sliced."""

    features: Array
    positions: Array
    loadings: Array
    scaling: Scaling
    terms: Sequence[Term]
    unestimable: Array
    filler: Filler | None

    @classmethod
    def of(
        cls, pca: Pca, features: Features, design: Design | None, terms: Sequence[Term], filler: Filler | None
    ) -> "Model":
        """Collect the parts of a new fit."""
        directions = design.unestimable() if design else np.empty(0)
        return cls(features.names, features.positions, pca.loadings, pca.scaling, terms, directions, filler)

    def stored(self) -> dict[str, Any]:
        """Return the model in types that h5ad and zarr can hold."""
        entry = {
            "features": self.features,
            "positions": self.positions,
            "loadings": self.loadings,
            "scaling": asdict(self.scaling),
            "terms": {str(index): _store_term(term) for index, term in enumerate(self.terms)},
        }
        if self.filler:
            entry["filler"] = asdict(self.filler)
        if self.unestimable.size:
            entry["unestimable"] = self.unestimable
        return entry

    def locate(self, var_names: pd.Index) -> Array:
        """Find each of the model's features among `var_names`; -1 where it is missing."""
        if self.positions.max() < len(var_names) and (var_names[self.positions] == self.features).all():
            return self.positions
        present = np.flatnonzero(var_names.isin(self.features))
        names, own = var_names[present], pd.Index(self.features)
        if np.array_equal(names, self.features):
            return present
        if len(repeated := names[names.duplicated() | names.isin(own[own.duplicated()])].unique()):
            raise ValueError(
                f"Features are matched by name, and {listing(repeated)} occur more than once. "
                "Call `var_names_make_unique()` on both objects, and refit if the reference changed."
            )
        return np.append(present, -1)[names.get_indexer(own)]

    def design(self, adata: AnnData, rows: Array | None = None) -> Design:
        """Code the regressed covariates of other samples as the fit did."""
        rows = np.arange(adata.n_obs) if rows is None else rows
        covariates = [
            covariate(adata, t.name, categorical=t.levels is not None).take(rows) for t in self.terms
        ]
        design = design_matrix(self.terms, covariates, len(rows))
        if self.unestimable.size and np.abs(design[:] @ self.unestimable.T).max() > _ESTIMABLE:
            raise ValueError(
                f"The fit could not separate the effects of {listing(term.name for term in self.terms)}, "
                "and these samples combine them in a new way. Refit on all samples together."
            )
        return design


def read_model(embedding: Embedding) -> Model:
    """Load the model of a fit by `pca_svd`."""
    if embedding.method != "pca" or "model" not in embedding.info:
        raise ValueError(
            f"uns[{embedding.keys.uns!r}] holds no PCA model, so its centre and scale are unknown. "
            "Fit it with `scpca_ext.tl.pca_svd`."
        )
    stored = embedding.info["model"]
    return Model(
        np.asarray(stored["features"], dtype=object),
        stored["positions"],
        stored["loadings"],
        Scaling(**stored["scaling"]),
        [_load_term(stored["terms"][str(index)]) for index in range(len(stored["terms"]))],
        stored.get("unestimable", np.empty(0)),
        Filler(**stored["filler"]) if "filler" in stored else None,
    )


def _store_term(term: Term) -> dict[str, Any]:
    return {**asdict(term), "levels": None if term.levels is None else list(term.levels)}


def _load_term(stored: Mapping[str, Any]) -> Term:
    levels = stored.get("levels")
    return Term(stored["name"], None if levels is None else tuple(levels), stored["center"], stored["spread"])
