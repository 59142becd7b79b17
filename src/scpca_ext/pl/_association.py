from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util.arguments import require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.diagnostics import association

from ._figure import Drawn, finish, label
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
    batch_key: str | None = None,
    sample_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the adjusted R² of `obs` columns on components as a heat map, strongest column first.

    The numbers are computed afresh, with the arguments of any stored :func:`~scpca_ext.tl.pc_association`
    for those left out here.

    Parameters
    ----------
    {adata}
    keys
        The `obs` columns. By default, all usable ones.
    n_pcs, n_covariates
        The most to show.
    {key, batch_key, sample_key, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> ax = sx.pl.pc_association(adata, show=False)
    """
    result = association(adata, keys, key, batch_key=batch_key, sample_key=sample_key)
    ranking = result["ranking"].head(require_count("n_covariates", n_covariates))
    shown = np.s_[: len(ranking), : require_count("n_pcs", n_pcs)]
    shape = len(result["ranking"]), -1
    r2, padj = (result["table"][name].to_numpy().reshape(shape)[shown] for name in ("adj_r2", "padj"))
    numbers = np.char.mod("%.2f", np.maximum(r2, 0)) if r2.shape[1] <= MOST_ANNOTATED else ""
    texts = np.char.add(numbers, np.where(padj <= _SIGNIFICANT, "*", ""))
    panel = draw_shares(
        ax, r2, texts, ranking["covariate"], result["names"][: r2.shape[1]], ranking["weighted_r2"], 1
    )
    sample = result["params"]["sample_key"]
    unit = f"permuting {label(sample)}" if sample else "rows taken as independent"
    panel.set_title("Adjusted R²", fontsize="medium", loc="left")
    panel.set_xlabel(
        f"* adjusted p ≤ {_SIGNIFICANT}, {unit}\nRight: share of the {label(result['denominator'], 80)}",
        fontsize="small",
    )
    return finish([panel], given=ax, show=show, return_fig=return_fig)
