from collections.abc import Sequence
from itertools import combinations

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT
from scpca_ext.get._colors import sample_values
from scpca_ext.get._scores import Described, described, plotted_scores

from ._colors import Palette
from ._figure import Band, Drawn, Given, Page, finish, font_size, given_panels
from ._look import Look, looks_of
from ._panel import set_title
from ._points import draw_scores
from ._scatter_layout import scatter_panels, shows_key

_PAIRS_PANEL = 2.1


@shared_parameters
def scores(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    components: int | Sequence[int] | None = None,
    key: str = "pca",
    mask_obs: Described = DEFAULT,
    label: bool | str | Sequence[str] | None = None,
    ellipse: bool | float | str = False,
    shape: str | None = None,
    groups: str | Sequence[str] | None = None,
    palette: Palette = None,
    cmap: str | Colormap | None = None,
    title: str | Sequence[str] | None = None,
    legend_loc: str | None = "auto",
    alpha: float | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    width: float | None = None,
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
    {key, described_cells}
    label
        Write names beside up to 200 points: `True` for all of `obs_names`, a list of some, a boolean `obs`
        column that picks them, or any other column for its own texts. By default, the samples that
        :func:`~scpca_ext.tl.outliers` has flagged in this embedding are named, if there are at most 20.
    ellipse
        Outline 95% of each colour's group, taken as normally distributed. A number sets that share, and the name of
        an `obs` column sets the groups. A group needs three samples.
    shape
        An `obs` column with up to 12 values, to show as the shape of the markers.
    groups
        The labels to highlight. The other samples are grey, and lie beneath.
    palette
        The colours of labels: a list, a dict by label, or the name of a colour map. By default those in
        `uns['<color>_colors']`, or else Scanpy's.
    cmap
        The colour map of numbers. By default Matplotlib's, which `sc.set_figure_params` sets.
    title
        One for all panels, or one for each. By default, the name of the colour.
    legend_loc
        `'right margin'`, `'lower margin'`, `'on data'`, `'none'` or `None`, or a place inside the axes such as
        `'upper left'`. `'auto'` takes the margin that leaves the data more room.
    alpha
        The opacity of the points, from 0 to 1.
    {layer, gene_raw, gene_symbols, size, width}
    ax
        Draw here, in place of a new figure: one axes for each panel.
    {show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 5)
    >>> axes = sx.pl.scores(adata, ["batch", "cell_type"], show=False)
    >>> ax = sx.pl.scores(adata, "cell_type", shape="batch", ellipse=True, width=3.5, show=False)
    >>> pairs = sx.pl.scores(adata, "cell_type", components=[1, 2, 3], show=False)
    """
    embedding = described(adata, key, mask_obs)
    table = plotted_scores(adata, components, embedding)
    colors = [
        sample_values(adata, name, fit_key=embedding, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
        for name in as_list(color)
    ]
    looks = looks_of(
        adata,
        colors or [None],
        embedding,
        label=label,
        ellipse=ellipse,
        shape=shape,
        groups=groups,
        palette=palette,
        cmap=cmap,
        title=title,
        legend_loc=legend_loc,
        alpha=alpha,
        size=size,
    )
    looks = [look.of_rows(embedding.rows) for look in looks]
    if table.shape[1] > 2:
        if len(looks) > 1:
            raise ValueError("A view of all pairs takes one `color`. Pass one, or only two `components`.")
        axes = _draw_pairs(ax, table, looks[0], width)
    else:
        if table.shape[1] == 1:
            looks = [look.as_strip() for look in looks]
        axes = scatter_panels(ax, looks, width, title_lines=1 + bool(table.attrs["note"]))
        for panel, look in zip(axes, looks, strict=True):
            draw_scores(panel, table, look)
            set_title(panel, _title(table, look))
    return finish(axes, "scores", given=ax, show=show, return_fig=return_fig)


def _draw_pairs(given: Given, table: pd.DataFrame, look: Look, width: float | None) -> list[Axes]:
    side = table.shape[1] - 1
    pairs = list(combinations(range(table.shape[1]), 2))
    if given is None:
        page = Page.of(width, (side * _PAIRS_PANEL + 0.6) * font_size() / 10)
        room, cells = page.width / side, [(y - 1) * side + x for x, y in pairs]
        band = Band(
            [room] * len(pairs), side, 0.95 * room, look.margin_legend, cells=cells, title=_title(table, look)
        )
        [axes] = page.open(band)
    else:
        axes = given_panels(given, len(pairs), width)
    for panel, pair in zip(axes, pairs, strict=True):
        draw_scores(panel, table, look, pair, with_key=shows_key(look, panel, axes, given))
        if given is None:
            panel.label_outer()
    return axes


def _title(table: pd.DataFrame, look: Look) -> str:
    return f"{look.name}\n{table.attrs['note']}".strip()
