from typing import Any, Literal

import numpy as np
from anndata import AnnData

from scpca_ext._methods.distances.metrics import Metric
from scpca_ext._methods.distances.ordination import feature_correlations, ordinate
from scpca_ext._methods.distances.pcoa import CORRECTIONS, Pcoa
from scpca_ext._slots import origin
from scpca_ext._slots.call import computing
from scpca_ext._slots.embedding import write_embedding
from scpca_ext._slots.matrix import Mask, has_matrix, read_matrix, select_features
from scpca_ext._util import log
from scpca_ext._util.arguments import require_choice, require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Seed
from scpca_ext._workflows.geometry import DistanceInput

_NEGATIVE_MATTERS = 0.1  # Of the largest eigenvalue.


@shared_parameters
def pcoa(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    metric: Metric = "braycurtis",
    obsp_key: str | None = None,
    correction: Literal["lingoes", "cailliez", "sqrt"] | None = None,
    n_landmarks: int | None = None,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    layer: str | None = None,
    mask_var: Mask = DEFAULT,
    proportions: bool = False,
    pseudocount: float | None = None,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Place samples so that their distances are kept as well as possible (classical scaling).

    Parameters
    ----------
    {adata}
    n_comps
        Number of axes. By default 10, or as many as the data allow.
    {metric, obsp_key}
    correction
        Remove negative eigenvalues by adding a constant to the squared distances (`'lingoes'`) or to the
        distances (`'cailliez'`), or reduce them by taking square roots.
    n_landmarks
        Approximate, from the distances to this many samples. By default the result is exact up to 20,000
        samples. Beyond, it uses 1,024 landmarks, or more for over 21 axes, which gives eigenvalues to
        about 2%. Euclidean, Hellinger and Aitchison are exact at any size.
    {use_rep, n_pcs, layer, mask_var, proportions, pseudocount, key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes:

    `obsm['X_pcoa']`
        Coordinates. An axis whose eigenvalue is not positive is all zeros.
    `varm['pcoa_correlations']`
        Each feature's correlation with each axis, which stands in for loadings.
    `uns['pcoa']`
        `eigenvalues`, `variance_ratio` (over the `trace`) and `min_eigenvalue`, all after any correction;
        then also `correction_constant` and `uncorrected_min_eigenvalue`. With landmarks these are
        estimates, and two errors are measured on a sample of exact distances: `landmark_error` of the
        distances shown, and `landmark_axis_error` of each axis against the exact one's equation.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(300, 500)
    >>> sx.tl.pcoa(adata, proportions=True)
    >>> adata.obsm["X_pcoa"].shape
    (300, 10)
    """
    with computing("pcoa", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        require_choice("correction", correction, CORRECTIONS)
        proportions = require_flag("proportions", proportions)
        given = DistanceInput(metric, obsp_key, use_rep, n_pcs, layer, mask_var, proportions, pseudocount)
        geometry, source = given.read(adata)

        result, points = ordinate(geometry, n_comps, correction, n_landmarks, np.random.default_rng(rng))

        loadings = None
        if has_matrix(adata, layer):
            features = select_features(adata, mask_var)
            if source is None:
                described: Any = read_matrix(adata, layer, features.positions)
            else:  # The points are the features as the metric has transformed them.
                described = points or source
            loadings = features.expand(feature_correlations(described, result.scores))
        _report(result)
        info = {
            "params": given.params(geometry) | {"correction": correction},
            "eigenvalues": result.eigenvalues,
            "variance": result.eigenvalues / (adata.n_obs - 1),
            "variance_ratio": result.eigenvalues / result.trace,
            "trace": result.trace,
            "min_eigenvalue": result.min_eigenvalue,
            **result.details,
        }
        info["origin"] = origin.of_distances(adata, given.params(geometry), mask_var)
        write_embedding(call, result.scores, loadings, info, given.correction(adata))
    return call.result


def _report(result: Pcoa) -> None:
    if "n_landmarks" in result.details:
        errors = np.asarray(result.details["landmark_axis_error"])[:2]
        log.info(
            f"    with {result.details['n_landmarks']} landmarks; on sampled pairs, the leading axes are off by "
            f"{errors.max():.1%} and the distances shown by {result.details['landmark_error']:.1%}"
        )
    if (share := -result.min_eigenvalue / result.eigenvalues[0]) >= _NEGATIVE_MATTERS:
        log.warn(
            "These distances are far from Euclidean, so the plot distorts them: the most negative eigenvalue is "
            f"{share:.0%} of the largest. To mend that, pass correction='sqrt', 'lingoes' or 'cailliez'."
        )
