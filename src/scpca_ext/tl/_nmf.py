from typing import Literal

import numpy as np
from anndata import AnnData

from scpca_ext._methods.counts.prepare import Request
from scpca_ext._methods.nmf import fit as method
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.matrix import Mask
from scpca_ext._util import log
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Seed
from scpca_ext._workflows.values import Input


@shared_parameters
def nmf(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    normalize: Literal["log", "tfidf"] | None = None,
    target_sum: float | None = None,
    n_top_genes: int | None = None,
    sparsity: float = 0.0,
    n_restarts: int = 0,
    max_iter: int = 1000,
    tol: float = 1e-5,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: Mask = DEFAULT,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find non-negative gene programs and each sample's usage of them.

    Parameters
    ----------
    {adata}
    n_comps
        Number of programs. By default 20, or as many as the data allow.
    normalize
        Start from raw counts, with `'log'` or `'tfidf'` as in :func:`pca_svd`. The others give negative values.
    {target_sum, n_top_genes}
    sparsity
        An L1 penalty that drops a feature from a program if its weight is below this share of the
        program's total. 0.01 leaves tens of features; the weights that remain are not shrunk.
    n_restarts
        Further fits from random starts. The best fit is kept, and the others measure its stability.
    max_iter, tol
        Stop after this many iterations, or when ten of them lower the squared error by less than this share.
    {layer, use_raw, mask_var, key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obsm['X_nmf']`, `varm['NMF']`
        Usages, and programs of unit length, heaviest first. `X ≈ usages @ programs.T`.
    `uns['nmf']`
        `variance_ratio` (each program's part of the sum of squares), `reconstruction_error` (a Frobenius
        norm), `n_iter` and `converged`. With restarts, `stability` is each program's mean cosine with its
        match in the other fits: values well below 1 mean that the rank is too high.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.nmf(adata, 4, normalize="log", n_restarts=3)
    >>> adata.uns["nmf"]["stability"].shape
    (4,)
    """
    with computing("nmf", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        request = Request(normalize, target_sum, n_top_genes)
        request.require_non_negative("NMF")
        values = Input(layer=layer, use_raw=use_raw, mask_var=mask_var, request=request).read(call, adata)
        source = values.source

        result = method.nmf(source, n_comps, sparsity, n_restarts, max_iter, tol, np.random.default_rng(rng))

        if not result.converged:
            log.warn(f"NMF did not converge in {max_iter} iterations. Raise max_iter.")
        info = {
            **values.entry(
                adata, {"sparsity": sparsity, "n_restarts": n_restarts, "max_iter": max_iter, "tol": tol}
            ),
            "variance_ratio": result.shares,
            "reconstruction_error": result.error,
            "n_iter": result.n_iter,
            "converged": result.converged,
            **({} if result.stability is None else {"stability": result.stability}),
        }
        scores = result.usages.astype(source.precision)
        write_embedding(call, scores, values.features.expand(result.programs), info, values.correction(adata))
    return call.result
