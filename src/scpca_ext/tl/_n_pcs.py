from collections.abc import Sequence
from typing import Literal

from anndata import AnnData

from scpca_ext._slots.call import computing
from scpca_ext._slots.matrix import Mask
from scpca_ext._util import log, parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Default, Seed
from scpca_ext._workflows.n_pcs import choose
from scpca_ext._workflows.parallel_analysis import describe, parallel_result


@shared_parameters
def parallel_analysis(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    method: Literal["edge", "permute", "gaussian", "signflip"] = "edge",
    quantile: float = 0.95,
    n_draws: int = 20,
    key: str = "pca",
    layer: str | Default | None = DEFAULT,
    mask_var: Mask = DEFAULT,
    regress_out: str | Sequence[str] | Default | None = DEFAULT,
    balance_by: str | Default | None = DEFAULT,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Count the components that stand above noise.

    The count is always made on features that are standardised and clipped at 10, because unscaled, single
    noisy features become components. Above noise does not mean biological: batch and depth count too.

    On a layer from :func:`~scpca_ext.pp.correct_batch`, its batch is regressed out, to allow for the degrees
    of freedom that are gone. If many features are seen in under 20 samples, as within one cell type, `'edge'`
    also counts without them, and gives the larger count.

    Parameters
    ----------
    {adata}
    n_comps
        How many components to test. By default as many as are stored, or else up to 50.
    method
        `'edge'` computes the largest eigenvalue of noise with the data's own per-sample and per-feature
        variances. The others simulate noise: `'permute'` shuffles each feature (Horn), `'gaussian'` draws
        it, and `'signflip'` flips the entries' signs. The first two mistake unequal depth for signal.
    quantile
        The quantile of noise that a component must exceed.
    n_draws
        The number of simulated matrices.
    key
        The stored PCA that the count is for.
    layer, mask_var, regress_out, balance_by
        As in :func:`pca_svd`. Left out, those of the stored PCA, if there is one.
    {key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `uns['parallel_analysis']`:

    `rank`, `capped`
        The count, and whether every tested component passed, so that it is only a lower bound.
    `n_pcs`
        How many of the stored components to pass on. For an unscaled fit, up to the last that has half its
        variance in the span of the standardised ones above noise; otherwise at least `rank`.
    `n_rare`
        The number of features that were left out as rare, or 0 if the count is on all.
    `observed`, `threshold`
        The standardised components' variances and what noise reaches. Simulations add `pvalues`.

    Examples
    --------
    >>> import numpy as np
    >>> import scpca_ext as sx
    >>> from anndata import AnnData
    >>> draw = np.random.default_rng(0).normal
    >>> adata = AnnData(draw(size=(300, 3)) @ draw(size=(3, 100)) + 3 * draw(size=(300, 100)))
    >>> sx.tl.parallel_analysis(adata)
    >>> adata.uns["parallel_analysis"]["n_pcs"]
    3
    """
    with computing(
        "parallel_analysis", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng
    ) as call:
        result = parallel_result(
            adata,
            n_comps,
            method=method,
            quantile=quantile,
            n_draws=n_draws,
            key=key,
            layer=layer,
            mask_var=mask_var,
            regress_out=regress_out,
            balance_by=balance_by,
            rng=rng,
        )
        log.info(f"    {describe(result)}; n_pcs={result['n_pcs']}")
        call.write_entry(result)
    return call.result


@shared_parameters
def choose_n_pcs(
    adata: AnnData,
    method: Literal["parallel", "elbow", "cumulative", "gavish_donoho", "purpose"] = "parallel",
    *,
    threshold: float = 0.8,
    purpose: Literal["view", "neighbors", "integration"] = "neighbors",
    key: str = "pca",
    n_jobs: int | None = None,
) -> int:
    """Choose how many components to pass on, for example to :func:`~scpca_ext.pp.neighbors`.

    Parameters
    ----------
    {adata}
    method
        `'parallel'`: the `n_pcs` of :func:`parallel_analysis`, which is run, and not stored, unless one
        of just what the PCA was fitted on is stored under some key. `'elbow'`: the bend in log variance.
        `'cumulative'`: enough to reach `threshold`. `'gavish_donoho'`: the optimal cut if all entries have
        the same noise. `'purpose'`: the customary number, even if nothing is above noise.
    threshold
        The share of variance for `'cumulative'`.
    purpose
        `'view'` gives 2, or 3 if the third is signal and nearly as large as the second. The others give
        the number above noise, brought within 30 to 50.
    {key, n_jobs}

    Returns
    -------
    A number from 1 to that of the stored components.

    Raises
    ------
    ValueError
        If the cells, genes or values have changed since the fit, there is no signal, no
        clear elbow, or the stored components fall short of `threshold`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(1000, 500)
    >>> adata.X = adata.X.log1p()
    >>> sx.tl.pca_svd(adata, scale=True, max_value=10)
    >>> sx.tl.choose_n_pcs(adata, "purpose", purpose="neighbors")
    30
    """
    with parallel.threads(n_jobs):
        return choose(adata, method, key, threshold, purpose)
