from collections.abc import Sequence

from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters

from ._batch_view import PANEL_HEIGHT, STRIP_WIDTH, BatchView, batch_colors
from ._figure import Drawn, finish, new_figure, panels


@shared_parameters
def batch_first_pca(
    adata: AnnData,
    batch_key: str,
    color: str | Sequence[str] | None = None,
    *,
    components: Sequence[int] | None = None,
    key: str = "pca",
    sample_key: str | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    n_jobs: int | None = None,
    axes: Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Colour an embedding by batch, then by biology, with each one's R² and the verdict.

    A strip shows the R² on the first ten components, so that an effect beyond the axes is not missed.
    The verdict is that of :func:`~scpca_ext.tl.batch_check`, which need not have been run.

    Parameters
    ----------
    {adata, batch_key}
    color
        The biology: `obs` columns or features, one panel each. The verdict weighs batch against the
        first column, or against any that is confounded with it.
    components
        The two axes, numbered from 1. By default, the first two.
    {key, sample_key, layer, gene_symbols, size, n_jobs}
    axes
        Draw here, in place of a new figure: one for batch, one for each colour, and one for the strip.
    {show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> figure = sx.pl.batch_first_pca(adata, "batch", "cell_type", return_fig=True)
    """
    colors = batch_colors(adata, batch_key, color, layer=layer, gene_symbols=gene_symbols)
    with parallel.threads(n_jobs):
        view = BatchView.of(adata, colors, key, components, sample_key)
    if axes is None:
        width, heights = view.size()
        drawn = view.draw(new_figure(width, sum(heights)), size)
    else:
        drawn = panels(axes, [*view.widths, STRIP_WIDTH], PANEL_HEIGHT)
        view.draw_panels(drawn[:-1], size)
        view.draw_strip(drawn[-1])
        drawn[-1].set_title(view.headline(), loc="left", color=view.color, weight="bold", pad=20)
    return finish(drawn, given=axes, show=show, return_fig=return_fig)
