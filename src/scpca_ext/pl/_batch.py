from collections.abc import Sequence
from typing import Unpack

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey
from scpca_ext.get._scores import Described, described

from ._batch_view import BatchView, batch_colors
from ._figure import Drawn, Page, finish, given_panels
from ._look import Controls, looks_of
from ._panel import set_title


@shared_parameters
def batch_first_pca(
    adata: AnnData,
    batch_key: str | Sequence[str],
    color: str | Sequence[str] | None = None,
    *,
    components: Sequence[int] | None = None,
    key: str = "pca",
    mask_obs: Described = DEFAULT,
    n_pcs: int | None = None,
    sample_key: SampleKey = DEFAULT,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    n_jobs: int | None = None,
    width: float | None = None,
    axes: Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **controls: Unpack[Controls],
) -> Drawn:
    """Colour an embedding by batch, then by biology, with each one's R² and the verdict.

    Below, a strip shows the R² on the first ten components and on any that the verdict cites, and a dot plot the
    types that mix least. The numbers are those of :func:`~scpca_ext.get.batch_check`.

    Parameters
    ----------
    {adata, batch_keys}
    color
        The biology: `obs` columns or features, one panel each. The verdict weighs batch against the
        first column, or against any that is confounded with it.
    components
        The two axes, numbered from 1. By default the first two, or the first and the one that batch explains most.
    {key, described_cells, passed_n_pcs, found_sample_key, layer, gene_raw, gene_symbols, size, n_jobs, width}
    axes
        Draw here, in place of a new figure: one for each batch column and each colour, one for the strip and, if you
        want it, one for mixing.
    {show, return_fig, controls}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> figure = sx.pl.batch_first_pca(adata, "batch", "cell_type", return_fig=True)
    """
    embedding = described(adata, key, mask_obs)
    batches, colors = batch_colors(
        adata, batch_key, color, fit_key=embedding, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols
    )
    looks = looks_of(adata, colors, embedding, size=size, **controls)
    with parallel.threads(n_jobs):
        view = BatchView.of(
            adata,
            batches,
            colors,
            looks,
            embedding,
            components=components,
            n_pcs=n_pcs,
            sample_key=sample_key,
        )
    if axes is None:
        page = Page.of(width, view.natural_width)
        drawn = view.draw(*page.open(*view.bands(page)))
    else:
        has_mixing = np.asarray(axes, dtype=object).size == len(colors) + 2
        drawn = given_panels(axes, len(colors) + 1 + has_mixing, width)
        for index in range(len(colors)):
            view.draw_panel(drawn[index], index)
        strip, verdict = drawn[len(colors)], view.verdict()
        view.draw_strip(strip)
        set_title(strip, verdict.headline, loc="left", color=verdict.color, weight="bold")
        if has_mixing:
            view.draw_mixing(drawn[-1])
    return finish(drawn, "batch_first_pca", given=axes, show=show, return_fig=return_fig)
