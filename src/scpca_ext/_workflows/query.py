"""Bringing new samples to the scale of a stored PCA, or refusing them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source
from scpca_ext._methods.counts.normalizations import Pearson, Vst
from scpca_ext._methods.counts.prepare import Normalized, normalized_like
from scpca_ext._slots.annotations import feature_labels, names_like
from scpca_ext._slots.embedding import Embedding
from scpca_ext._slots.matrix import read_counts
from scpca_ext._slots.normalization import Remembered
from scpca_ext._slots.pca import shares_fit
from scpca_ext._util import log
from scpca_ext._util.arrays import is_among
from scpca_ext._util.types import Array

from .values import scale_of

_SLIGHT_LOSS = 0.02  # Totals that are lower by less than this share move no cell visibly.


@dataclass(frozen=True)
class Naming:
    """The genes of a query and of its reference, under names that they share."""

    query: pd.Index
    reference: pd.Index

    @classmethod
    def of(cls, genes: Any, reference: AnnData, features: Array) -> "Naming":
        """Use the query's own names if they are those of the fit or the reference, and else columns such as symbols."""
        if 2 * max(is_among(names, genes.var_names).mean() for names in (features, reference.var_names)) > 1:
            return cls(genes.var_names, reference.var_names)
        choices = (
            names_like(genes, reference.var_names),
            names_like(genes, pd.Index(feature_labels(reference, None))),
        )
        namings = (cls(names, names_like(reference, names)) for names in choices)
        best = max(namings, key=lambda naming: is_among(naming.reference, naming.query).sum())
        if not (best.query.equals(genes.var_names) and best.reference.equals(reference.var_names)):
            shared = best.reference[is_among(best.reference, best.query)]
            log.notice(
                f"The genes are named differently, so columns of `var` matched them: {log.listing(shared, 3)}."
            )
        return best


def normalized_query(
    query: AnnData, naming: Naming, pca: Embedding, layer: str | None, columns: Array, max_missing: float
) -> Normalized | None:
    """Normalise a query's counts, if the fit was made from counts. `columns` locates its features, or is -1."""
    if not (known := pca.fit.normalization):
        return None
    is_found, sizes = columns >= 0, None
    names, method = naming.query, known.normalization
    is_counted, lost, as_fitted = _counted(naming, known, columns[is_found])
    if lost > _SLIGHT_LOSS and not isinstance(method, Pearson):
        if shares_fit(query, pca.keys.uns, pca):
            # These are cells of the fit, which were measured before genes were removed.
            sizes = known.sizes(query)
        else:
            _report_lost_counts(lost, max_missing)
    counted = np.flatnonzero(is_counted)
    counts = read_counts(query, layer, None if is_counted.all() else counted)
    among_counted = np.searchsorted(counted, columns[is_found])
    if isinstance(method, Vst):
        method = method.among(_positions(names[counted], as_fitted))
    return normalized_like(counts, among_counted, method, known.gene_terms[is_found], sizes)


def require_same_scale(query: AnnData, pca: Embedding, layer: str | None, source: Source) -> None:
    """Refuse prepared values on another scale than those of the fit."""
    fitted = pca.fit.value_scale
    if fitted and (fault := fitted.mismatch(scale_of(query, layer, source, is_query=True))):
        raise ValueError(
            f"The query is on another scale than the reference: {fault}. Normalise both in the same way, with the "
            "same `target_sum`, or fit the reference from counts with `normalize`. If the difference is real, pass "
            "check_scale=False."
        )


def _counted(naming: Naming, known: Remembered, needed: Array) -> tuple[Array, float, pd.Index | None]:
    """Mark the query's genes that the fit counted. Also give the share of counts in the rest, and the fit's names."""
    as_fitted = pd.Index(np.asarray(known.counted_genes, object))
    names, renamed = naming.query, [naming.reference] * (len(naming.reference) == len(as_fitted))
    for counted in (as_fitted, *renamed):
        if (is_counted := is_among(names, counted))[needed].all():
            return is_counted, float(known.shares[~is_among(counted, names)].sum()), counted
    # The reference's genes have been both renamed and subset, so only their number is known.
    return np.ones(len(names), bool), max(0.0, 1 - len(names) / len(as_fitted)), None


def _positions(names: pd.Index, as_fitted: pd.Index | None) -> Array:
    if as_fitted is None or not (as_fitted.is_unique or as_fitted.equals(names)):
        raise ValueError(
            "Size factors need the query's genes matched to all those of the fit, whose names repeat or have "
            "changed. Fit again on genes with distinct names, as the query has them."
        )
    return np.arange(len(names)) if as_fitted.equals(names) else as_fitted.get_indexer(names)


def _report_lost_counts(lost: float, max_missing: float) -> None:
    facts = f"The query lacks genes that held about {lost:.0%} of the reference's counts, so its totals are too low"
    if lost > max_missing:
        raise ValueError(
            f"{facts}. Pass the counts of all genes, refit on the shared genes, or raise max_missing={max_missing}."
        )
    log.warn(f"{facts}. To avoid that, refit on the shared genes.")
