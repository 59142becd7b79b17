from collections.abc import Sequence
from itertools import combinations

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._colors import sample_values
from scpca_ext.get._scores import plotted_scores

from ._colors import panel_width
from ._figure import PANEL, Drawn, finish, label, new_figure, panels
from ._points import draw_scores

_PAIRS_PANEL = 2.1


@shared_parameters
def scores(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    components: int | Sequence[int] | None = None,
    key: str = "pca",
    layer: str | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Scatter the samples on the components of any embedding.

    Parameters
    ----------
    {adata}
    color
        `obs` columns or features, one panel each.
    components
        Numbered from 1; by default the first two. One gives a strip plot. Three or more give every pair,
        for a single `color`.
    {key, layer, gene_symbols, size}
    ax
        Draw here, in place of a new figure: one axes for each panel.
    {show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 5)
    >>> axes = sx.pl.scores(adata, ["batch", "cell_type"], show=False)
    >>> pairs = sx.pl.scores(adata, "cell_type", components=[1, 2, 3], show=False)
    """
    table = plotted_scores(adata, components, key)
    names = as_list(color)
    colors = [
        sample_values(adata, name, fit_key=key, layer=layer, gene_symbols=gene_symbols) for name in names
    ] or [None]
    if table.shape[1] > 2:
        if len(colors) > 1:
            raise ValueError("A view of all pairs takes one `color`. Pass one, or only two `components`.")
        axes = _draw_pairs(ax, table, colors[0], size)
    else:
        axes = panels(ax, [panel_width(values) for values in colors], PANEL + 0.2)
        for panel, values in zip(axes, colors, strict=True):
            draw_scores(panel, table, values, size=size)
            panel.set_title(_title(table, values), fontsize="medium")
    return finish(axes, given=ax, show=show, return_fig=return_fig)


def _draw_pairs(
    given: Axes | Sequence[Axes] | None, table: pd.DataFrame, values: pd.Series | None, size: float | None
) -> list[Axes]:
    side = table.shape[1] - 1
    pairs = list(combinations(range(table.shape[1]), 2))
    if given is None:
        figure = new_figure(
            side * _PAIRS_PANEL + panel_width(values) - PANEL + 0.3, side * _PAIRS_PANEL + 0.6
        )
        axes = [figure.add_subplot(side, side, (y - 1) * side + x + 1) for x, y in pairs]
        figure.suptitle(_title(table, values))
    else:
        axes = panels(given, [PANEL] * len(pairs), PANEL)
    for panel, (x, y) in zip(axes, pairs, strict=True):
        draw_scores(panel, table, values, (x, y), size=size, with_key=panel is axes[-1])
        if given is None:
            panel.label_outer()
    return axes


def _title(table: pd.DataFrame, values: pd.Series | None) -> str:
    return f"{'' if values is None else label(values.name, 40)}\n{table.attrs['note']}".strip()
