"""The parts of the batch figure, which three public plots share."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from scpca_ext._util.arguments import as_list
from scpca_ext.get._association import explained_shares
from scpca_ext.get._batch import batch_verdict
from scpca_ext.get._colors import sample_values
from scpca_ext.get._scores import plotted_scores

from ._colors import panel_width
from ._figure import BLUE, INK, PANEL, RED, bands, label, labels, legend, literal, tidy
from ._points import draw_scores

_STRIP_COMPONENTS = 10
_STRIP_HEIGHT = 1.5
STRIP_WIDTH = 4.0
PANEL_HEIGHT = PANEL + 0.3
_PANELS_PER_ROW = 3
_LINE_HEIGHT = 0.175
_CHARACTERS_PER_INCH = 13
_BAR_COLORS = (RED, BLUE, "#5a9e6f", "#8d6cab", "#d9a03c", "#7f7f7f")
_VERDICT_COLORS = {
    "confounded": "#7b2d8b",
    "batch dominates": RED,
    "batch present": "#b87400",
    "no batch effect": "#2e7d4f",
}
# Unlike the default colours, so that a batch does not seem to be the cell type of the same colour.
_BATCH_PALETTE = [mpl.colormaps["Dark2"](index) for index in (1, 2, 0, 5, 3, 6, 4, 7)]


@dataclass(frozen=True)
class BatchView:
    """Everything that the figure shows of one embedding."""

    scores: pd.DataFrame
    colors: list[pd.Series]
    """Batch first."""
    panel_r2: list[np.ndarray]
    strip_names: list[str]
    strip_r2: list[np.ndarray]
    check: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        adata: AnnData,
        colors: list[pd.Series],
        key: str,
        components: Sequence[int] | None,
        sample_key: str | None,
    ) -> "BatchView":
        """Compute the view."""
        scores = plotted_scores(adata, components, key)
        leading = plotted_scores(adata, None, key, _STRIP_COMPONENTS)
        if scores.shape[1] > 2:
            raise ValueError(f"components={components!r} must name two axes. `pl.scores` shows more.")
        check = batch_verdict(adata, colors[0].name, [values.name for values in colors[1:]], key, sample_key)
        return cls(
            scores,
            colors,
            explained_shares(scores, colors),
            list(leading),
            explained_shares(leading, colors),
            check,
        )

    @property
    def widths(self) -> list[float]:
        """Of the scatter panels."""
        return [panel_width(values) for values in self.colors]

    def draw_panels(self, axes: Sequence[Axes], size: float | None) -> None:
        """Draw the batch panel, then the others on the same coordinates."""
        for index, (ax, values, r2) in enumerate(zip(axes, self.colors, self.panel_r2, strict=True)):
            draw_scores(ax, self.scores, values, size=size, preferred=() if index else _BATCH_PALETTE)
            shares = ", ".join(
                f"{share:.2f} on {label(name)}" for share, name in zip(r2, self.scores, strict=True)
            )
            note = f"\n{self.scores.attrs['note']}".rstrip()
            ax.set_title(f"{label(values.name, 36)}\nR² {shares}{note}", fontsize="medium", loc="left")

    def draw_strip(self, ax: Axes) -> None:
        """Draw each colour's R² on the leading components side by side: they overlap, and must not be stacked."""
        tidy(ax)
        at = np.arange(len(self.strip_names))
        width = 0.8 / len(self.colors)
        bars = [
            ax.bar(at - 0.4 + (index + 0.5) * width, r2, width, color=_BAR_COLORS[index % len(_BAR_COLORS)])
            for index, r2 in enumerate(self.strip_r2)
        ]
        is_short = max(map(len, self.strip_names)) <= 5
        ax.set_xticks(at, labels(self.strip_names) if is_short else [str(number + 1) for number in at])
        ax.set(
            ylim=(0, 1),
            yticks=[0, 0.5, 1],
            ylabel="R²",
            xlim=(-0.6, max(len(at), 5) - 0.4),
            xlabel="" if is_short else "Component",
        )
        ax.grid(axis="y", linewidth=0.5, color="#e3e3e3")
        ax.set_axisbelow(True)
        names = labels(values.name for values in self.colors)
        legend(
            ax,
            bars,
            names,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=min(3, len(names)),
            borderaxespad=0,
        )

    def message_lines(self, width: float) -> list[str]:
        """Wrap the verdict's reasons to a width in inches."""
        return textwrap.wrap(self.check["message"], int(width * _CHARACTERS_PER_INCH))

    def headline(self, prefix: str = "") -> str:
        """Word the verdict. A design too small to test must not read as a clean result."""
        verdict = self.check["verdict"]
        if not self.check["conclusive"]:
            verdict = f"too few samples: {verdict} can be shown or ruled out"
        return f"{prefix}{verdict}".capitalize()

    @property
    def color(self) -> str:
        """Of the headline."""
        return _VERDICT_COLORS[self.check["verdict"]] if self.check["conclusive"] else INK

    def draw_verdict(self, figure: FigureBase, width: float, prefix: str = "") -> None:
        """Fill a header with the verdict and its reasons."""
        ax = figure.add_axes((0.01, 0, 0.98, 0.96))
        ax.set_axis_off()
        write = partial(
            ax.annotate, xy=(0, 1), xycoords="axes fraction", textcoords="offset points", va="top"
        )
        write(self.headline(prefix), xytext=(0, -2), size=13, weight="bold", color=self.color)
        write(literal("\n".join(self.message_lines(width))), xytext=(0, -20), size=10, color=INK)

    def size(self) -> tuple[float, list[float]]:
        """Return the width, and the heights of the header, the panels and any strip below them, in inches."""
        if len(self.colors) == 1:
            width, body = self.widths[0] + STRIP_WIDTH, [PANEL_HEIGHT]
        else:
            columns, rows = self._grid()
            width = sum(max(self.widths[c::columns]) for c in range(columns))
            body = [rows * PANEL_HEIGHT, _STRIP_HEIGHT]
        return width, [0.4 + _LINE_HEIGHT * len(self.message_lines(width)), *body]

    def draw(self, figure: FigureBase, size: float | None, prefix: str = "") -> list[Axes]:
        """Fill a figure of the right size; return the panels and then the strip."""
        width, heights = self.size()
        header, body, *below = bands(figure, heights)
        self.draw_verdict(header, width, prefix)
        columns, rows = self._grid() if below else (2, 1)
        axes = [body.add_subplot(rows, columns, index + 1) for index in range(len(self.colors))]
        strip = below[0].add_subplot() if below else body.add_subplot(1, 2, 2)
        self.draw_panels(axes, size)
        self.draw_strip(strip)
        return [*axes, strip]

    def _grid(self) -> tuple[int, int]:
        rows = -(-len(self.colors) // _PANELS_PER_ROW)
        return -(-len(self.colors) // rows), rows


def batch_colors(
    adata: AnnData, batch_key: str, color: str | Sequence[str] | None, **options: Any
) -> list[pd.Series]:
    """Read the batch, and then the other colours."""
    others = [sample_values(adata, name, **options) for name in as_list(color) if name != batch_key]
    return [sample_values(adata, batch_key, categorical=True), *others]
