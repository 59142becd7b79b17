from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array
from scpca_ext.get._colors import sample_values
from scpca_ext.get._extremes import extreme_rows
from scpca_ext.get._scores import described, plotted_scores

from ._colors import Palette, is_categorical
from ._figure import INK, Drawn, color_bar, finish, panels
from ._legend import Legend, add_legend
from ._look import Look, looks_of, swatch
from ._panel import NAMES_SHARE, name_rows, names_width, panel_of, rows_height, set_note, set_title
from ._points import value_range
from ._text import literal, wrap

_Z_LIMIT = 2.5
_BAR_ROWS = -0.8, -2.0  # Where the annotation lies, in rows of the heat map.


@shared_parameters
def pc_heatmap(
    adata: AnnData,
    components: int | Sequence[int] | None = None,
    *,
    color: str | None = None,
    n_cells: int = 250,
    n_genes: int = 10,
    palette: Palette = None,
    cmap: str | Colormap = "RdBu_r",
    key: str = "pca",
    gene_symbols: str | None = None,
    width: float | None = None,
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
    color
        An `obs` column or a feature, drawn as a bar above the samples to show who they are.
    n_cells, n_genes
        How many to take at each end.
    palette, cmap
        The colours of the bar's labels, as in :func:`scores`, and the colour map of the z-scores.
    {key, gene_symbols, width, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, scale=True)
    >>> axes = sx.pl.pc_heatmap(adata, [1, 20], color="cell_type", n_cells=50, show=False)
    """
    embedding = described(adata, key)
    shown_scores = plotted_scores(adata, components, embedding, default=3)
    shown = shown_scores.attrs
    tables = [
        get.extremes(
            adata, number, n_cells=n_cells, n_genes=n_genes, key=embedding, gene_symbols=gene_symbols
        )
        for number in shown["components"]
    ]
    look, legend = None, None
    ends = [extreme_rows(scores.to_numpy(), n_cells) for _, scores in shown_scores.items()]
    if color is not None:
        values = sample_values(adata, color, fit_key=embedding, gene_symbols=gene_symbols)
        look = looks_of(adata, [values], embedding, palette=palette, label=False)[0].of_rows(embedding.rows)
        legend = _bar_legend(look, np.unique(np.concatenate(ends)))

    def height(room: float, size: float) -> float:
        rows = max(rows_height(table.index, room, size) for table in tables)
        return 0.06 * size + max(rows, 0.1 * size) + 0.025 * size * (look is not None)

    widths = [2.8 + names_width(table.index) for table in tables]
    axes = panels(ax, widths, height, width=width, least=2.7, legend=legend)
    for panel, table, rows, title in zip(axes, tables, ends, shown["labels"], strict=True):
        image = panel.imshow(
            table, cmap=cmap, vmin=-_Z_LIMIT, vmax=_Z_LIMIT, aspect="auto", interpolation="nearest"
        )
        if look is not None:
            _draw_bar(panel, look, rows)
        has_gap = table.shape[1] < len(shown_scores)
        if has_gap:
            panel.axvline(n_cells - 0.5, color=INK, linewidth=0.8)
        name_rows(panel, table.index)
        panel.set(xticks=[], frame_on=False)
        panel.tick_params(which="both", length=0)
        set_note(panel, f"Lowest and highest {n_cells} scores" if has_gap else "Samples by rising score")
        set_title(panel, title)
    color_bar(axes[-1], image, "z-score")
    if legend and ax is not None:
        add_legend(axes[-1], legend, "below")
    return finish(axes, "pc_heatmap", given=ax, show=show, return_fig=return_fig)


def _bar_legend(look: Look, rows: Array) -> Legend | None:
    """Explain the labels that occur at the ends, or three steps of a number."""
    if is_categorical(look.values):
        return look.of_rows(rows).legend
    values: pd.Series = look.values
    steps = np.linspace(*value_range(values), 3)
    is_date = values.attrs.get("is_date")
    names = [str(np.datetime64(int(step), "D")) if is_date else f"{step:.3g}" for step in steps]
    return Legend([swatch(look.cmap(share)) for share in (0.0, 0.5, 1.0)], names)


def _draw_bar(ax: Axes, look: Look, rows: Array) -> None:
    values: pd.Series = look.values
    if is_categorical(values):
        colors = look.colors[values.cat.codes.to_numpy()[rows]]
    else:
        low, high = value_range(values)
        colors = look.cmap((values.to_numpy()[rows] - low) / (high - low))
    bottom = ax.get_ylim()[0]
    ax.imshow(colors[None], extent=(*ax.get_xlim(), *_BAR_ROWS), aspect="auto", interpolation="nearest")
    ax.set_ylim(bottom, _BAR_ROWS[1])
    name = wrap(look.name, NAMES_SHARE * panel_of(ax).width, 1.15 * panel_of(ax).small, most_lines=1)
    ax.set_yticks([np.mean(_BAR_ROWS)], [literal(name)], minor=True, style="italic")
