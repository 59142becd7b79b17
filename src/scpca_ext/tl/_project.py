from collections.abc import Sequence

from anndata import AnnData

from scpca_ext._slots.call import computing, require_free_key
from scpca_ext._slots.embedding import described
from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Default
from scpca_ext._workflows.projection import QueryInput, write_projected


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
    """Place new samples in a stored PCA or integration, and transfer labels to them.

    The stored normalisation, filling of missing values, regression, centre, scale and clipping are applied, so
    a sample's place in a PCA does not depend on the others. Features are matched by name, or through a column of
    `var` such as their symbols. If the fit was made with `normalize`, pass raw counts of all genes; if not,
    normalise the query as the reference was.

    With `key='integrated'`, each batch of the query is then moved onto the matching states of the reference, which
    stays where it is. So is a level of a `regress_out` column that the fit has not seen, such as a new donor. Project
    all the cells of such a batch at once.

    Parameters
    ----------
    query
        The new samples.
    reference
        Holds the fit. It may have been subset, saved without its matrix and reloaded since, and its genes renamed.
    obs
        The reference's columns of labels to transfer, by a vote of the 15 nearest samples that have one.
    novelty
        Compute `obs['pca_novelty']`, which takes about ten times as long as the scores. By default it is computed
        with `obs`, and for up to 500 million pairs of query and reference samples.
    key
        `'pca'`, `'integrated'`, or the `key_added` of either. The result has the same key. The query's batches, and
        any labels that were kept, are in the columns that :func:`integrate` was given.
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
        Scores. With `key='integrated'` they are `obsm['X_integrated']`, the names below start with `integrated`,
        and `obs['integrated_shift']` says how far each cell was moved.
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
    target = described(reference, key, quietly=True)
    key_added = key_added or (None if target.keys.uns == "pca" else target.keys.uns)
    with computing("project", query, n_jobs=n_jobs, copy=copy, key_added=key_added) as call:
        require_free_key(query, "integrate" if target.method == "integrated" else "pca_svd", key_added)
        given = QueryInput(layer, use_raw, max_missing, check_scale)
        write_projected(call, query, reference, target, given, as_list(obs), novelty)
    return call.result
