from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import DTypeLike

from scpca_ext._methods.counts.prepare import Request
from scpca_ext._methods.counts.quality import depth_correlation
from scpca_ext._methods.counts.value_scale import COUNTS
from scpca_ext._methods.pca.fit import Pca, fit_pca, require_arguments, score_all
from scpca_ext._methods.pca.missing import fit_filler
from scpca_ext._methods.stats.flags import DEPTH_R2
from scpca_ext._slots.call import computing
from scpca_ext._slots.fit import Settings
from scpca_ext._slots.graph import SCANPY_IGNORES_PCA
from scpca_ext._slots.keys import keys_to_write
from scpca_ext._slots.matrix import CellMask, Features, Mask, select_cells
from scpca_ext._slots.model import Model
from scpca_ext._slots.pca import write_pca
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list, require_choice, require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Array, Default, Normalize, Seed
from scpca_ext._workflows.values import Input, scale_of


@shared_parameters
def pca_svd(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    normalize: Normalize | None = None,
    target_sum: float | None = None,
    n_top_genes: int | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: Mask = DEFAULT,
    mask_obs: CellMask = None,
    zero_center: bool | Default = DEFAULT,
    scale: bool = False,
    max_value: float | None = None,
    regress_out: str | Sequence[str] | None = None,
    balance_by: str | None = None,
    missing: Literal["mean", "impute", "low"] | None = None,
    missing_at_random: bool = False,
    svd_solver: Literal["auto", "full", "covariance_eigh", "lanczos", "randomized", "arpack"] | None = "auto",
    dtype: DTypeLike = "float32",
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Compute an exact PCA, from raw counts or from prepared values.

    It stands in for Scanpy's `normalize_total`, `log1p`, `highly_variable_genes`, `regress_out`, `scale` and `pca`.
    Every step is implicit: the matrix is not changed, and a sparse one stays sparse.
    Variances are within 1e-5 of a float64 SVD's, or 1e-9 for float64 input.

    Parameters
    ----------
    {adata}
    n_comps
        Number of components. By default 50, or one less than the smaller side of the matrix.
    {normalize, target_sum, n_top_genes, layer, use_raw, mask_var, mask_obs}
    zero_center
        Subtract each feature's mean, as is the default. Without it this is a truncated SVD, which is the default
        for `normalize='tfidf'`, and so LSI.
    scale
        Divide each feature by its standard deviation.
    max_value
        Clip the scaled values at this magnitude; only from above if `zero_center=False`.
    regress_out
        `obs` columns of labels or numbers, whose joint least-squares fit is removed before scaling.
    balance_by
        An `obs` column whose groups count equally in the means, scales, regression and axes,
        whatever their sizes.
    missing
        What to do with NaN, which is otherwise an error. `'mean'` uses the feature's mean, which pulls
        samples with many NaN to the centre. `'impute'` predicts it from the other features by a low-rank
        model. `'low'` goes just below the feature's least value, for values under a detection limit.
    missing_at_random
        `'mean'` and `'impute'` stop if it is the low values that seem to be missing. This overrules that,
        for when NaN says nothing about the sample, as in TMT plexes.
    svd_solver
        `'auto'` picks the cheapest exact solver. `'full'` is a thin SVD, `'covariance_eigh'` uses the
        Gram matrix of the smaller side, `'lanczos'` suits many features, and `'arpack'` is SciPy's.
        Only `'randomized'` is approximate.
    dtype
        The type of the stored scores, float32 or float64. It does not affect the computation.
    {key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes these slots, all named `'pca'` under Scanpy's 2.0 preset:

    `obsm['X_pca']`
        Scores.
    `varm['PCs']`
        Loadings, zero outside the mask. The largest of each component is positive.
    `uns['pca']`
        `variance`, `variance_ratio`, `singular_values`, `total_variance`, `params` (with the solver
        that ran) and the `model` for :func:`project`. For `'tfidf'`, also each component's `depth_correlation`.
    `obs['pca_total_counts']`, `obs['pca_size']`, `obs['pca_fitted']`
        With `normalize`, each cell's total and, for `'pearson'`, `'shifted_clr'` and `'vst'`, its size, by which
        the values can be had again after genes are removed. With `mask_obs`, the samples that were fitted.

    Components beyond the rank of the matrix have zero variance, scores and loadings.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 10, normalize="log", n_top_genes=100, scale=True, max_value=10)
    >>> adata.obsm["X_pca"].shape
    (500, 10)
    """
    with computing("pca_svd", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        require_choice("dtype", np.dtype(dtype).name, ["float32", "float64"])
        request = Request(normalize, target_sum, n_top_genes)
        if missing is not None and (normalize or n_top_genes):
            raise ValueError("`missing` cannot be combined with `normalize` or `n_top_genes`. Leave it out.")
        if zero_center is DEFAULT:
            zero_center = normalize != "tfidf"
        params: dict[str, Any] = {
            "zero_center": require_flag("zero_center", zero_center),
            "scale": require_flag("scale", scale),
            "max_value": max_value,
            "regress_out": as_list(regress_out),
            "balance_by": balance_by,
            "missing": missing,
        }
        settings, at_random = Settings(**params), require_flag("missing_at_random", missing_at_random)
        recipe, terms = settings.recipe(adata, select_cells(adata, mask_obs))
        require_arguments(recipe, n_comps, svd_solver or "auto")
        given = Input(layer=layer, use_raw=use_raw, mask_var=mask_var, mask_obs=mask_obs, request=request)
        values = given.read(call, adata)

        filler = fit_filler(values.to_fit, missing, rng, at_random=at_random)
        fill = filler.apply if filler else lambda source: source
        pca = fit_pca(fill(values.to_fit), recipe, n_comps, svd_solver or "auto", rng)
        scores = pca.scores
        if values.fitted is not None:
            of_all, _ = replace(settings, balance_by=None).recipe(adata)
            scores = score_all(pca, fill(values.source), of_all.design)

        log.info(f"    with n_comps={scores.shape[1]} and svd_solver={pca.solver!r}")
        _hint_dominant_feature(pca, values.features)
        params |= {"missing_at_random": at_random, "dtype": np.dtype(dtype).name}
        entry = values.entry(adata, params, excerpt=False)
        if values.normalized:
            entry["normalization"] |= values.counted_genes(adata)
        else:
            entry["value_scale"] = asdict(scale_of(adata, values.layer, values.source))
            if entry["value_scale"]["kind"] == COUNTS:
                log.warn(
                    "The values look like raw counts, so the components will mostly follow sequencing depth and "
                    "the most abundant genes. Pass normalize='log', or fit normalised values."
                )
        if values.normalized and normalize == "tfidf":
            entry["depth_correlation"] = _flag_depth(scores, values.normalized.totals)
        model = Model.of(pca, values.features, recipe.design, terms, filler)
        write_pca(call, pca, scores, model, values.features, entry, values.correction(adata))
        _note_few_features(adata, keys_to_write("pca", key_added).obsm)
    return call.result


def _hint_dominant_feature(pca: Pca, features: Features) -> None:
    largest = int(pca.feature_variances.argmax())
    share = pca.feature_variances[largest] / pca.total_variance
    if share > 0.5 and len(features.names) > 2:
        log.hint(
            f"The feature {features.names[largest]!r} holds {share:.0%} of the variance and will be PC1. "
            "Take logarithms first, or pass scale=True."
        )


def _note_few_features(adata: AnnData, key: str) -> None:
    if adata.n_vars <= SCANPY_IGNORES_PCA:
        log.notice(
            f"With {adata.n_vars} features, `sc.pp.neighbors` and `sc.tl.tsne` ignore this PCA and read X. "
            f"To use it, pass them use='obsm.{key}', or before Scanpy 1.13 use_rep={key!r}."
        )


def _flag_depth(scores: Array, totals: Array) -> Array:
    correlations = depth_correlation(scores, totals)
    if following := np.flatnonzero(correlations**2 >= DEPTH_R2).tolist():
        named = ", ".join(f"PC{index + 1} (r = {correlations[index]:.2f})" for index in following)
        log.notice(
            f"Sequencing depth shows in {named}, as is usual for the first component of an LSI. Before the "
            f"neighbour graph, drop that from the scores with `np.delete(scores, {following}, axis=1)`."
        )
    return correlations
