"""A heat map of shares, with a summary of each row at its right."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from scpca_ext._util.types import Array

from ._figure import panels
from ._panel import name_columns, name_rows, names_width, panel_of, rows_height
from ._text import sizes_down_from, text_height, text_width

_ROOMY_COLUMNS = 15
_NAMES_SHARE = 0.3  # Of the width; the numbers need the rest.


def shares_height(rows: Sequence[str], room: float, size: float) -> float:
    """Measure the height of a heat map with a title and two lines of notes."""
    return 0.1 * size + max(rows_height(rows, room, size, _NAMES_SHARE), 0.028 * size * max(len(rows), 2))


def draw_shares(
    given: Axes | None,
    values: Array,
    wordings: Sequence[Array],
    rows: Sequence[str],
    columns: Sequence[str],
    summaries: Sequence[float],
    top: float,
    width: float | None,
) -> Axes:
    """Draw the cells, coloured from 0 to `top`, with the first of the ever shorter `wordings` that fits them."""
    pitch = 0.5 if len(columns) <= _ROOMY_COLUMNS else 0.2
    natural = max(3.6, len(columns) * pitch) + names_width(rows) + 0.8
    [ax] = panels(given, [natural], partial(shares_height, rows), width=width)
    ax.imshow(values, cmap="Blues", vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    name_rows(ax, rows, _NAMES_SHARE)
    name_columns(ax, columns)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    panel, colors = panel_of(ax), np.where(values > 0.55 * top, "white", "#222222")
    cells = [
        ax.text(column, row, text, ha="center", va="center", color=colors[row, column], in_layout=False)
        for (row, column), text in np.ndenumerate(wordings[0])
    ]
    beside: dict[str, Any] = {
        "xycoords": ax.get_yaxis_transform(),
        "xytext": (3, 0),
        "textcoords": "offset points",
    }
    totals = [
        ax.annotate(f"{share:.1%}", (1, row), va="center", **beside) for row, share in enumerate(summaries)
    ]

    def fit(across: float, down: float) -> None:
        sizes = [size for size in sizes_down_from(panel.small) if text_height("", size) <= down / len(rows)]
        for total in totals:
            total.set(visible=bool(sizes), fontsize=max(sizes, default=panel.small))
        fitting = (
            (texts, size)
            for texts in wordings
            for size in sizes
            if text_width(set(texts.flat), size) + 0.025 <= across / len(columns)
            and text_height(texts.flat, size) <= down / len(rows)
        )
        texts, size = next(fitting, (np.full(values.shape, ""), panel.small))
        for cell, text in zip(cells, texts.flat, strict=True):
            cell.set(text=text, fontsize=size)

    panel.rules.append(fit)
    return ax
