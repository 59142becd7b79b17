from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._scores import loading_name, plotted_scores

from ._figure import BLUE, INK, RED, ROW_HEIGHT, Drawn, finish, label, labels, panels, text_width, tidy


@shared_parameters
def loadings(
    adata: AnnData,
    components: int | Sequence[int] | None = None,
    *,
    n_genes: int = 10,
    key: str = "pca",
    gene_symbols: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the top features at both ends of each component, with any technical flag in the title.

    Parameters
    ----------
    {adata}
    components
        Numbered from 1, one panel each. By default, the first three.
    n_genes
        How many features to show at each end.
    {key, gene_symbols, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> axes = sx.pl.loadings(adata, [1, 2], show=False)
    """
    shown = plotted_scores(adata, components, key, default=3).attrs
    table = get.top_loadings(
        adata, shown["components"], n_genes=n_genes, per_sign=True, gene_symbols=gene_symbols, key=key
    )
    flags = get.technical_flags(adata, max(shown["components"]), key=key, gene_symbols=gene_symbols)
    tops = [table[table["component"] == number].sort_values("loading") for number in shown["components"]]
    widths = [2.1 + text_width(labels(top["gene"])) for top in tops]
    axes = panels(ax, widths, 1.1 + ROW_HEIGHT * max(4, *map(len, tops)), n_columns=4)
    for panel, top, number, title in zip(axes, tops, shown["components"], shown["labels"], strict=True):
        tidy(panel)
        panel.barh(
            range(len(top)), top["loading"], color=np.where(top["loading"] > 0, RED, BLUE), height=0.75
        )
        panel.set_yticks(range(len(top)), labels(top["gene"]))
        panel.set_ylim(-0.7, max(1, len(top)) - 0.3)
        panel.axvline(0, color=INK, linewidth=0.6)
        panel.xaxis.set_major_locator(MaxNLocator(3))
        panel.set_xlabel(loading_name(adata, key))
        flagged = ", ".join(labels(flags.loc[flags["component"] == number, "flag"]))
        panel.set_title(label(title, 48) + f"\nflag: {flagged}" * bool(flagged), fontsize="medium")
    return finish(axes, given=ax, show=show, return_fig=return_fig)
