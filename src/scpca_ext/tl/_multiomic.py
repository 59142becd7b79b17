from collections.abc import Mapping
from typing import Any

import numpy as np

from scpca_ext._methods.multiomic import fit as multiomic
from scpca_ext._methods.multiomic.view_data import tiles_of
from scpca_ext._slots import origin
from scpca_ext._slots.annotations import factor
from scpca_ext._slots.call import computing
from scpca_ext._slots.correction import correction_of
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.matrix import Mask
from scpca_ext._slots.views import ByView, read_views
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Seed


@shared_parameters
def multiomic_factors(
    data: Any,
    n_factors: int = 10,
    *,
    view_key: str | None = None,
    normalize: ByView = None,
    group_key: str | None = None,
    scale_views: bool = False,
    min_variance: float = 0.001,
    max_iter: int = 2000,
    tol: float = 1e-7,
    layer: str | None = None,
    mask_var: Mask = DEFAULT,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Any:
    """Find factors that several omics share, or that are particular to one: the Gaussian MOFA+ model.

    Each view's noise should be roughly Gaussian, so raw counts need `normalize`. Samples may lack whole views, and
    NaN marks a missing value.

    Parameters
    ----------
    data
        A MuData, or an AnnData with `view_key`.
    n_factors
        The number of factors to start with.
    view_key
        The `var` column that names each feature's modality, such as `'feature_types'`.
    normalize
        How to normalise views of counts, each by its own totals: a method of :func:`pca_svd` for all, or a dict by
        view, such as `{'rna': 'log', 'protein': 'shifted_clr'}`. `None` for a view takes its values as they are.
    group_key
        An `obs` column of groups, such as batches. Each is centred on its own, has its own noise, and can
        switch factors off.
    scale_views
        Give the weights for views scaled to unit variance, so that they compare across views. The factors
        never depend on the views' units.
    min_variance
        Drop factors that explain less than this share of every view.
    max_iter, tol
        Stop after this many iterations, or when one raises the evidence bound by less than `tol` per value.
    {layer}
    mask_var
        As in :func:`pca_svd`, but a view in which it selects nothing is used whole.
    {key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obsm['X_mofa']`, `varm['LFs']`
        Factors, strongest first, and weights.
    `uns['mofa']`
        `variance_ratio` (factors x `views`), each view's `total_variance_ratio`, `elbo` and `converged`.

    Examples
    --------
    >>> import numpy as np
    >>> import scpca_ext as sx
    >>> from anndata import AnnData
    >>> draw = np.random.default_rng(0).normal
    >>> adata = AnnData(draw(size=(200, 2)) @ draw(size=(2, 60)) + draw(size=(200, 60)))
    >>> adata.var["modality"] = ["rna"] * 40 + ["protein"] * 20
    >>> sx.tl.multiomic_factors(adata, view_key="modality")
    >>> adata.uns["mofa"]["variance_ratio"].shape
    (2, 2)
    """
    with computing("multiomic_factors", data, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        scale_views = require_flag("scale_views", scale_views)
        views = read_views(data, view_key, layer, mask_var, normalize)
        names = [view.name for view in views]
        methods = normalize if isinstance(normalize, Mapping) else dict.fromkeys(names, normalize)
        if unknown := set(methods) - set(names):
            raise KeyError(
                f"`normalize` names {log.listing(unknown)}, and the views are {log.listing(names)}."
            )
        groups = np.zeros(data.n_obs, int) if group_key is None else factor(data, group_key).complete().values
        tiles = [tiles_of(view.name, view.source, view.rows, groups) for view in views]

        result = multiomic.multiomic_factors(
            tiles, groups, n_factors, scale_views, min_variance, max_iter, tol, np.random.default_rng(rng)
        )

        if not result.converged:
            log.warn(f"The factors did not converge in {max_iter} iterations. Raise max_iter.")
        if result.variance_ratio.max() < min_variance:
            log.warn(
                f"No factor explains {min_variance:.1%} of any view. The one that is stored is noise: "
                "check that the views are normalised."
            )
        log.info(f"    kept {result.factors.shape[1]} of {n_factors} factors")
        weights = np.zeros((data.n_vars, result.factors.shape[1]))
        for view, own in zip(views, result.weights, strict=True):
            weights[view.columns] = own
        params = {"n_factors": n_factors, "view_key": view_key, "group_key": group_key, "layer": layer}
        info = {
            "params": params | {"scale_views": scale_views, "min_variance": min_variance},
            "views": names,
            "normalized_by": [methods.get(name) or "" for name in names],
            "variance_ratio": result.variance_ratio,
            "total_variance_ratio": result.total_variance_ratio,
            "elbo": result.elbo,
            "converged": result.converged,
            "origin": origin.of_matrix(data, layer, np.concatenate([view.columns for view in views])),
        }
        write_embedding(call, result.factors, weights, info, correction_of(data, layer))
    return call.result
