import numpy as np
from anndata import AnnData

from scpca_ext._methods.nmf import fit as method
from scpca_ext._slots import origin
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.matrix import Mask, read_matrix, select_features
from scpca_ext._util import log
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Seed


@shared_parameters
def nmf(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    sparsity: float = 0.0,
    n_restarts: int = 0,
    max_iter: int = 1000,
    tol: float = 1e-5,
    layer: str | None = None,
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
    sparsity
        An L1 penalty that drops a feature from a program if its weight is below this share of the
        program's total. 0.01 leaves tens of features; the weights that remain are not shrunk.
    n_restarts
        Further fits from random starts. The best fit is kept, and the others measure its stability.
    max_iter, tol
        Stop after this many iterations, or when ten of them lower the squared error by less than this share.
    {layer, mask_var, key_added, rng, n_jobs, copy}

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
    >>> adata.X = adata.X.log1p()
    >>> sx.tl.nmf(adata, 4, n_restarts=3)
    >>> adata.uns["nmf"]["stability"].shape
    (4,)
    """
    with computing("nmf", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        features = select_features(adata, mask_var)
        source = read_matrix(adata, layer, features.positions)

        result = method.nmf(source, n_comps, sparsity, n_restarts, max_iter, tol, np.random.default_rng(rng))

        if not result.converged:
            log.warn(f"NMF did not converge in {max_iter} iterations. Raise max_iter.")
        info = {
            "params": {
                "sparsity": sparsity,
                "n_restarts": n_restarts,
                "max_iter": max_iter,
                "tol": tol,
                "layer": layer,
            },
            "variance_ratio": result.shares,
            "reconstruction_error": result.error,
            "n_iter": result.n_iter,
            "converged": result.converged,
            "origin": origin.of_matrix(adata, layer, features.positions, source),
            **({} if result.stability is None else {"stability": result.stability}),
        }
        scores = result.usages.astype(source.precision)
        write_embedding(call, scores, features.expand(result.programs), info)
    return call.result
