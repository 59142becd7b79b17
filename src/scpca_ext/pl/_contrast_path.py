from collections.abc import Sequence

from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._colors import sample_values
from scpca_ext.get._contrast_path import distinct_contrasts

from ._colors import panel_width
from ._figure import PANEL, Drawn, finish, panels
from ._points import draw_scores

_NARROWER = 0.9


@shared_parameters
def contrast_path(
    adata: AnnData,
    color: str | None = None,
    *,
    n_panels: int = 4,
    key: str = "cpca",
    layer: str | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    axes: Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Show the target of a contrastive PCA at the stored alpha, the smallest, and those least like them.

    Parameters
    ----------
    {adata}
    color
        An `obs` column or a feature.
    n_panels
        The most alphas to show.
    {key, layer, gene_symbols, size}
    axes
        Draw here, in place of a new figure: one for each panel.
    {show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.contrastive_pca(adata, "batch", target="batch 1", background="batch 2", alpha=[0, 1, 10])
    >>> len(sx.pl.contrast_path(adata, "cell_type", show=False))
    3
    """
    tables, rows = distinct_contrasts(adata, key, n_panels)
    values = None
    if color is not None:
        values = sample_values(adata, color, fit_key=key, layer=layer, gene_symbols=gene_symbols).iloc[rows]
    widths = [panel_width(None) - _NARROWER] * (len(tables) - 1) + [panel_width(values) - _NARROWER]
    drawn = panels(axes, widths, PANEL - 0.2, n_columns=4)
    for panel, table in zip(drawn, tables, strict=True):
        draw_scores(panel, table, values, size=size, with_key=panel is drawn[-1])
        panel.set_title(table.attrs["title"], fontsize="medium")
    return finish(drawn, given=axes, show=show, return_fig=return_fig)
