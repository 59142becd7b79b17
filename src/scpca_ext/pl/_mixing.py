"""Mixing, drawn on one scale wherever it appears."""

import pandas as pd
from matplotlib.axes import Axes

from ._figure import GREY, INK, RED, labels, tidy

MOST_ROWS = 8


def mixing_axis(ax: Axes, largest: float, threshold: float) -> None:
    """Put mixing on the horizontal axis, with the range that counts as unmixed shaded."""
    tidy(ax)
    ax.axvspan(-0.04, threshold, color=RED, alpha=0.07, linewidth=0)
    ax.axvline(1, color=GREY, linewidth=0.8, zorder=0)
    ax.set(
        xlim=(-0.04, max(1.1, largest + 0.06)), xticks=[0, 0.5, 1], xlabel="Mixing (0 apart, 1 as by chance)"
    )


def draw_group_mixing(ax: Axes, table: pd.DataFrame, threshold: float) -> None:
    """Draw a row for each of the worst types, or batches if there are no types, with a dot for each batch."""
    table = table[table["judged"] if table["judged"].any() else table["mixing"].notna()]
    by = "biology" if table["biology"].cat.categories.tolist() != ["all"] else "batch"
    names = table[by].astype(str)
    rows = names.unique()[:MOST_ROWS].tolist()  # The table starts with the worst.
    table = table[names.isin(rows)]
    heights = [rows.index(name) for name in table[by].astype(str)]
    colors = [RED if is_unmixed else INK for is_unmixed in table["unmixed"]]
    ax.scatter(table["mixing"], heights, s=16, c=colors, alpha=0.85, linewidths=0, zorder=2)
    mixing_axis(ax, table["mixing"].max() if rows else 1, threshold)
    ax.set_yticks(range(len(rows)), labels(rows, 24), fontsize="x-small" if len(rows) > 5 else "small")
    ax.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    ax.grid(axis="y", linewidth=0.5, color="#e3e3e3")
    ax.set_axisbelow(True)
    what = "A dot for each batch" if by == "biology" else "Batches"
    hidden = f"; the worst {len(rows)} of {names.nunique():,}" * (names.nunique() > len(rows))
    ax.set_title(what + hidden, fontsize="small", loc="right")
