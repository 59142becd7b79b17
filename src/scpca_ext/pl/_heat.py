"""A heat map of shares, with a summary of each row at its right."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from scpca_ext._util.types import Array

from ._figure import labels, panels, text_width

MOST_ANNOTATED = 15  # Columns; with more, the numbers no longer fit their cells.


def draw_shares(
    given: Axes | None,
    values: Array,
    texts: Array,
    rows: Sequence[str],
    columns: Sequence[str],
    summaries: Sequence[float],
    top: float,
) -> Axes:
    """Draw the cells, coloured from 0 to `top`."""
    rows, columns, is_roomy = labels(rows), labels(columns), len(columns) <= MOST_ANNOTATED
    width = max(3.6, len(columns) * (0.5 if is_roomy else 0.2)) + text_width(rows) + 1.1
    [ax] = panels(given, [width], 1.2 + 0.3 * max(len(rows), 3))
    ax.imshow(values, cmap="Blues", vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    for (row, column), text in np.ndenumerate(texts):
        color = "white" if values[row, column] > 0.55 * top else "#222222"
        ax.text(column, row, text, ha="center", va="center", size="x-small", color=color)
    ax.set_xticks(range(len(columns)), columns, rotation=0 if is_roomy and len(columns[-1]) <= 5 else 90)
    ax.set_yticks(range(len(rows)), rows)
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(rows)), [f"{share:.1%}" for share in summaries])
    for side in (ax, right):
        side.tick_params(length=0, labelsize="small")
        side.spines[:].set_visible(False)
    ax.grid(visible=False)
    return ax
