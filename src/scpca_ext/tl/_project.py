from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from scpca_ext._slots import origin
from scpca_ext._slots.call import computing, require_free_key
from scpca_ext._slots.embedding import Embedding, read_embedding
from scpca_ext._slots.keys import keys_to_write
from scpca_ext._slots.matrix import RAW, genes_of, has_matrix, matrix_name, read_matrix
from scpca_ext._slots.model import Model, read_model
from scpca_ext._slots.normalization import stored_normalization, write_cell_columns
from scpca_ext._slots.pca import write_projection
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list, require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Array, Default
from scpca_ext._workflows.query import normalized_query, require_same_scale
from scpca_ext._workflows.transfer import Placed, reference_labels, write_labels

_QUICK_PAIRS = 500_000_000  # Beyond this, a search that no one asked for would be felt.


@shared_parameters
def project(
    query: AnnData,
    reference: AnnData,
    *,
    obs: str | Sequence[str] | None = None,
    novelty: bool | None = None,
    key: str = "pca",
    layer: str | Default | None = DEFAULT,
    use_raw: bool | None = None,
    max_missing: float = 0.2,
    check_scale: bool = True,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Place new samples in a PCA that :func:`pca_svd` fitted, and transfer labels to them.

    The stored normalisation, filling of missing values, regression, centre, scale and clipping are applied, so
    a sample's place does not depend on the others. Features are matched by name. If the fit was made with
    `normalize`, pass raw counts of all genes; if not, normalise the query as the reference was.

    The one exception is a level of a `regress_out` column that the fit has not seen, such as a new donor. Its offset
    is estimated from its own rows, so project them all at once.

    Parameters
    ----------
    query
        The new samples.
    reference
        Holds the fit. It may have been subset, saved and reloaded since, and its genes renamed.
    obs
        The reference's columns of labels to transfer, by a vote of the 15 nearest samples that have one.
    novelty
        Compute `obs['pca_novelty']`, which takes about ten times as long as the scores. By default it is computed
        with `obs`, and for up to 500 million pairs of query and reference samples.
    key
        The fit's `key_added`, if it had one. The result then has the same key.
    layer
        The query's layer. Left out, the one that the fit used; `None`, `X`.
    use_raw
        Read the query's `raw.X`. By default, if the fit read `raw.X`, the query has one and `layer` is left out.
    max_missing
        Features that the query lacks are set to the reference's mean, with a warning. The call is refused
        if they hold more than this share of the squared loadings, averaged over components by variance. The
        same limit holds for the share of the counts in genes that the fit's totals were taken over.
    check_scale
        Refuse a query that is plainly on another scale than the reference: counts against logarithms, say, or
        another `target_sum`.
    {key_added, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes to `query`:

    `obsm['X_pca']`
        Scores.
    `obs['<name>_predicted']`, `obs['<name>_confidence']`
        For each name in `obs`, the winning label and its share of the votes. A type that the reference lacks
        can get a wrong label with full confidence, so check its novelty.
    `obs['pca_novelty']`
        Each sample's distance from its nearest reference samples, along the components and along whatever else
        the query's samples share. It is about 1 for the reference's own.
    `obs['pca_residual']`
        Each sample's distance from the components' span, in standardised units. In single cells it is mostly
        noise, and a poor sign of a new type.
    `uns['pca_projection']`
        What was projected, and onto which fit.

    If the query had a PCA of its own under that key, its `uns` entry is marked `superseded`, and its loadings
    and variances are no longer shown with the scores.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> cells = sx.datasets.simulate_cells(500, 200)
    >>> reference, query = cells[:400].copy(), cells[400:].copy()
    >>> sx.tl.pca_svd(reference, 10, normalize="log", scale=True)
    >>> sx.tl.project(query, reference, obs="cell_type")
    >>> query.obsm["X_pca"].shape
    (100, 10)
    >>> list(query.obs.filter(like="cell_type_"))
    ['cell_type_predicted', 'cell_type_confidence']
    """
    fit = read_embedding(reference, key)
    model = read_model(reference, fit)
    key_added = key_added or (None if fit.keys.uns == "pca" else fit.keys.uns)
    keys = keys_to_write("pca", key_added)
    with computing("project", query, n_jobs=n_jobs, copy=copy, key_added=key_added) as call:
        require_free_key(query, "pca_svd", key_added)
        labels = {name: reference_labels(reference, name) for name in as_list(obs)}
        novelty = _wants_novelty(novelty, query, reference, fit, has_labels=bool(labels))
        if use_raw is None:
            use_raw = bool(layer is DEFAULT and fit.params.get("use_raw") and has_matrix(query, RAW))
        if layer is DEFAULT:
            layer = None if use_raw else fit.params.get("layer")
        name = matrix_name(layer, use_raw)
        columns = model.locate(genes_of(query, name).var_names, reference.var_names)
        found = np.flatnonzero(columns >= 0)
        _report_missing(model, columns < 0, fit.fitted_variance, max_missing)
        values = normalized_query(query, reference, fit, name, columns, max_missing)
        source = values.source if values else read_matrix(query, name, columns[found])
        if require_flag("check_scale", check_scale) and not values:
            require_same_scale(query, fit, name, source)

        placed = Placed.of(query, source, fit, model, found)
        call.write("obs", f"{keys.uns}_novelty", placed.novelty() if novelty else None)
        for column, known in labels.items():
            write_labels(call, reference, column, known, placed.voters(known))
        scores = np.ascontiguousarray(placed.scores, fit.params["dtype"])
        write_projection(call, query, keys, fit, scores, placed.residuals)
        write_cell_columns(call, keys.uns, None, values, None)
        params = {
            "obs": list(labels),
            "key": key,
            "layer": layer,
            "use_raw": use_raw,
            "max_missing": max_missing,
        }
        record = origin.of_matrix(query, name, columns[found]) | {"reference": fit.fingerprint}
        entry = {"params": params | {"normalize": fit.params.get("normalize")}, "origin": record}
        call.write_entry(entry | ({"normalization": stored_normalization(values)} if values else {}))
    return call.result


def _wants_novelty(
    novelty: bool | None, query: AnnData, reference: AnnData, fit: Embedding, *, has_labels: bool
) -> bool:
    if novelty is None:
        novelty = has_labels or query.n_obs * reference.n_obs <= _QUICK_PAIRS
        if not novelty:
            log.notice(
                "With this many cells, novelty is left out to save time. To get it, pass novelty=True."
            )
    is_wanted = require_flag("novelty", novelty)
    if (is_wanted or has_labels) and 2 * reference.n_obs < fit.info["origin"]["scores"]["count"]:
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
