"""The colours of categories, and the legend that explains them."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from scpca_ext._util.types import Array

from ._figure import PANEL, labels, legend, text_width

MISSING_COLOR = "#d9d9d9"
_LEGEND_ROWS = 20
LEGEND_MOST = 60


def palette(values: pd.Series, preferred: Sequence[Any] = ()) -> Array:
    """Give each category its stored colour, else a preferred one, else the one Scanpy would."""
    count = len(values.cat.categories)
    for colors in (
        values.attrs.get("colors", ()),
        preferred,
        mpl.rcParams["axes.prop_cycle"].by_key().get("color", ()),
    ):
        if len(colors) >= max(count, 1):
            return to_rgba_array(list(colors))[:count]
    from scanpy.plotting import palettes

    colors = next(
        (c for c in (palettes.default_20, palettes.default_28) if len(c) >= count), palettes.default_102
    )
    return to_rgba_array(colors)[np.arange(count) % len(colors)]


def panel_width(values: pd.Series | None) -> float:
    """Estimate the inches that a panel needs with its legend or colour bar."""
    if values is None:
        return PANEL + 0.3
    names = labels(values.cat.categories[categories_in_use(values)]) if is_categorical(values) else []
    if not names or len(names) > LEGEND_MOST:
        return PANEL + 1.0
    n_columns = -(-len(names) // _LEGEND_ROWS)
    return PANEL + 0.4 + n_columns * (0.35 + text_width(names))


def is_categorical(values: pd.Series) -> bool:
    """Tell labels from numbers."""
    return isinstance(values.dtype, pd.CategoricalDtype)


def categories_in_use(values: pd.Series) -> Array:
    """Tell which categories have a sample."""
    return (
        np.bincount(values.cat.codes.to_numpy(np.intp) + 1, minlength=len(values.cat.categories) + 1)[1:] > 0
    )


def category_key(ax: Axes, values: pd.Series, colors: Array) -> None:
    """Add a legend at the right, or only a count if there are too many. The last colour is for missing labels."""
    used = categories_in_use(values)
    if used.sum() > LEGEND_MOST:
        ax.text(1.02, 0.5, f"{used.sum():,}\ngroups", transform=ax.transAxes, va="center", fontsize="small")
        return
    names = labels(values.cat.categories[used]) + ["missing"] * values.hasnans
    shown = colors[np.append(used, values.hasnans)]
    handles = [
        Line2D([], [], marker="o", linestyle="", markersize=6, markeredgewidth=0, color=c) for c in shown
    ]
    legend(
        ax,
        handles,
        names,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=-(-int(used.sum()) // _LEGEND_ROWS) or 1,
        fontsize="small" if len(names) <= 14 else "x-small",
        labelspacing=0.4 if len(names) <= 14 else 0.2,
        handletextpad=0.1,
        columnspacing=0.6,
        borderaxespad=0.1,
    )
