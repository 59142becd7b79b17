import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from scpca_ext._docs import shared_parameters
from scpca_ext.get._variance import plotted_variance

from ._figure import BLUE, INK, PANEL, Drawn, finish, panels, tidy

_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")


@shared_parameters
def scree(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    key: str = "pca",
    log: bool = False,
    cumulative: bool = True,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw each component's share of variance as a bar, and the cumulative share as a line.

    Parameters
    ----------
    {adata}
    n_pcs
        How many components to draw. By default, all.
    {key}
    log
        Put the bars on a logarithmic scale, which shows the weak components.
    cumulative
        Draw the cumulative share, on its own axis at the right.
    {ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 20)
    >>> ax = sx.pl.scree(adata, log=True, show=False)
    """
    table = plotted_variance(adata, n_pcs, key)
    [panel] = panels(ax, [1.6 * PANEL], PANEL)
    tidy(panel)
    panel.bar(table.index, table["variance_ratio"], color=BLUE, width=0.8, linewidth=0, log=log)
    panel.set_xlabel("Component")
    panel.set_ylabel(f"Share of {table.attrs['denominator']}", color=BLUE)
    panel.set_xlim(0.3, len(table) + 0.7)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(_PERCENT)
    if log:
        panel.yaxis.set_minor_formatter(NullFormatter())
        low, high = panel.get_ylim()
        if high < 100 * low:
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if not table["current"].all():
        panel.set_title("Shares of the original fit: the data have changed since", fontsize="medium")
    if cumulative:
        _draw_cumulative(panel.twinx(), table)
    return finish([panel], given=ax, show=show, return_fig=return_fig)


def _draw_cumulative(ax: Axes, table: pd.DataFrame) -> None:
    tidy(ax)
    ax.spines["right"].set_visible(True)
    ax.plot(table.index, table["cumulative_ratio"], color=INK, linewidth=1, marker="o", markersize=2.5)
    ax.set_ylabel("Cumulative share")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(_PERCENT)
