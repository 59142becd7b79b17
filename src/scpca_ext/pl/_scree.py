from collections.abc import Sequence
from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._n_pcs import scree_marks
from scpca_ext.get._stability import stored_stability
from scpca_ext.get._variance import plotted_variance

from ._figure import BLUE, GREY, INK, RED, Drawn, finish, panels
from ._legend import Legend, add_legend, blank
from ._look import swatch
from ._panel import Panel, panel_of, set_title

CURVE_SIZE = 5.4, 3.4  # Inches.
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")
_STABILITY_COLORS = {
    "stable": BLUE,
    "rotates": "#8fc1e3",
    "weak": "#e6c27a",
    "noise": GREY,
    "not tested": "#e8e8e8",
}
_RULE_STYLES = {
    "parallel": ("parallel analysis", RED, "-"),
    "elbow": ("elbow", "#2e7d4f", "--"),
    "cumulative": ("80% of variance", "#b87400", "-."),
    "gavish_donoho": ("Gavish–Donoho", "#7b2d8b", ":"),
    "purpose": ("for neighbours", INK, ":"),
}


@shared_parameters
def scree(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    key: str = "pca",
    log: bool = False,
    cumulative: bool = True,
    rules: bool | Sequence[str] = False,
    n_jobs: int | None = None,
    width: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw each component's share of variance as a bar, and the cumulative share as a line.

    After :func:`~scpca_ext.tl.pc_stability`, the colour of a bar says whether its component would come out again.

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
    rules
        Also mark these methods of :func:`~scpca_ext.tl.choose_n_pcs`, or all if true. A stored parallel
        analysis of this fit is always marked.
    {n_jobs, width, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 20)
    >>> ax = sx.pl.scree(adata, log=True, show=False)
    """
    table = plotted_variance(adata, n_pcs, key)
    with parallel.threads(n_jobs):
        marks = scree_marks(adata, key, rules)
    verdicts = pd.Series(dtype=object)
    if (stability := stored_stability(adata, key)) is not None:
        verdicts = stability.set_index("pc")["verdict"].reindex(table.index, fill_value="not tested")
    height = CURVE_SIZE[1] + 0.08 * (len(marks) + verdicts.nunique())  # The legend is above.
    [panel] = panels(ax, [CURVE_SIZE[0]], height, width=width)
    component_axes(panel, len(table))
    colors = verdicts.map(_STABILITY_COLORS).tolist() or BLUE
    panel.bar(table.index, table["variance_ratio"], color=colors, width=0.8, linewidth=0, log=log)
    panel.set_ylabel(f"Share of {table.attrs['denominator']}", color=BLUE)
    panel.yaxis.set_major_formatter(_PERCENT)
    if log:
        log_ticks(panel, _PERCENT)
    if cumulative:
        _draw_cumulative(panel, table)
    _draw_marks(panel, marks, set(verdicts))
    if not table["current"].all():
        set_title(panel, "Shares of the original fit: the data have changed since")
    return finish([panel], "scree", given=ax, show=show, return_fig=return_fig)


def component_axes(ax: Axes, count: int) -> None:
    """Put the components on the horizontal axis."""
    ax.set(xlabel="Component", xlim=(0.3, count + 0.7))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def log_ticks(ax: Axes, formatter: Formatter | str) -> None:
    """Make the vertical axis logarithmic, with plain labels however short its range."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high < 100 * low:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5))
    ax.yaxis.set_major_formatter(formatter)
    ax.yaxis.set_minor_formatter(NullFormatter())


def _draw_marks(ax: Axes, marks: dict[str, int | None], verdicts: set[str]) -> None:
    """Mark each choice after its last component. Positions have no units, unlike thresholds."""
    names = [name for name in _STABILITY_COLORS if name in verdicts]
    handles: list[Any] = [swatch(_STABILITY_COLORS[name]) for name in names]
    for rule, count in marks.items():
        name, color, dashes = _RULE_STYLES[rule]
        names.append(f"{name}: {'none' if count is None else count}")
        style: dict[str, Any] = {"color": color, "linestyle": dashes, "linewidth": 1.2}
        handles.append(blank() if count is None else ax.axvline(count + 0.5, **style))
    if names:
        add_legend(ax, Legend(handles, names, handle_ems=2), "above")


def _draw_cumulative(bars: Axes, table: pd.DataFrame) -> None:
    ax, room = bars.twinx(), panel_of(bars)
    Panel(ax, room.width, room.height, room.size, is_ours=room.is_ours)
    ax.spines["right"].set_visible(True)
    ax.plot(table.index, table["cumulative_ratio"], color=INK, linewidth=1, marker="o", markersize=2)
    ax.set_ylabel("Cumulative share")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(_PERCENT)
