"""Samples as coloured points, from a dozen to millions."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from scpca_ext._util.types import Array

from ._colors import LEGEND_MOST, MISSING_COLOR, categories_in_use, category_key, is_categorical, palette
from ._figure import BLUE, color_bar, label, labels, tidy

_RASTERIZE_FROM = 5000
_THIN_FROM = 50_000
_THIN_GRID = 500  # Cells per side; each is smaller than a marker, so dropping hidden points does not show.


def draw_points(
    ax: Axes,
    x: Array,
    y: Array,
    values: pd.Series | None,
    *,
    size: float | None = None,
    with_key: bool = True,
    preferred: Sequence[Any] = (),
) -> None:
    """Scatter in a seeded random order, so that no group covers the rest, with missing values beneath."""
    order = np.random.default_rng(0).permutation(len(x))
    if values is not None and values.hasnans:
        order = order[np.argsort(values.notna().to_numpy()[order], kind="stable")]
    order = _visible(x, y, order[np.isfinite(x[order]) & np.isfinite(y[order])])
    size = size or float(np.clip(700 / len(x) ** 0.6, 0.8, 45))
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(x) >= _RASTERIZE_FROM}
    tidy(ax)
    if values is None:
        ax.scatter(x[order], y[order], color=BLUE, **style)
    elif is_categorical(values):
        colors = np.vstack([palette(values, preferred), to_rgba(MISSING_COLOR)])
        ax.scatter(x[order], y[order], c=colors[values.cat.codes.to_numpy()[order]], **style)
        if with_key:
            category_key(ax, values, colors)
    else:
        numbers = values.to_numpy()
        limits = {"vmin": values.min(), "vmax": values.max()} if values.notna().any() else {}
        colormap = mpl.colormaps["viridis"].with_extremes(bad=MISSING_COLOR)
        points = ax.scatter(
            x[order], y[order], c=numbers[order], cmap=colormap, plotnonfinite=True, **limits, **style
        )
        if with_key:
            color_bar(ax, points, is_date=values.attrs.get("is_date", False))


def draw_strip(ax: Axes, x: Array, values: pd.Series | None, **options: Any) -> None:
    """Show a single axis: one jittered row for each category, or against a number."""
    jitter = np.random.default_rng(1).uniform(-0.3, 0.3, len(x))
    if values is None:
        draw_points(ax, x, jitter, None, **options)
        ax.set(yticks=[], ylim=(-1, 1))
    elif is_categorical(values):
        used = categories_in_use(values)
        names = labels(values.cat.categories[used]) + ["missing"] * values.hasnans
        rows = np.append(np.cumsum(used) - 1, used.sum())[values.cat.codes.to_numpy()]
        draw_points(ax, x, rows + jitter, values, with_key=False, **options)
        if len(names) <= LEGEND_MOST:
            ax.set_yticks(range(len(names)), names)
        ax.set_ylim(len(names) - 0.4, -0.6)
    else:
        draw_points(ax, x, values.to_numpy(), values, with_key=False, **options)
        ax.set_ylabel(label(values.name))


def draw_scores(
    ax: Axes, table: pd.DataFrame, values: pd.Series | None, pair: Sequence[int] = (0, 1), **options: Any
) -> None:
    """Draw two columns of `get.scores`, or its only one, with their axis labels."""
    axis_labels = [label(text, 48) for text in table.attrs["labels"]]
    if table.shape[1] == 1:
        options.pop("with_key", None)
        draw_strip(ax, table.iloc[:, 0].to_numpy(), values, **options)
    else:
        draw_points(
            ax, table.iloc[:, pair[0]].to_numpy(), table.iloc[:, pair[1]].to_numpy(), values, **options
        )
        ax.set_ylabel(axis_labels[pair[1]])
    ax.set_xlabel(axis_labels[pair[0]])


def _visible(x: Array, y: Array, order: Array) -> Array:
    """Among very many points, keep the last one drawn in each cell of a fine grid."""
    if len(order) < _THIN_FROM:
        return order

    def cell(values: Array) -> Array:
        return ((values - values.min()) * ((_THIN_GRID - 1) / (np.ptp(values) or 1))).astype(np.intp)

    last = np.full(_THIN_GRID**2, -1)
    np.maximum.at(last, cell(x[order]) * _THIN_GRID + cell(y[order]), np.arange(len(order)))
    return order[np.sort(last[last >= 0])]
