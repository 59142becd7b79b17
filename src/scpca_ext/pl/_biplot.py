from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array
from scpca_ext.get._colors import sample_values
from scpca_ext.get._loadings import longest_loadings
from scpca_ext.get._scores import plotted_scores

from ._colors import panel_width
from ._figure import GREY, INK, PANEL, Drawn, finish, labels, panels
from ._points import draw_scores

_EXTRA_INCHES = 1.6
_LABEL_SPACING = 0.042  # Of the panel's height.


@shared_parameters
def biplot(
    adata: AnnData,
    color: str | None = None,
    *,
    components: Sequence[int] = (1, 2),
    n_genes: int = 10,
    key: str = "pca",
    layer: str | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Scatter the samples, with an arrow for each of the features that drive the two axes.

    All arrows share one scale, chosen to fill the panel: read their directions and relative lengths.

    Parameters
    ----------
    {adata}
    color
        An `obs` column or a feature.
    components
        The two axes, numbered from 1.
    n_genes
        How many arrows to draw, longest first.
    {key, layer, gene_symbols, size, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> ax = sx.pl.biplot(adata, "cell_type", show=False)
    """
    table = plotted_scores(adata, components, key)
    if table.shape[1] != 2:
        raise ValueError(f"components={components!r} must name two axes. For one, use `pl.loadings`.")
    if not table.to_numpy().any(axis=0).all():
        raise ValueError(f"One of components={components!r} has no variance. Choose earlier ones.")
    values = (
        None
        if color is None
        else sample_values(adata, color, fit_key=key, layer=layer, gene_symbols=gene_symbols)
    )
    arrows = longest_loadings(adata, components, n_genes, key, gene_symbols)
    [panel] = panels(ax, [panel_width(values) + _EXTRA_INCHES], PANEL + _EXTRA_INCHES)
    draw_scores(panel, table, values, size=size)
    panel.collections[-1].set_alpha(0.45 if len(table) > 500 else 0.9)  # Labels must read over the points.
    reach = np.abs(table.to_numpy()).max(axis=0)
    tips = arrows.to_numpy() * 0.8 / (np.abs(arrows.to_numpy()) / reach).max()
    panel.update_datalim(np.vstack([tips * [1.6, 1.15], [0, 0]]))
    panel.autoscale_view()
    heights = _spread(tips, _LABEL_SPACING * np.ptp(panel.get_ylim()), 0.25 * np.ptp(panel.get_xlim()))
    panel.update_datalim(np.c_[tips[:, 0], heights])
    panel.autoscale_view()
    for tip, height, name in zip(tips, heights, labels(arrows.index), strict=True):
        panel.annotate(
            "",
            tip,
            (0, 0),
            arrowprops={"arrowstyle": "-|>", "color": INK, "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0},
        )
        beside = tip[0] + np.copysign(0.025 * np.ptp(panel.get_xlim()), tip[0])
        panel.plot([tip[0], beside], [tip[1], height], color=GREY, linewidth=0.6, scalex=False, scaley=False)
        halo = [withStroke(linewidth=2.5, foreground="white")]
        panel.text(
            beside,
            height,
            name,
            ha="left" if tip[0] >= 0 else "right",
            va="center",
            size="small",
            path_effects=halo,
        )
    panel.set_title(table.attrs["note"], fontsize="medium")
    return finish([panel], given=ax, show=show, return_fig=return_fig)


def _spread(tips: Array, spacing: float, label_width: float) -> Array:
    """Push apart, vertically, the labels that would overlap."""
    heights = tips[:, 1].copy()
    rank = np.argsort(np.argsort(heights))
    x = tips[:, 0]
    neighbours = (np.abs(x - x[:, None]) < label_width) & ((x >= 0) == (x[:, None] >= 0))
    above = np.sign(rank[:, None] - rank)
    for _ in range(200):
        overlap = np.maximum(spacing - above * (heights[:, None] - heights), 0) * neighbours
        heights += 0.2 * (overlap * above).sum(axis=1)
    return heights
