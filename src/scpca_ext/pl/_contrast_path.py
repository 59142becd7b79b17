from collections.abc import Sequence
from typing import Unpack

from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._colors import sample_values
from scpca_ext.get._contrast_path import distinct_contrasts

from ._figure import Drawn, Page, finish, given_panels
from ._look import Controls, looks_of
from ._panel import panel_of, set_title
from ._points import draw_scores
from ._scatter_layout import sharing_band, sharing_width, shows_key


@shared_parameters
def contrast_path(
    adata: AnnData,
    color: str | None = None,
    *,
    n_panels: int = 4,
    key: str = "cpca",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    width: float | None = None,
    axes: Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **controls: Unpack[Controls],
) -> Drawn:
    """Show the target of a contrastive PCA at the stored alpha, the smallest, and those least like them.

    Parameters
    ----------
    {adata}
    color
        An `obs` column or a feature.
    n_panels
        The most alphas to show.
    {key, layer, gene_raw, gene_symbols, size, width}
    axes
        Draw here, in place of a new figure: one for each panel.
    {show, return_fig, controls}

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
        values = sample_values(
            adata, color, fit_key=key, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols
        )
    look = looks_of(adata, [values], key, size=size, **controls)[0].of_rows(rows)
    if axes is None:
        page = Page.of(width, sharing_width(len(tables)))
        [drawn] = page.open(sharing_band(page, look, len(tables), title_lines=2, title=look.title or ""))
    else:
        drawn = given_panels(axes, len(tables), width)
    for panel, table in zip(drawn, tables, strict=True):
        draw_scores(panel, table, look, with_key=shows_key(look, panel, drawn, axes))
        set_title(panel, table.attrs["title"], fontsize=panel_of(panel).small)
    return finish(drawn, "contrast_path", given=axes, show=show, return_fig=return_fig)
