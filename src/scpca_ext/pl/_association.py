from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._docs import shared_parameters
from scpca_ext._limits import require_count
from scpca_ext.get._diagnostics import association

from ._figure import Drawn, finish, labels, panels, text_width

_SIGNIFICANT = 0.05
_MOST_ANNOTATED = 15  # Components; with more, the numbers no longer fit their cells.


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
    r2, padj = (
        result["table"][name]
        .to_numpy()
        .reshape(len(result["ranking"]), -1)[: len(ranking), : require_count("n_pcs", n_pcs)]
        for name in ("adj_r2", "padj")
    )
    names, (n_rows, n_columns) = labels(ranking["covariate"]), r2.shape
    is_annotated = n_columns <= _MOST_ANNOTATED
    width = max(3.6, n_columns * (0.48 if is_annotated else 0.2)) + text_width(names) + 1.1
    [panel] = panels(ax, [width], 1.1 + 0.3 * max(n_rows, 3))
    panel.imshow(r2, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for (row, column), value in np.ndenumerate(r2):
        text = f"{max(value, 0):.2f}" * is_annotated + "*" * bool(padj[row, column] <= _SIGNIFICANT)
        panel.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            size="x-small",
            color="white" if value > 0.55 else "#222222",
        )
    axis_names = labels(result["names"][:n_columns])
    panel.set_xticks(
        range(n_columns), axis_names, rotation=0 if is_annotated and len(axis_names[-1]) <= 5 else 90
    )
    panel.set_yticks(range(n_rows), names)
    right = panel.secondary_yaxis("right")
    right.set_yticks(range(n_rows), [f"{share:.1%}" for share in ranking["weighted_r2"]])
    unit = (
        f"permuting {labels([unit])[0]}"
        if (unit := result["params"]["sample_key"])
        else "rows taken as independent"
    )
    panel.set_title("Adjusted R²", fontsize="medium", loc="left")
    panel.set_xlabel(
        f"* adjusted p ≤ {_SIGNIFICANT}, {unit}\nRight: share of the {labels([result['denominator']], 80)[0]}",
        fontsize="small",
    )
    for side in (panel, right):
        side.tick_params(length=0, labelsize="small")
        side.spines[:].set_visible(False)
    panel.grid(visible=False)
    return finish([panel], given=ax, show=show, return_fig=return_fig)
