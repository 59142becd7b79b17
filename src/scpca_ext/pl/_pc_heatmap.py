from collections.abc import Sequence

from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._scores import plotted_scores

from ._figure import INK, ROW_HEIGHT, Drawn, color_bar, finish, label, labels, panels, text_width

_Z_LIMIT = 2.5


@shared_parameters
def pc_heatmap(
    adata: AnnData,
    components: int | Sequence[int] | None = None,
    *,
    n_cells: int = 250,
    n_genes: int = 10,
    key: str = "pca",
    gene_symbols: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw a component's top features in the samples at its two ends. Signal shows as four clean blocks.

    The numbers are those of :func:`~scpca_ext.get.extremes`.

    Parameters
    ----------
    {adata}
    components
        Numbered from 1, one panel each. By default, the first three.
    n_cells, n_genes
        How many to take at each end.
    {key, gene_symbols, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> axes = sx.pl.pc_heatmap(adata, [1, 20], n_cells=50, show=False)
    """
    shown = plotted_scores(adata, components, key, default=3).attrs
    tables = [
        get.extremes(adata, number, n_cells=n_cells, n_genes=n_genes, key=key, gene_symbols=gene_symbols)
        for number in shown["components"]
    ]
    widths = [3 + text_width(labels(table.index)) for table in tables]
    axes = panels(ax, widths, 1 + ROW_HEIGHT * max(6, *map(len, tables)))
    for panel, table, title in zip(axes, tables, shown["labels"], strict=True):
        image = panel.imshow(
            table, cmap="RdBu_r", vmin=-_Z_LIMIT, vmax=_Z_LIMIT, aspect="auto", interpolation="nearest"
        )
        has_gap = table.shape[1] < adata.n_obs
        if has_gap:
            panel.axvline(n_cells - 0.5, color=INK, linewidth=0.8)
        panel.set_yticks(range(len(table)), labels(table.index), fontsize="small")
        panel.set_xticks([])
        panel.grid(visible=False)
        panel.set_xlabel(f"Lowest and highest {n_cells} scores" if has_gap else "Samples by rising score")
        panel.set_title(label(title, 48), fontsize="medium")
    color_bar(axes[-1], image, "z-score")
    return finish(axes, given=ax, show=show, return_fig=return_fig)
