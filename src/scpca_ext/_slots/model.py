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
from scpca_ext._util.arrays import is_among
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from .annotations import covariate
from .columns import label_text
from .embedding import Embedding
from .matrix import RAW, Features

_ESTIMABLE = 1e-6


@dataclass(frozen=True)
class Model:
    """All that projection needs. It names its own features, because `.uns` is never sliced."""

    features: Array
    positions: Array
    """Of the features in the object that the model belongs to; -1 where one has been removed."""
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
        return cls(features.names, features.in_var, pca.loadings, pca.scaling, terms, directions, filler)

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

    def present_names(self, own_names: pd.Index) -> Array:
        """Name the features as the model's own object does now."""
        names = self.features.copy()
        names[self.positions >= 0] = own_names[self.positions[self.positions >= 0]]
        return names

    def locate(self, var_names: pd.Index, own_names: pd.Index) -> Array:
        """Find the features in another object; -1 where one is missing.

        It may name them as the model's own object does now (`own_names`), or as that did in the fit.
        """
        namings = self.present_names(own_names), self.features
        best = max(namings, key=lambda names: (is_among(names, var_names).sum(), pd.Index(names).is_unique))
        return _by_name(best, self.positions, var_names)

    def columns(self, adata: AnnData, layer: str | None) -> Array:
        """Find the features in a matrix of the model's own object; -1 where one is missing."""
        if layer != RAW or adata.raw.var_names.equals(adata.var_names):
            return self.positions
        return self.locate(adata.raw.var_names, adata.var_names)

    def design(self, adata: AnnData, rows: Array | None = None, *, were_scored: bool = False) -> Design:
        """Code the regressed covariates of samples as the fit did. It has already placed those that it scored."""
        rows = np.arange(adata.n_obs) if rows is None else rows
        covariates = [
            covariate(adata, t.name, categorical=t.levels is not None).take(rows) for t in self.terms
        ]
        design = design_matrix(self.terms, covariates, len(rows))
        is_doubtful = self.unestimable.size and not were_scored
        if is_doubtful and np.abs(design[:] @ self.unestimable.T).max() > _ESTIMABLE:
            raise ValueError(
                f"The fit could not separate the effects of {listing(term.name for term in self.terms)}, "
                "and these samples combine them in a new way. Refit on all samples together."
            )
        return design


def read_model(adata: AnnData, embedding: Embedding) -> Model:
    """Load the model of a fit by `pca_svd`, for the score columns and the features that the object has now."""
    if not embedding.fit.has_model:
        why = embedding.unpaired or "Fit it with `scpca_ext.tl.pca_svd`."
        raise ValueError(
            f"uns[{embedding.keys.uns!r}] holds no PCA model of obsm[{embedding.keys.obsm!r}], so its centre and "
            f"scale are unknown. {why}"
        )
    stored, settings = embedding.fit.result("model"), embedding.fit.settings
    features = np.asarray(stored["features"], dtype=object)
    loadings = stored["loadings"][:, embedding.match.components] * embedding.match.signs
    # `anndata.concat` drops empty dicts, and can add the parts of another fit, so the arguments say what belongs.
    terms = [_load_term(stored["terms"][str(index)]) for index in range(len(settings.regress_out))]
    return Model(
        features,
        _own_positions(features, stored["positions"], loadings, adata.var_names, embedding.loadings),
        loadings,
        Scaling(**stored["scaling"]),
        terms,
        stored.get("unestimable", np.empty(0)) if terms else np.empty(0),
        Filler(**stored["filler"]) if settings.missing and "filler" in stored else None,
    )


def _own_positions(
    features: Array, positions: Array, loadings: Array, var_names: pd.Index, in_varm: Array | None
) -> Array:
    """Follow the features by their loadings, which move with them in `varm` whatever they are renamed to."""
    if in_varm is None:
        return _by_name(features, positions, var_names)
    # Adding zero turns -0.0 into 0.0, so that equal loadings have equal bytes.
    fitted, present = (values.astype(np.float32) + np.float32(0) for values in (loadings, in_varm))
    if 0 <= positions.min() <= positions.max() < len(present) and np.array_equal(present[positions], fitted):
        return positions
    found, names = np.full(len(features), -1), var_names.tolist()
    # Names tell apart features with equal loadings, and are all that is known of constant ones.
    for uses_names in (True, False):
        waiting: dict[object, list[int]] = {}
        for place in np.setdiff1d(np.arange(len(present)), found)[::-1]:
            waiting.setdefault((present[place].tobytes(), uses_names and names[place]), []).append(place)
        for index in np.flatnonzero((found < 0) & (uses_names | fitted.any(axis=1))):
            if places := waiting.get((fitted[index].tobytes(), uses_names and features[index])):
                found[index] = places.pop()
    return found


def _by_name(features: Array, positions: Array, var_names: pd.Index) -> Array:
    if 0 <= positions.min() <= positions.max() < len(var_names) and (var_names[positions] == features).all():
        return positions
    present = np.flatnonzero(is_among(var_names, features))
    names, own = var_names[present], pd.Index(features)
    if np.array_equal(names, features):
        return present
    if len(repeated := names[names.duplicated() | names.isin(own[own.duplicated()])].unique()):
        raise ValueError(
            f"Features are matched by name, and {listing(repeated)} occur more than once. "
            "Call `var_names_make_unique()` on both objects, and refit if the reference changed."
        )
    return np.append(present, -1)[names.get_indexer(own)]


def _store_term(term: Term) -> dict[str, Any]:
    return {**asdict(term), "levels": None if term.levels is None else list(term.levels)}


def _load_term(stored: Mapping[str, Any]) -> Term:
    levels = stored.get("levels")
    return Term(
        stored["name"],
        None if levels is None else tuple(map(label_text, levels)),
        stored["center"],
        stored["spread"],
    )
