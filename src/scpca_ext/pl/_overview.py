from collections.abc import Sequence

from anndata import AnnData

from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT
from scpca_ext.get._scores import has_loadings

from ._association import pc_association
from ._batch_view import BatchView, batch_colors
from ._figure import PANEL, Drawn, bands, finish, new_figure
from ._loadings import loadings
from ._scree import scree

_WIDTH = 11.0
_COMPONENTS = 4


@shared_parameters
def overview(
    adata: AnnData,
    batch_key: str | Sequence[str],
    color: str | None = None,
    *,
    key: str = "pca",
    sample_key: str | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
    n_jobs: int | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Put batch and biology, the scree plot, the associations and the top loadings on one page.

    Parameters
    ----------
    {adata, batch_keys}
    color
        The biology: an `obs` column or a feature.
    {key, sample_key, layer, gene_symbols, n_jobs, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> figure = sx.pl.overview(adata, "batch", "cell_type", return_fig=True)
    """
    batches, colors = batch_colors(adata, batch_key, color, layer=layer, gene_symbols=gene_symbols)
    with parallel.threads(n_jobs):
        view = BatchView.of(adata, batches, colors, key, sample_key=sample_key)
    width, top_heights = view.size()
    heights = [sum(top_heights), PANEL, *[PANEL] * has_loadings(adata, key)]
    top, middle, *bottom = bands(new_figure(max(width, _WIDTH), sum(heights)), heights)
    axes = view.draw(top, None)
    left, right = middle.subplots(1, 2, width_ratios=[4, 5])
    scree(adata, key=key, n_jobs=n_jobs, ax=left)
    pc_association(
        adata,
        n_pcs=8,
        n_covariates=10,
        key=key,
        batch_key=batch_key,
        sample_key=sample_key or DEFAULT,
        n_jobs=n_jobs,
        ax=right,
    )
    axes += [left, right]
    for row in bottom:
        count = min(_COMPONENTS, len(view.strip))
        panels = list(row.subplots(1, count, squeeze=False)[0])
        loadings(adata, range(1, count + 1), n_genes=7, key=key, gene_symbols=gene_symbols, ax=panels)
        axes += panels
    return finish(axes, given=None, show=show, return_fig=return_fig)
