from dataclasses import asdict
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._methods.distances import permanova as method
from scpca_ext._methods.distances.metrics import Metric
from scpca_ext._methods.distances.plan import plan_test
from scpca_ext._methods.stats.association import require_usable
from scpca_ext._slots import origin
from scpca_ext._slots.annotations import covariate, factor
from scpca_ext._slots.call import computing
from scpca_ext._slots.matrix import Mask
from scpca_ext._util import log
from scpca_ext._util.arguments import require_count, require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Seed
from scpca_ext._workflows.geometry import DistanceInput


@shared_parameters
def permanova(
    adata: AnnData,
    groupby: str,
    *,
    metric: Metric = "braycurtis",
    obsp_key: str | None = None,
    n_permutations: int = 999,
    strata: str | None = None,
    sample_key: str | None = None,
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
    """Test whether distances depend on a variable, as vegan's `adonis2` with one term.

    Unequal spread alone can make the test significant, so that is tested too.

    Parameters
    ----------
    {adata}
    groupby
        An `obs` column of labels or numbers. Samples without a value are left out. Integers that could be
        either are refused: cast them to `category` or `float`.
    {metric, obsp_key, n_permutations}
    strata
        Permute only within the groups of this `obs` column, such as subjects measured at several sites.
    sample_key
        Permute whole groups of this `obs` column, for a variable that is fixed per subject.
    {use_rep, n_pcs, layer, mask_var, proportions, pseudocount, key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `uns['permanova']`:

    `statistic`, `r2`, `pvalue`
        The pseudo-F, the share of the sum of squares explained, and the permutation p-value.
    `min_pvalue`, `n_permutations`, `n_samples`, `message`
        The smallest p that could have been reached, what was used, and the result in words.
    `dispersion`
        For labels: `statistic`, `r2` and `pvalue` of the distances to the group centroids, and the
        `mean_distance` of each of the `groups`.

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
        variable = require_usable(covariate(adata, groupby))
        known = variable.known
        blocks = None if strata is None else factor(adata, strata).take(known)
        samples = None if sample_key is None else factor(adata, sample_key).take(known)
        proportions = require_flag("proportions", proportions)
        given = DistanceInput(metric, obsp_key, use_rep, n_pcs, layer, mask_var, proportions, pseudocount)
        plan = plan_test(
            variable.take(known), [], blocks, samples, n_permutations, np.random.default_rng(rng)
        )
        geometry, _ = given.read(adata, known)

        result = method.permanova(geometry, plan)

        entry: dict[str, Any] = {
            "params": given.params(geometry)
            | {"groupby": groupby, "strata": strata, "sample_key": sample_key},
            **asdict(result.location),
            "classical_pvalue": result.classical_pvalue,
            "min_pvalue": plan.arrangements.min_pvalue,
            "n_permutations": plan.arrangements.count,
            "n_samples": int(known.sum()),
            "origin": origin.of_distances(adata, given.params(geometry), mask_var),
            "message": _message(groupby, result, plan.arrangements.min_pvalue),
        }
        if result.dispersion:
            groups = {"groups": list(variable.levels or ()), "mean_distance": result.spreads}
            entry["dispersion"] = asdict(result.dispersion) | groups
        log.info(f"    {entry['message']}")
        call.write_entry(entry)
    return call.result


def _message(groupby: str, result: method.Permanova, least: float) -> str:
    test = result.location
    message = f"{groupby!r} explains {test.r2:.1%} (pseudo-F {test.statistic:.3g}, p = {test.pvalue:.3g})."
    if least > 0.05:
        message += f" This design cannot reach a p below {least:.2g}."
    if result.dispersion and result.dispersion.pvalue <= 0.05:
        message += (
            f" The groups differ in spread (p = {result.dispersion.pvalue:.3g}), which the test allows for."
        )
    return message
