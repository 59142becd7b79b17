import numpy as np
from anndata import AnnData

from scpca_ext._methods import sparse_pca as method
from scpca_ext._methods.pca.fit import Recipe
from scpca_ext._slots import origin
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.matrix import Mask, read_matrix, select_features
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Seed


@shared_parameters
def sparse_pca(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    n_genes: int = 50,
    scale: bool = False,
    max_value: float | None = None,
    layer: str | None = None,
    mask_var: Mask = DEFAULT,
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
    scale, max_value
        As in :func:`pca_svd`.
    {layer, mask_var, key_added, rng, n_jobs, copy}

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
    >>> sx.tl.sparse_pca(adata, 3, n_genes=8, scale=True)
    >>> (adata.varm["sPCs"] != 0).sum(axis=0).tolist()
    [8, 8, 8]
    """
    with computing("sparse_pca", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        scale = require_flag("scale", scale)
        features = select_features(adata, mask_var)
        source = read_matrix(adata, layer, features.positions)

        result = method.sparse_pca(
            source, Recipe(scale=scale, max_value=max_value), n_comps, n_genes, np.random.default_rng(rng)
        )

        if not result.converged:
            log.warn(
                f"Sparse PCA was still improving after {method.MAX_SWEEPS} sweeps. Try fewer components."
            )
        info = {
            "params": {"n_genes": n_genes, "scale": scale, "max_value": max_value, "layer": layer},
            "variance": result.variance,
            "variance_ratio": result.variance / result.total_variance,
            "converged": result.converged,
            "origin": origin.of_matrix(adata, layer, features.positions, source),
        }
        scores = result.scores.astype(source.precision)
        write_embedding(call, scores, features.expand(result.loadings), info)
    return call.result
