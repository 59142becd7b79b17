import numpy as np
from anndata import AnnData

from scpca_ext._methods import sparse_pca as method
from scpca_ext._methods.counts.prepare import Request
from scpca_ext._methods.pca.fit import Recipe
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.matrix import CellMask, Mask
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Normalize, Seed
from scpca_ext._workflows.values import Input


@shared_parameters
def sparse_pca(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    n_genes: int = 50,
    normalize: Normalize | None = None,
    target_sum: float | None = None,
    n_top_genes: int | None = None,
    scale: bool = False,
    max_value: float | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: Mask = DEFAULT,
    mask_obs: CellMask = None,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find components that each use only a few features.

    Parameters
    ----------
    {adata}
    n_comps
        Number of components. By default 10, or as many as the data allow.
    n_genes
        The number of features in each component.
    {normalize, target_sum, n_top_genes}
    scale, max_value
        As in :func:`pca_svd`.
    {layer, use_raw, mask_var, mask_obs, key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obsm['X_spca']`, `varm['sPCs']`
        Scores, which can be correlated, and loadings of unit length.
    `uns['spca']`
        `variance` and `variance_ratio`: what each component adds to the variance captured by projecting
        on the span of those before it. Their sum never exceeds PCA's. Also `converged`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.sparse_pca(adata, 3, n_genes=8, normalize="log", scale=True)
    >>> (adata.varm["sPCs"] != 0).sum(axis=0).tolist()
    [8, 8, 8]
    """
    with computing("sparse_pca", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        scale = require_flag("scale", scale)
        request = Request(normalize, target_sum, n_top_genes)
        given = Input(layer=layer, use_raw=use_raw, mask_var=mask_var, request=request, mask_obs=mask_obs)
        values, recipe = given.read(call, adata), Recipe(scale=scale, max_value=max_value)
        result = method.sparse_pca(values.to_fit, recipe, n_comps, n_genes, np.random.default_rng(rng))

        if not result.converged:
            log.warn(
                f"Sparse PCA was still improving after {method.MAX_SWEEPS} sweeps. Try fewer components."
            )
        info = {
            **values.entry(adata, {"n_genes": n_genes, "scale": scale, "max_value": max_value}),
            "variance": result.variance,
            "variance_ratio": result.variance / result.total_variance,
            "converged": result.converged,
        }
        scores = result.scores if values.fitted is None else result.score(values.source)
        loadings = values.features.expand(result.loadings)
        write_embedding(
            call, scores.astype(values.source.precision), loadings, info, values.correction(adata)
        )
    return call.result
