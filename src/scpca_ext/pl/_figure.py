"""Figures, axes and text, handled the same way in every plot."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from scpca_ext._util import scanpy_settings

Drawn: TypeAlias = Figure | Axes | list[Axes] | None

PANEL = 3.4  # Inches.
ROW_HEIGHT = 0.17  # Inches for one small label.
BLUE, RED, GREY, INK = "#3b75af", "#c8482f", "#b8b8b8", "#333333"
_LONGEST_LABEL = 32


def literal(text: object) -> str:
    """Escape the user's text, so that Matplotlib does not read a pair of `$` as mathematics."""
    return str(text).replace("$", r"\$")


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """Escape a name, and shorten a long one in the middle: names often differ only at the end."""
    name = str(text)
    if len(name) > longest:
        name = f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"
    return literal(name)


def labels(texts: Iterable[object], longest: int = _LONGEST_LABEL) -> list[str]:
    """Shorten names only as far as they stay distinct."""
    names = [str(text) for text in texts]
    short = [label(name, longest) for name in names]
    return short if len(set(short)) == len(set(names)) else [literal(name) for name in names]


def text_width(names: Iterable[str]) -> float:
    """Estimate the inches that the longest of these small labels takes."""
    return 0.068 * max(map(len, names), default=0)


def new_figure(width: float, height: float) -> Figure:
    """Open a figure that lays itself out."""
    return plt.figure(figsize=(width, height), layout=ConstrainedLayoutEngine(w_pad=0.08))


def bands(figure: FigureBase, heights: Sequence[float]) -> list[SubFigure]:
    """Cut a figure into parts, one above the other."""
    return list(figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0])


def panels(
    given: Axes | Sequence[Axes] | None, widths: Sequence[float], height: float, n_columns: int = 3
) -> list[Axes]:
    """Check the axes that the user gave, or open a grid with one panel for each width."""
    if given is not None:
        axes = list(np.ravel(np.asarray(given, dtype=object)))
        if len(axes) != len(widths):
            raise ValueError(
                f"This plot has {len(widths)} panels and got {len(axes)} axes. Pass one for each."
            )
        return axes
    n_columns = min(n_columns, len(widths))
    n_rows = -(-len(widths) // n_columns)
    figure = new_figure(sum(max(widths[column::n_columns]) for column in range(n_columns)), height * n_rows)
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(len(widths))]


def tidy(ax: Axes) -> None:
    """Keep only the left and bottom of the frame."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(visible=False)
    ax.tick_params(labelsize="small")


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """Add a legend. Its texts are set afterwards, because Matplotlib hides those that start with `_`."""
    box = ax.legend(handles, ["-"] * len(names), **{"frameon": False, "fontsize": "small", **options})
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)


def finish(axes: Sequence[Axes], *, given: object, show: bool | None, return_fig: bool) -> Drawn:
    """Return the figure, show it, or return the axes, as Scanpy's plots do."""
    if return_fig:
        return axes[0].figure.figure
    if show is None:
        scanpy = scanpy_settings.configured()
        show = given is None and (scanpy is None or scanpy.settings.autoshow)
    if show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else list(axes)


def color_bar(ax: Axes, drawn: Any, title: str = "", *, is_date: bool = False) -> None:
    """Add a slim colour bar beside a panel. Dates are days since 1970."""
    bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0.15, 0.035, 0.7)))
    if is_date:
        bar.ax.yaxis.set_major_formatter(lambda days, _: str(np.datetime64(int(days), "D")))
    bar.ax.tick_params(labelsize="small")
    bar.set_label(title, fontsize="small")
