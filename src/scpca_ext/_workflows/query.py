"""Bringing new samples to the scale of a stored PCA, or refusing them."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source
from scpca_ext._methods.counts.normalizations import Pearson, Vst
from scpca_ext._methods.counts.prepare import Normalized, normalized_like
from scpca_ext._slots.embedding import Embedding
from scpca_ext._slots.matrix import genes_of, read_counts
from scpca_ext._slots.normalization import Remembered
from scpca_ext._slots.pca import shares_model
from scpca_ext._util import log
from scpca_ext._util.arrays import is_among
from scpca_ext._util.types import Array

from .values import scale_of

_SLIGHT_LOSS = 0.02  # Totals that are lower by less than this share move no cell visibly.


def normalized_query(
    query: AnnData, reference: AnnData, pca: Embedding, layer: str | None, columns: Array, max_missing: float
) -> Normalized | None:
    """Normalise a query's counts, if the fit was made from counts. `columns` locates its features, or is -1."""
    if not (known := pca.fit.normalization):
        return None
    is_found, sizes = columns >= 0, None
    names, method = genes_of(query, layer).var_names, known.normalization
    is_counted, lost, as_fitted = _counted(names, reference, known, columns[is_found])
    if lost > _SLIGHT_LOSS and not isinstance(method, Pearson):
        if shares_model(query, pca.keys.uns, pca):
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


def _counted(
    names: pd.Index, reference: AnnData, known: Remembered, needed: Array
) -> tuple[Array, float, pd.Index | None]:
    """Mark the query's genes that the fit counted. Also give the share of counts in the rest, and the fit's names."""
    as_fitted = pd.Index(np.asarray(known.counted_genes, object))
    renamed = [reference.var_names] if reference.n_vars == len(as_fitted) else []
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
