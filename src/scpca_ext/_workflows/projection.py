"""What `tl.project` does: read a query as its reference was read, place it, and queue the results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._matrix import Source
from scpca_ext._methods.counts.prepare import Normalized
from scpca_ext._methods.stats.covariates import Covariate, crossed
from scpca_ext._slots import origin
from scpca_ext._slots.annotations import column, factor
from scpca_ext._slots.call import Call
from scpca_ext._slots.columns import as_labels
from scpca_ext._slots.embedding import Embedding, described, parent_of
from scpca_ext._slots.keys import Keys, keys_to_write
from scpca_ext._slots.matrix import RAW, genes_of, has_matrix, matrix_name, read_matrix
from scpca_ext._slots.model import Model, read_model
from scpca_ext._slots.normalization import stored_normalization, write_cell_columns
from scpca_ext._slots.pca import write_projection
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.types import DEFAULT, Array, Default

from .fitted import StaleFitError
from .query import Naming, normalized_query, require_same_scale
from .transfer import Placed, reference_labels, write_labels

_QUICK_PAIRS = 500_000_000  # Beyond this, a search that no one asked for would be felt.
_FAR = 2  # Median novelty. Other donors and plates of one study have up to 1.2, and other studies over 3.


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
        naming = Naming.of(genes_of(query, name), reference, model.features)
        columns = model.locate(naming.query, naming.reference)
        _report_missing(model, columns < 0, pca.fitted_variance, self.max_missing)
        found = np.flatnonzero(columns >= 0)
        values = normalized_query(query, naming, pca, name, columns, self.max_missing)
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
    target: Embedding,
    given: QueryInput,
    obs: list[str],
    novelty: bool | None,
) -> None:
    """Queue the query's scores in a PCA or an integration of one, and its labels and novelty."""
    is_integrated = target.method == "integrated"
    pca = _pca_behind(reference, target) if is_integrated else target
    model, keys = read_model(reference, pca), projected_keys(target, call.key_added)
    labels = {name: reference_labels(reference, name, target.rows) for name in obs}
    novelty = _wants_novelty(novelty, query, reference, pca, has_labels=bool(labels))
    values = given.read(query, reference, pca, model)

    placed = Placed.of(query, values.source, pca, model, values.found)
    record = values.entry["origin"] | {"reference": target.id}
    if is_integrated:
        batches, levels = _batches(query, target), _levels(query, reference, target)
        placed = placed.moved_onto(target, batches, levels)
        record["correction"] = target.fit.correction and target.fit.correction.stored()

    call.write("obs", f"{keys.uns}_novelty", _reported(placed.novelty(), placed) if novelty else None)
    if is_integrated and placed.mapped:
        call.write("obs", f"{keys.uns}_shift", placed.mapped.moved)
    for name, known in labels.items():
        write_labels(call, reference, name, known, placed.voters(known))
    scores = np.ascontiguousarray(placed.scores, pca.fit.argument("dtype"))
    write_projection(call, query, keys, target, scores, placed.residuals)
    write_cell_columns(call, keys.uns, None, values.normalized, None)
    params = values.entry["params"] | {"obs": obs, "key": target.key}
    call.write_entry(values.entry | {"params": params, "origin": record})


def projected_keys(target: Embedding, key_added: str | None) -> Keys:
    """Choose the query's keys, which are the method's own if `key_added` is the method's name."""
    method = "integrated" if target.method == "integrated" else "pca"
    return keys_to_write(method, None if key_added == method else key_added)


def _pca_behind(reference: AnnData, integrated: Embedding) -> Embedding:
    if not (pca := parent_of(reference, integrated)):
        raise StaleFitError(
            f"obsm[{integrated.fit.parent!r}], from which obsm[{integrated.keys.obsm!r}] was made, has been removed "
            "or fitted again. Run `tl.integrate` on the reference again."
        )
    return described(reference, pca, quietly=True)


def _batches(query: AnnData, integrated: Embedding) -> Covariate:
    """Read the query's batches from the columns that the reference was integrated over."""
    names = integrated.fit.argument("batch_key")
    if lacking := [name for name in names if name not in query.obs.columns]:
        log.notice(
            f"The query has no column {log.listing(lacking)}, so all its cells are taken to share one value."
        )
    columns = [factor(query, name).complete() for name in names if name not in lacking]
    return crossed(columns) if columns else Covariate("batch", np.zeros(query.n_obs, int), ("all",))


def _levels(query: AnnData, reference: AnnData, integrated: Embedding) -> tuple[Array, Array] | None:
    """Code the protected labels of the reference and of the query alike."""
    if not (names := integrated.fit.argument("keep")):
        return None
    if lacking := [
        name for name in names if name not in query.obs.columns or name not in reference.obs.columns
    ]:
        log.notice(
            f"The reference kept {log.listing(lacking)} apart, which the query or the reference has no column for. So "
            "each batch of the query is moved onto whichever cells match it best."
        )
        return None
    parts = [{name: as_labels(column(one, "obs", name)) for name in names} for one in (reference, query)]
    both = pd.concat([pd.DataFrame(parts[0]).iloc[integrated.rows], pd.DataFrame(parts[1])]).astype(object)
    codes = both.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
    known, own = codes[: -query.n_obs], codes[-query.n_obs :]
    if n_new := np.count_nonzero(own > known.max()):
        log.notice(
            f"{n_new:,} cells of the query have a {log.listing(names)} that the reference lacks. They are not moved "
            "onto it, as that would remove what sets them apart."
        )
    return known, own


def _reported(novelty: Array, placed: Placed) -> Array:
    if (typical := np.median(novelty)) > _FAR:
        remedy = (
            ""
            if placed.mapped
            else " To allow for a batch effect, project onto the result of `tl.integrate`."
        )
        log.notice(
            f"The query as a whole is far from the reference: its typical sample lies {typical:.1f} times as far from "
            "its neighbours there as the reference's own do. That is usual for another study, protocol or treatment, "
            f"or for a type that is rare or absent there. Check transferred labels by marker genes.{remedy}"
        )
    return novelty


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
