from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util import parallel
from scpca_ext._util.arguments import require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey
from scpca_ext.get._association import current_association

from ._figure import Drawn, finish, label, labels
from ._heat import MOST_ANNOTATED, draw_shares

_SIGNIFICANT = 0.05


@shared_parameters
def pc_association(
    adata: AnnData,
    keys: str | Sequence[str] | None = None,
    *,
    n_pcs: int = 10,
    n_covariates: int = 20,
    key: str | None = None,
    batch_key: str | Sequence[str] | None = None,
    sample_key: SampleKey = DEFAULT,
    n_jobs: int | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the adjusted R² of `obs` columns on components as a heat map, strongest column first.

    The numbers are those of :func:`~scpca_ext.get.pc_association`. A column that can be read as labels or as
    numbers has a row for each.

    Parameters
    ----------
    {adata}
    keys
        The `obs` columns. By default, all usable ones.
    n_pcs, n_covariates
        The most to show.
    {key, batch_key, found_sample_key, n_jobs, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> ax = sx.pl.pc_association(adata, show=False)
    """
    with parallel.threads(n_jobs):
        result = current_association(adata, keys, key, batch_key, sample_key)
    ranking = result["ranking"].head(require_count("n_covariates", n_covariates))
    shown = np.s_[: len(ranking), : require_count("n_pcs", n_pcs)]
    shape = len(result["ranking"]), -1
    r2, padj = (result["table"][name].to_numpy().reshape(shape)[shown] for name in ("adj_r2", "padj"))
    numbers = np.char.mod("%.2f", np.maximum(r2, 0)) if r2.shape[1] <= MOST_ANNOTATED else ""
    texts = np.char.add(numbers, np.where(padj <= _SIGNIFICANT, "*", ""))
    kinds = ranking["kind"].map({"categorical": " (groups)", "numeric": " (trend)"})
    rows = ranking["covariate"].astype(str) + kinds.where(
        result["ranking"]["covariate"].duplicated(keep=False), ""
    )
    panel = draw_shares(ax, r2, texts, rows, result["names"][: r2.shape[1]], ranking["weighted_r2"], 1)
    panel.set_title("Adjusted R²", fontsize="medium", loc="left")
    panel.set_xlabel(
        f"{_describe_tests(result['table'])}\nRight: share of the {label(result['denominator'], 80)}",
        fontsize="small",
    )
    return finish([panel], given=ax, show=show, return_fig=return_fig)


def _describe_tests(table: pd.DataFrame) -> str:
    units = [name for name in table["sample_key"].unique() if name]
    if not units:
        how = "rows taken as independent"
    else:
        how = f"permuting {' or '.join(labels(units))}" + " for what is fixed in each" * bool(
            (table["sample_key"] == "").any()
        )
    untested = labels(table.loc[table["pvalue"].isna(), "covariate"].unique())
    return (
        f"* adjusted p ≤ {_SIGNIFICANT}, {how}"
        + f"\nNot tested, as the correction used them: {', '.join(untested)}" * bool(untested)
    )
