from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.lda import require_classes
from scpca_ext._slots.annotations import factor, only_among
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import described, inherit, read_embedding, write_embedding
from scpca_ext._slots.units import independent_units
from scpca_ext._util.arguments import require_choice
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey, Seed
from scpca_ext._workflows.fitted import correction_behind
from scpca_ext._workflows.lda import validated_lda


@shared_parameters
def lda_scores(
    adata: AnnData,
    groupby: str,
    *,
    use_rep: str = "X_pca",
    n_pcs: int | None = None,
    shrinkage: float | Literal["auto"] | None = "auto",
    priors: Literal["equal", "proportional"] = "equal",
    batch_key: str | None = None,
    sample_key: SampleKey = DEFAULT,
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
    batch_key
        The `obs` column of batches or studies. Classes are then fitted, and their accuracy is measured, only
        within batches, so that a batch effect cannot pass for either. After `pp.correct_batch` this is done by
        itself, on a PCA of the uncorrected values.
    {found_sample_key}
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
        classes in rows) and `scaling`. Units are held out whole. A class from one unit cannot be, and a class
        that shares no batch with another cannot be told from batch: it has no accuracy, and does not count
        towards `cv_accuracy` or `chance`.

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
        embedding = read_embedding(adata, use_rep)
        classes = require_classes(only_among(factor(adata, groupby), described(adata, embedding).rows))
        batches = None if batch_key is None else factor(adata, batch_key).complete()
        samples = independent_units(adata, sample_key, classes)

        random = np.random.default_rng(rng)
        lda, batch_keys = validated_lda(
            adata, embedding, n_pcs, classes, batches, samples, shrinkage or 0.0, priors == "equal", random
        )

        names = np.array(classes.levels, dtype=object)
        params = {
            "groupby": groupby,
            "use_rep": embedding.keys.obsm,
            "n_pcs": len(lda.scaling),
            "priors": priors,
            "shrinkage": lda.shrinkage,
            "batch_key": batch_key,
            "batches_in_model": batch_keys,
            "sample_key": samples and samples.name,
        }
        info = inherit(call, adata, embedding, params) | {
            "variance": lda.variance,
            "variance_ratio": lda.variance / (lda.variance.sum() or 1),
            "cv_accuracy": lda.accuracy.mean,
            "chance": lda.accuracy.chance,
            "classes": names,
            "class_accuracy": lda.accuracy.by_class,
            "confusion": lda.accuracy.confusion,
            "scaling": lda.scaling,
        }
        write_embedding(call, lda.scores, lda.weights, info, correction_behind(adata, embedding))
        call.write("obs", f"{key_added or 'lda'}_predicted", pd.Categorical.from_codes(lda.predicted, names))
    return call.result


def _check_options(use_rep: str, shrinkage: float | str | None, priors: str) -> None:
    require_choice("priors", priors, ["equal", "proportional"])
    if shrinkage not in ("auto", None) and (isinstance(shrinkage, str) or not 0 <= (shrinkage or 0) <= 1):
        raise ValueError(f"shrinkage={shrinkage!r} must be 'auto', None, or a number from 0 to 1.")
    if use_rep == "X":
        raise ValueError("LDA on raw features separates any labels. Run `tl.pca_svd`, and use its scores.")
