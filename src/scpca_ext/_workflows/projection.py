"""What `tl.project` does: read a query as its reference was read, place it, and queue the results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import Source
from scpca_ext._methods.counts.prepare import Normalized
from scpca_ext._slots import origin
from scpca_ext._slots.call import Call
from scpca_ext._slots.embedding import Embedding
from scpca_ext._slots.keys import keys_to_write
from scpca_ext._slots.matrix import RAW, genes_of, has_matrix, matrix_name, read_matrix
from scpca_ext._slots.model import Model, read_model
from scpca_ext._slots.normalization import stored_normalization, write_cell_columns
from scpca_ext._slots.pca import write_projection
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.types import DEFAULT, Array, Default

from .query import normalized_query, require_same_scale
from .transfer import Placed, reference_labels, write_labels

_QUICK_PAIRS = 500_000_000  # Beyond this, a search that no one asked for would be felt.


@dataclass(frozen=True)
class Query:
    """A query's values of those of the model's features that it has."""

    source: Source
    found: Array
    normalized: Normalized | None
    entry: dict[str, Any]
    """What the projection's entry says of them."""


@dataclass(frozen=True)
class QueryInput:
    """The arguments that say what to read of a query."""

    layer: str | Default | None
    use_raw: bool | None
    max_missing: float
    check_scale: bool

    def read(self, query: AnnData, reference: AnnData, pca: Embedding, model: Model) -> Query:
        """Match the features, and bring the values to the scale of the fit."""
        layer, use_raw, fitted = self.layer, self.use_raw, pca.fit.settings
        if use_raw is None:
            use_raw = layer is DEFAULT and fitted.layer == RAW and has_matrix(query, RAW)
        if layer is DEFAULT:
            layer = None if use_raw or fitted.layer == RAW else fitted.layer
        name = matrix_name(layer, use_raw)
        columns = model.locate(genes_of(query, name).var_names, reference.var_names)
        _report_missing(model, columns < 0, pca.fitted_variance, self.max_missing)
        found = np.flatnonzero(columns >= 0)
        values = normalized_query(query, reference, pca, name, columns, self.max_missing)
        source = values.source if values else read_matrix(query, name, columns[found])
        if require_flag("check_scale", self.check_scale) and not values:
            require_same_scale(query, pca, name, source)
        params = {
            "layer": layer,
            "use_raw": use_raw,
            "max_missing": self.max_missing,
            "normalize": fitted.normalize,
        }
        entry = {"params": params, "origin": origin.of_matrix(query, name, columns[found])}
        return Query(
            source, found, values, entry | ({"normalization": stored_normalization(values)} if values else {})
        )


def write_projected(
    call: Call,
    query: AnnData,
    reference: AnnData,
    pca: Embedding,
    given: QueryInput,
    obs: list[str],
    novelty: bool | None,
) -> None:
    """Queue the query's scores, labels and novelty."""
    model, keys = read_model(reference, pca), keys_to_write("pca", call.key_added)
    labels = {name: reference_labels(reference, name, pca.rows) for name in obs}
    novelty = _wants_novelty(novelty, query, reference, pca, has_labels=bool(labels))
    values = given.read(query, reference, pca, model)

    placed = Placed.of(query, values.source, pca, model, values.found)

    call.write("obs", f"{keys.uns}_novelty", placed.novelty() if novelty else None)
    for column, known in labels.items():
        write_labels(call, reference, column, known, placed.voters(known))
    scores = np.ascontiguousarray(placed.scores, pca.fit.argument("dtype"))
    write_projection(call, query, keys, pca, scores, placed.residuals)
    write_cell_columns(call, keys.uns, None, values.normalized, None)
    params = values.entry["params"] | {"obs": obs, "key": pca.key}
    call.write_entry(
        values.entry | {"params": params, "origin": values.entry["origin"] | {"reference": pca.id}}
    )


def _wants_novelty(
    novelty: bool | None, query: AnnData, reference: AnnData, pca: Embedding, *, has_labels: bool
) -> bool:
    if novelty is None:
        novelty = has_labels or query.n_obs * reference.n_obs <= _QUICK_PAIRS
        if not novelty:
            log.notice(
                "With this many cells, novelty is left out to save time. To get it, pass novelty=True."
            )
    is_wanted = require_flag("novelty", novelty)
    if (is_wanted or has_labels) and 2 * reference.n_obs < (pca.fit.n_fitted or 0):
        log.notice(
            f"The reference now has only {reference.n_obs:,} of its samples, and novelty and labels are judged "
            "by those alone. For scores only, pass novelty=False."
        )
    return is_wanted


def _report_missing(model: Model, missing: Array, variance: Array, max_missing: float) -> None:
    if not 0 <= max_missing < 1:
        raise ValueError(f"max_missing={max_missing!r} must be at least 0 and below 1.")
    if not missing.any():
        return
    lost = (model.loadings[missing] ** 2).sum(axis=0)
    share = float(np.average(lost, weights=variance))
    facts = (
        f"The query lacks {missing.sum():,} of the fit's {len(missing):,} features "
        f"({log.listing(model.features[missing], 5)}), which hold {share:.1%} of the loadings' weight"
    )
    if share > max_missing or missing.all():
        raise ValueError(
            f"{facts}. Check that both objects use the same kind of names, refit on the shared features, "
            f"or raise max_missing={max_missing}."
        )
    log.warn(
        f"{facts}, and {lost.max():.1%} of PC{lost.argmax() + 1}'s. They are set to the reference's mean."
    )
