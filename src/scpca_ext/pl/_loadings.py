from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters
from scpca_ext.get._scores import Key, described, loading_name, plotted_scores
from scpca_ext.get._stability import stored_stability

from ._figure import BLUE, INK, RED, Drawn, finish, panels
from ._panel import name_rows, names_width, rows_height, set_title
from ._text import text_height

_BARS_WIDTH = 2.1
_FLAGS = {"depth": "follows depth", "mitochondrial": "mitochondrial genes", "ribosomal": "ribosomal genes"}


@shared_parameters
def loadings(
    adata: AnnData,
    components: int | Sequence[int] | None = None,
    *,
    n_genes: int = 10,
    key: str = "pca",
    gene_symbols: str | None = None,
    width: float | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the top features at both ends of each component, with any technical flag in the title.

    After :func:`~scpca_ext.tl.pc_stability`, the title says whether the component would come out again, each feature
    has its 95% interval, and the bars of noise are pale.

    Parameters
    ----------
    {adata}
    components
        Numbered from 1, one panel each. By default, the first three.
    n_genes
        How many features to show at each end.
    {key, gene_symbols, width, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> axes = sx.pl.loadings(adata, [1, 2], show=False)
    """
    view = LoadingsView.of(adata, components, n_genes, key, gene_symbols)
    widths = [_BARS_WIDTH + names_width(top["gene"]) for top in view.tops]
    axes = panels(ax, widths, view.height, n_columns=4, width=width, least=view.least_width)
    view.draw(axes)
    return finish(axes, "loadings", given=ax, show=show, return_fig=return_fig)


@dataclass(frozen=True)
class LoadingsView:
    """The top features and the title of each panel."""

    tops: list[pd.DataFrame]
    titles: list[str]
    axis_label: str
    is_noise: list[bool]

    @classmethod
    def of(
        cls,
        adata: AnnData,
        components: int | Sequence[int] | None,
        n_genes: int,
        key: Key,
        gene_symbols: str | None,
    ) -> "LoadingsView":
        """Compute the view."""
        key = described(adata, key, quietly=True)
        shown = plotted_scores(adata, components, key, default=3).attrs
        numbers = shown["components"]
        table = get.top_loadings(
            adata, numbers, n_genes=n_genes, per_sign=True, gene_symbols=gene_symbols, key=key
        )
        flags = get.technical_flags(adata, max(numbers), key=key, gene_symbols=gene_symbols)
        stored = stored_stability(adata, key)
        stability = {} if stored is None else {row.pc: row for row in stored.itertuples()}
        tops, titles = [], []
        for number, title in zip(numbers, shown["labels"], strict=True):
            tops.append(table[table["component"] == number].sort_values("loading"))
            flagged = ", ".join(_FLAGS[flag] for flag in flags.loc[flags["component"] == number, "flag"])
            verdict = _describe(stability[number]) if number in stability else ""
            titles.append("\n".join(filter(None, [title, verdict, flagged])))
        is_noise = [number in stability and stability[number].verdict == "noise" for number in numbers]
        return cls(tops, titles, loading_name(adata, key), is_noise)

    @property
    def least_width(self) -> float:
        """Of a panel with text of 10 points, in inches."""
        return max(_BARS_WIDTH, 2.3 * max(names_width(top["gene"]) for top in self.tops))

    def height(self, room: float, size: float) -> float:
        """Of a panel, in inches."""
        rows = max(rows_height(top["gene"], room, size) for top in self.tops)
        return 0.06 * size + text_height(self.titles, size) + max(rows, 0.07 * size)

    def draw(self, axes: Sequence[Axes]) -> None:
        """Fill one axes for each component."""
        for ax, top, title, is_noise in zip(axes, self.tops, self.titles, self.is_noise, strict=True):
            rows, colors = range(len(top)), np.where(top["loading"] > 0, RED, BLUE)
            ax.barh(rows, top["loading"], color=colors, height=0.75, alpha=0.35 if is_noise else 1)
            if "low" in top:
                ax.hlines(rows, top["low"], top["high"], color=INK, linewidth=0.8)
            ax.set(ylim=(-0.7, max(1, len(top)) - 0.3), xlabel=self.axis_label)
            ax.xaxis.set_major_formatter("{x:g}")  # A plain 0 leaves room for its neighbours.
            name_rows(ax, top["gene"])
            ax.axvline(0, color=INK, linewidth=0.6)
            set_title(ax, title)


def _describe(stability: Any) -> str:
    if stability.verdict == "rotates":
        return f"rotates with {stability.rotates_with}"
    return f"{stability.verdict} (cosine {stability.cosine:.2f})"
