from collections.abc import Sequence
from typing import Unpack

from anndata import AnnData

from scpca_ext import get
from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey
from scpca_ext.get._association import current_association
from scpca_ext.get._outliers import flagged_samples
from scpca_ext.get._scores import Key, described, has_loadings

from ._association import draw_association, row_names
from ._batch_view import LEAST_WIDTH, BatchView, batch_colors
from ._figure import INK, RED, Drawn, Page, finish, font_size
from ._heat import shares_height
from ._loadings import LoadingsView
from ._look import Controls, looks_of
from ._notice import Notice
from ._scree import scree

_WIDTH = 10.0
_COMPONENTS = 4


@shared_parameters
def overview(
    adata: AnnData,
    batch_key: str | Sequence[str],
    color: str | None = None,
    *,
    key: str = "pca",
    n_pcs: int | None = None,
    sample_key: SampleKey = DEFAULT,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    n_jobs: int | None = None,
    width: float | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **controls: Unpack[Controls],
) -> Drawn:
    """Put batch and biology, the scree plot, the associations and the top loadings on one page.

    After :func:`~scpca_ext.tl.outliers`, the page ends with what that found.

    Parameters
    ----------
    {adata, batch_keys}
    color
        The biology: an `obs` column or a feature.
    {key, passed_n_pcs, found_sample_key, layer, gene_raw, gene_symbols, n_jobs, width, show, return_fig, controls}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> figure = sx.pl.overview(adata, "batch", "cell_type", return_fig=True)
    """
    embedding = described(adata, key)
    batches, colors = batch_colors(
        adata, batch_key, color, fit_key=embedding, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols
    )
    looks = looks_of(adata, colors, embedding, **controls)
    with parallel.threads(n_jobs):
        view = BatchView.of(adata, batches, colors, looks, embedding, n_pcs=n_pcs, sample_key=sample_key)
        association = current_association(adata, None, embedding, batch_key, sample_key)
    rows = row_names(association, 10)
    page = Page.of(width, max(view.natural_width, _WIDTH * font_size() / 10))
    middle = page.band(2, lambda room, size: max(shares_height(rows, room, size), 0.26 * size), LEAST_WIDTH)
    bands = [*view.bands(page), middle]
    genes = None
    if has_loadings(adata, embedding):
        genes = LoadingsView.of(
            adata, range(1, min(_COMPONENTS, len(view.strip)) + 1), 7, embedding, gene_symbols
        )
        bands.append(page.band(len(genes.tops), genes.height, genes.least_width, _COMPONENTS))
    if outliers := _outliers(adata, embedding):
        bands.append(page.band(1, outliers.height, LEAST_WIDTH))
    header, panels, below, (left, right), *bottom = page.open(*bands)
    axes = [*view.draw(header, panels, below), left, right]
    scree(adata, key=key, rules=["parallel"] * (embedding.method == "pca"), n_jobs=n_jobs, ax=left)
    draw_association(right, association, rows, 8)
    if genes:
        genes.draw(bottom[0])
        axes += bottom[0]
    if outliers:
        outliers.draw(bottom[-1][0])
    return finish(axes, "overview", given=None, show=show, return_fig=return_fig)


def _outliers(adata: AnnData, key: Key) -> Notice | None:
    if (names := flagged_samples(adata, key)) is None:
        return None
    return Notice("Outliers", get.outliers(adata, key=key).attrs["message"], RED if len(names) else INK)
