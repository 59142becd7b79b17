from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.lda import Lda, fit_lda, require_classes, safe_component_count
from scpca_ext._slots.annotations import factor
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import read_embedding, write_embedding
from scpca_ext._util import log
from scpca_ext._util.arguments import require_choice
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array, Seed


@shared_parameters
def lda_scores(
    adata: AnnData,
    groupby: str,
    *,
    use_rep: str = "X_pca",
    n_pcs: int | None = None,
    shrinkage: float | Literal["auto"] | None = "auto",
    priors: Literal["equal", "proportional"] = "equal",
    sample_key: str | None = None,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the axes that best separate labelled groups, and how well they do on held-out samples.

    The picture is fitted to the labels and always flatters them. Trust `cv_accuracy` against `chance`,
    which every plot of the result shows.

    Parameters
    ----------
    {adata}
    groupby
        The `obs` column of classes. Unlabelled samples are left out of the fit, and get scores and predictions.
    use_rep
        The embedding to work on.
    n_pcs
        How many of its components to use. By default all, but no more than one for every five samples.
    shrinkage
        How far, from 0 to 1, to shrink the covariance within classes towards its diagonal. `'auto'`
        estimates that; `None` gives the scores of R's `MASS::lda`.
    priors
        How likely each class is taken to be in predictions. The axes do not depend on it.
    sample_key
        The `obs` column of independent units, such as donors, which are then held out whole. Without it,
        differences between donors pass for accuracy.
    {key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obsm['X_lda']`
        Scores on one axis fewer than there are classes, with variance 1 within classes.
    `varm['LDs']`
        The axes as weights of the features, if the embedding is a PCA.
    `obs['lda_predicted']`
        Held-out predictions for labelled samples, and the full model's for the others.
    `uns['lda']`
        `variance_ratio`, balanced `cv_accuracy`, `chance`, `classes`, `class_accuracy`, `confusion` (true
        classes in rows) and `scaling`. A class from one sample or donor cannot be held out: it has no
        accuracy or predictions, and does not count towards `cv_accuracy` or `chance`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 1000, n_types=3)
    >>> sx.tl.pca_svd(adata, 10, scale=True, max_value=10)
    >>> sx.tl.lda_scores(adata, "cell_type", sample_key="donor")
    >>> adata.uns["lda"]["cv_accuracy"] > 2 * adata.uns["lda"]["chance"]
    True
    """
    with computing("lda_scores", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        _check_options(use_rep, shrinkage, priors)
        classes = require_classes(factor(adata, groupby))
        samples = None if sample_key is None else factor(adata, sample_key)
        embedding = read_embedding(adata, use_rep)
        varying = int(np.flatnonzero(embedding.score_variance).max(initial=0)) + 1
        values = embedding.leading(n_pcs, min(varying, safe_component_count(classes)))
        basis = embedding.loadings if embedding.method == "pca" else None

        random = np.random.default_rng(rng)
        lda = fit_lda(values, classes, samples, basis, shrinkage or 0.0, priors == "equal", random)
        names = np.array(classes.levels, dtype=object)
        _report(lda, names, sample_key)

        info = {
            "params": {
                "groupby": groupby,
                "use_rep": embedding.keys.obsm,
                "n_pcs": values.shape[1],
                "priors": priors,
                "shrinkage": lda.shrinkage,
                "sample_key": sample_key,
            },
            "variance": lda.variance,
            "variance_ratio": lda.variance / (lda.variance.sum() or 1),
            "cv_accuracy": lda.accuracy,
            "chance": lda.chance,
            "classes": names,
            "class_accuracy": lda.class_accuracy,
            "confusion": lda.confusion,
            "scaling": lda.scaling,
            "fingerprint": embedding.fingerprint,
            "origin": embedding.as_origin(),
        }
        write_embedding(call, lda.scores, lda.weights, info)
        call.write("obs", f"{key_added or 'lda'}_predicted", pd.Categorical.from_codes(lda.predicted, names))
    return call.result


def _check_options(use_rep: str, shrinkage: float | str | None, priors: str) -> None:
    require_choice("priors", priors, ["equal", "proportional"])
    if shrinkage not in ("auto", None) and (isinstance(shrinkage, str) or not 0 <= (shrinkage or 0) <= 1):
        raise ValueError(f"shrinkage={shrinkage!r} must be 'auto', None, or a number from 0 to 1.")
    if use_rep == "X":
        raise ValueError("LDA on raw features separates any labels. Run `tl.pca_svd`, and use its scores.")


def _report(lda: Lda, names: Array, sample_key: str | None) -> None:
    if len(untested := names[np.isnan(lda.class_accuracy)]):
        log.warn(
            f"There is no accuracy for {log.listing(untested)}: holding out needs two "
            f"classes that each have more than a single {sample_key or 'sample'}."
        )
    log.info(f"    with n_pcs={len(lda.scaling)}")
    log.info(f"    held-out accuracy {lda.accuracy:.1%}, chance {lda.chance:.1%}")
