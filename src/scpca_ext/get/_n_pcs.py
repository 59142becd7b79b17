from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.n_pcs.scree_rules import NoChoiceError
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._slots.entries import plain_params
from scpca_ext._util import parallel
from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.fitted import StaleFitError
from scpca_ext._workflows.n_pcs import RULES, choose
from scpca_ext._workflows.parallel_analysis import current_parallel, describe, stored_parallel


@shared_parameters
def parallel_analysis(adata: AnnData, *, key: str = "pca", n_jobs: int | None = None) -> pd.DataFrame:
    """Tabulate each standardised component's variance beside what noise reaches.

    A stored :func:`~scpca_ext.tl.parallel_analysis` of the PCA is used; otherwise it is run, and not stored.

    Parameters
    ----------
    {adata}
    key
        The PCA, or the `key_added` of a parallel analysis.
    {n_jobs}

    Returns
    -------
    `observed` and `threshold` for each component. `attrs` has `rank`, `n_pcs`, a `summary` and the settings.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.bladder()
    >>> sx.tl.pca_svd(adata, 5, scale=True)
    >>> sx.get.parallel_analysis(adata).attrs["rank"]
    5
    """
    with parallel.threads(n_jobs):
        result = current_parallel(adata, key)
    table = pd.DataFrame({name: result[name] for name in ("observed", "threshold")})
    table.index = pd.Index(np.arange(1, len(table) + 1))
    table.attrs = {
        "rank": int(result["rank"]),
        "n_pcs": int(result["n_pcs"]),
        "summary": describe(result),
        **plain_params(result),
    }
    return table


def scree_marks(adata: AnnData, key: str, rules: bool | Sequence[str]) -> dict[str, int | None]:
    """Give the stored choice and each requested rule's number, or `None` where a rule has none."""
    is_pca = read_embedding(adata, key).method == "pca"
    stored = stored_parallel(adata, key) if is_pca else None
    marks: dict[str, int | None] = {"parallel": int(stored["n_pcs"]) or None} if stored else {}
    if isinstance(rules, bool):
        usable = [rule for rule in RULES if rule != "purpose"] if is_pca else ["elbow", "cumulative"]
        rules = usable if rules else ()
    for rule in [rule for rule in as_list(rules) if rule not in marks]:
        try:
            marks[rule] = choose(adata, rule, key)
        except (NoChoiceError, StaleFitError):
            marks[rule] = None
    return marks
