from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from scpca_ext._methods.distances.metrics import Metric
from scpca_ext._slots.call import computing
from scpca_ext._slots.matrix import Mask
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list, require_count, require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey, Seed
from scpca_ext._workflows.geometry import DistanceInput
from scpca_ext._workflows.permanova import permanova_entry


@shared_parameters
def permanova(
    adata: AnnData,
    groupby: str,
    *,
    metric: Metric = "braycurtis",
    obsp_key: str | None = None,
    n_permutations: int = 999,
    covariates: str | Sequence[str] | None = None,
    strata: str | None = None,
    sample_key: SampleKey = DEFAULT,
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
    """Test whether distances depend on a variable, as vegan's `adonis2` tests its last term.

    The p-value allows for groups that differ in spread. Values from `pp.correct_batch`, or a PCA of them, would
    show groups that are not there, so the uncorrected values are tested, with batch as a covariate.

    Parameters
    ----------
    {adata}
    groupby
        An `obs` column of labels or numbers. Samples without a value are left out.
    {metric, obsp_key, n_permutations}
    covariates
        `obs` columns, such as batch or age, whose effects are taken out first.
    strata
        Permute only within the groups of this `obs` column, such as subjects measured at several sites.
    {found_sample_key}
    {use_rep, n_pcs, layer, mask_var, proportions, pseudocount, key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `uns['permanova']`:

    `statistic`, `r2`
        The pseudo-F, and the share of the total sum of squares explained beyond the covariates, as in `adonis2`.
    `pvalue`, `classical_pvalue`
        From permutations. The second takes the spread to be equal, as `adonis2` does. Both are NaN where no
        test would be valid, and `message` says why.
    `min_pvalue`, `n_permutations`, `n_samples`, `message`
        The smallest p that could have been reached, what was used, and the result in words.
    `dispersion`
        For labels: `statistic`, `r2` and `pvalue` of the distances to the group centroids, and the
        `mean_distance` of each of the `groups`.
    `proportions`
        If the samples' totals differ with the variable: `statistic`, `r2` and `pvalue` on proportions.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(300, 500)
    >>> sx.tl.permanova(adata, "cell_type", proportions=True)
    >>> adata.uns["permanova"]["pvalue"]
    0.001
    """
    with computing("permanova", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        require_count("n_permutations", n_permutations)
        proportions = require_flag("proportions", proportions)
        given = DistanceInput(metric, obsp_key, use_rep, n_pcs, layer, mask_var, proportions, pseudocount)
        random = np.random.default_rng(rng)
        entry = permanova_entry(
            adata, groupby, given, as_list(covariates), strata, sample_key, n_permutations, random
        )
        log.info(f"    {entry['message']}")
        call.write_entry(entry)
    return call.result
