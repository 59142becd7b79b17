from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.stats.association import associate
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots.embedding import Key, described
from scpca_ext._slots.entries import plain_params, read_entry
from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey
from scpca_ext._workflows.association import association_result


@shared_parameters
def pc_association(
    adata: AnnData,
    keys: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    batch_key: str | Sequence[str] | None = None,
    sample_key: SampleKey = DEFAULT,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Tabulate how much of each component each `obs` column explains, for the data as they are now.

    Arguments that are left out are those of any stored :func:`~scpca_ext.tl.pc_association`. A stored result
    is used if the scores and the columns are unchanged; otherwise it is computed, and not stored.

    Parameters
    ----------
    {adata}
    keys
        The `obs` columns. By default, all usable ones.
    {key, batch_key, found_sample_key, n_jobs}

    Returns
    -------
    The `table` of :func:`~scpca_ext.tl.pc_association`. `attrs['withheld']` says why any p-value is missing.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.bladder()
    >>> sx.tl.pca_svd(adata, 3)
    >>> sx.get.pc_association(adata, "cancer")["pc"].tolist()
    [1, 2, 3]
    """
    with parallel.threads(n_jobs):
        result = current_association(adata, keys, key, batch_key, sample_key)
    table = result["table"].copy()
    table.attrs = {"withheld": result["withheld"]}
    return table


def current_association(
    adata: AnnData,
    keys: str | Sequence[str] | None,
    key: "Key | None",
    batch_key: str | Sequence[str] | None,
    sample_key: SampleKey,
) -> Mapping[str, Any]:
    """Return the whole entry behind :func:`pc_association`, with the components' `names`."""
    settings = {"key": "pca", **plain_params(read_entry(adata, "pc_association"))}
    had_found_units = settings.pop("finds_units", settings.get("sample_key") is None)
    if had_found_units or sample_key is not DEFAULT:
        settings["sample_key"] = sample_key
    given = {"keys": keys, "key": key, "batch_key": batch_key}
    settings |= {name: value for name, value in given.items() if value is not None}
    embedding = settings["key"] = described(adata, settings["key"])
    settings["n_pcs"] = min(settings.get("n_pcs") or embedding.n_comps, embedding.n_comps)
    names = [embedding.axis_name(i + 1) for i in range(settings["n_pcs"])]
    return {**association_result(adata, **settings, reuse=True), "names": names}


def explained_shares(scores: pd.DataFrame, colors: Sequence[pd.Series]) -> list[np.ndarray]:
    """Return the R² of each colour, as `sample_values` gives it, on each column of scores."""

    def as_covariate(values: pd.Series) -> Covariate:
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return Covariate(values.name, values.to_numpy())
        codes = values.cat.codes.to_numpy(np.intp)
        return Covariate(values.name, codes, tuple(values.cat.categories)).without_unused_levels()

    return [effect.r2 for effect in associate(scores.to_numpy(), [as_covariate(values) for values in colors])]
