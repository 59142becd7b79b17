from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from scpca_ext._methods.contrastive import fit as contrastive
from scpca_ext._methods.contrastive.search import ALPHAS
from scpca_ext._methods.counts.prepare import Request
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.annotations import two_groups
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.keys import keys_to_write
from scpca_ext._slots.matrix import Mask
from scpca_ext._slots.units import independent_units
from scpca_ext._util import log
from scpca_ext._util.arguments import require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Normalize, SampleKey, Seed
from scpca_ext._workflows.values import Input


@shared_parameters
def contrastive_pca(
    adata: AnnData,
    groupby: str,
    *,
    target: Any,
    background: Any,
    n_comps: int | None = None,
    alpha: float | Sequence[float] | Literal["auto"] = "auto",
    normalize: Normalize | None = None,
    target_sum: float | None = None,
    n_top_genes: int | None = None,
    scale: bool = True,
    sample_key: SampleKey = DEFAULT,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: Mask = DEFAULT,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find variation that is present in a target group and absent from a background.

    The axes are the top eigenvectors of C_target − alpha C_background. Each group is centred on its own
    mean, so a mere shift between them is not a contrast.

    Parameters
    ----------
    {adata}
    groupby
        The `obs` column that holds the two groups.
    target, background
        A label each, or lists of labels. Other samples are left out of the fit, and get scores.
    n_comps
        Number of components. By default 10, or as many as the data allow.
    alpha
        How strongly to subtract the background; 0 is a PCA of the target. `'auto'` takes the one whose
        axes best set the target's variance against the background's on held-out samples, and warns if none
        gives a real contrast. It holds out whole units of `sample_key`. Of a list, the first gives the
        result and all are kept for :func:`~scpca_ext.pl.contrast_path`.
    {normalize, target_sum, n_top_genes}
    scale
        Divide each feature by its pooled standard deviation within the groups.
    {found_sample_key, layer, use_raw, mask_var, key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obsm['X_cpca']`, `varm['cPCs']`
        Scores of all samples, centred on the target's mean, and loadings.
    `uns['cpca']`
        `alpha`, `eigenvalues`, the target's `variance` and `variance_ratio`, and `background_variance`.
        With `'auto'`, also `contrast_found`, and `held_out_ratio` and `pvalues` for each of `alphas`.
    `obsm['X_cpca_path']`
        With `'auto'` or a list, the first two scores for each of `alphas`, side by side.

    Examples
    --------
    >>> import numpy as np
    >>> import scpca_ext as sx
    >>> from anndata import AnnData
    >>> adata = AnnData(np.random.default_rng(0).normal(size=(400, 30)))
    >>> adata.obs["group"] = ["treated", "control"] * 200
    >>> adata.X[::4, :5] += 3  # Half of the treated samples respond.
    >>> sx.tl.contrastive_pca(adata, "group", target="treated", background="control")
    >>> adata.uns["cpca"]["contrast_found"]
    True
    """
    with computing("contrastive_pca", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        alphas = _checked_alphas(alpha)
        scale = require_flag("scale", scale)
        roles, labels = two_groups(adata, groupby, target=target, background=background)
        samples = independent_units(adata, None if alphas and sample_key is DEFAULT else sample_key, roles)
        lone = _lone_role(roles, samples) if sample_key is DEFAULT else None
        request = Request(normalize, target_sum, n_top_genes)
        values = Input(layer=layer, use_raw=use_raw, mask_var=mask_var, request=request).read(call, adata)

        held_out, random = None if lone else samples, np.random.default_rng(rng)
        result = contrastive.contrastive_pca(values.source, roles, held_out, n_comps, alphas, scale, random)

        _report(result, lone)
        if lone and result.search:
            result = replace(result, search=replace(result.search, pvalues=np.full(len(ALPHAS), np.nan)))
        params = {"groupby": groupby, **labels, "scale": scale, "sample_key": samples and samples.name}
        info = values.entry(adata, params) | _statistics(result)
        scores = result.scores.astype(values.source.precision)
        write_embedding(call, scores, values.features.expand(result.loadings), info, values.correction(adata))
        path = None if result.path is None else result.path[1].astype(np.float32)
        call.write("obsm", keys_to_write("cpca", key_added).path, path)
    return call.result


def _statistics(result: contrastive.Contrast) -> dict[str, Any]:
    info: dict[str, Any] = {
        "alpha": result.alpha,
        "eigenvalues": result.eigenvalues,
        "variance": result.target_variance,
        "variance_ratio": result.target_variance / (result.total_variance or 1),
        "background_variance": result.background_variance,
        "converged": True,  # Where Lanczos does not converge, LAPACK takes over.
    }
    if result.path:
        info["alphas"] = result.path[0]
    if search := result.search:
        info |= {
            "contrast_found": search.is_found,
            "held_out_ratio": search.ratios,
            "pvalues": search.pvalues,
        }
    return info


def _lone_role(roles: Covariate, samples: Covariate | None) -> str | None:
    """Say which group has a single unit, so that none can be held out."""
    for role, name in enumerate(roles.levels or ()):
        if samples and samples.take(roles.values == role).n_levels < 2:
            return f"the {name} has a single {samples.name!r}"
    return None


def _report(result: contrastive.Contrast, lone: str | None) -> None:
    if not (search := result.search):
        return
    log.info(f"    with alpha={result.alpha:g}; held-out variance ratio {search.ratios[search.best]:.3g}")
    if lone:
        log.warn(
            f"The contrast cannot be tested, as {lone}, and it may be peculiar to that one. Alpha was chosen on "
            "held-out rows. To test those as if they were independent, pass sample_key=None."
        )
    elif not search.is_found:
        log.warn(
            f"There is no contrast: for no alpha up to {ALPHAS[-1]:g} does the target vary clearly more than "
            f"the background on held-out data. The axes stored, for alpha={result.alpha:g}, may be noise."
        )


def _checked_alphas(alpha: float | Sequence[float] | str) -> list[float] | None:
    if isinstance(alpha, str) and alpha == "auto":
        return None
    values = np.ravel(alpha)
    if not values.size or values.dtype.kind not in "iuf" or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"alpha={alpha!r} must be 'auto', or one or more numbers that are not negative.")
    return values.astype(float).tolist()
