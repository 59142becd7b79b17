from collections.abc import Sequence
from typing import Unpack

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._arrows import covering_loadings
from scpca_ext.get._colors import sample_values
from scpca_ext.get._scores import described, plotted_scores

from ._figure import INK, Drawn, finish
from ._look import Controls, looks_of
from ._panel import set_title
from ._points import draw_scores
from ._scatter_layout import scatter_panels

_LARGER = 1.4  # Than a plain scatter.
_ARROW = {
    "arrowstyle": "-|>",
    "color": INK,
    "linewidth": 0.7,
    "shrinkA": 0,
    "shrinkB": 0,
    "mutation_scale": 7,
}


@shared_parameters
def biplot(
    adata: AnnData,
    color: str | None = None,
    *,
    components: Sequence[int] = (1, 2),
    n_genes: int = 10,
    key: str = "pca",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    width: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **controls: Unpack[Controls],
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
        How many arrows to draw: the longest, and then the longest in the directions that have none yet.
    {key, layer, gene_raw, gene_symbols, size, width, ax, show, return_fig, controls}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> ax = sx.pl.biplot(adata, "cell_type", show=False)
    """
    embedding = described(adata, key)
    table = plotted_scores(adata, components, embedding)
    if table.shape[1] != 2:
        raise ValueError(f"components={components!r} must name two axes. For one, use `pl.loadings`.")
    if not table.to_numpy().any(axis=0).all():
        raise ValueError(f"One of components={components!r} has no variance. Choose earlier ones.")
    values = None
    if color is not None:
        values = sample_values(
            adata, color, fit_key=embedding, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols
        )
    controls.setdefault("alpha", 0.5 if len(table) > 500 else 0.9)  # The arrows must read over the points.
    look = looks_of(adata, [values], embedding, size=size, **controls)[0].of_rows(embedding.rows)
    arrows = covering_loadings(adata, components, n_genes, embedding, gene_symbols)
    [panel] = scatter_panels(ax, [look], width, scale=_LARGER)
    labels = draw_scores(panel, table, look)
    reach = np.abs(table.to_numpy()).max(axis=0)
    tips = arrows.to_numpy() * 0.8 / (np.abs(arrows.to_numpy()) / reach).max()
    panel.update_datalim(np.vstack([tips * [1.4, 1.2], [0, 0]]))
    panel.autoscale_view()
    for tip in tips:
        panel.annotate("", tip, (0, 0), arrowprops=_ARROW, in_layout=False)
    labels.origin = np.zeros(2)
    labels.obstacles = np.concatenate([share * tips for share in np.linspace(0.05, 1, 20)])
    labels.add(tips, arrows.index.tolist(), gap=0.02)
    set_title(panel, f"{look.title or ''}\n{table.attrs['note']}".strip())
    return finish([panel], "biplot", given=ax, show=show, return_fig=return_fig)
