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
from scpca_ext.get._batch import MIXED_IN_GROUP, batch_verdict, protected_columns
from scpca_ext.get._colors import sample_values
from scpca_ext.get._scores import plotted_scores

from ._colors import panel_width
from ._figure import BLUE, INK, PANEL, RED, bands, label, labels, legend, literal, tidy
from ._mixing import draw_group_mixing
from ._points import draw_scores

_STRIP_COMPONENTS = 10
_STRIP_HEIGHT = 1.9
STRIP_WIDTH = 4.0
PANEL_HEIGHT = PANEL + 0.3
_PANELS_PER_ROW = 3
_LINE_HEIGHT = 0.175
_CHARACTERS_PER_INCH = 13
_BAR_COLORS = (RED, BLUE, "#5a9e6f", "#8d6cab", "#d9a03c", "#7f7f7f")
VERDICT_COLORS = {
    "confounded": "#7b2d8b",
    "batch dominates": RED,
    "batch present": "#b87400",
    "inconclusive": INK,
    "composition differs": BLUE,
    "no batch effect": "#2e7d4f",
}
_PROTECTED = "Protected in the correction: a gap proves nothing"
# Unlike the default colours, so that a batch does not seem to be the cell type of the same colour.
_BATCH_PALETTE = [mpl.colormaps["Dark2"](index) for index in (1, 2, 0, 5, 3, 6, 4, 7)]


@dataclass(frozen=True)
class BatchView:
    """Everything that the figure shows of one embedding."""

    scores: pd.DataFrame
    colors: list[pd.Series]
    """Batches first."""
    n_batches: int
    protected: list[str]
    panel_r2: list[np.ndarray]
    strip: pd.DataFrame
    """The R² of each colour that is not protected, in columns, on the leading and the cited components."""
    check: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        adata: AnnData,
        batches: list[str],
        colors: list[pd.Series],
        key: str,
        *,
        components: Sequence[int] | None = None,
        n_pcs: int | None = None,
        sample_key: str | None = None,
        protected: list[str] | None = None,
    ) -> "BatchView":
        """Compute the view."""
        protected = protected_columns(adata, key) if protected is None else protected
        check = batch_verdict(
            adata, batches, [v.name for v in colors[len(batches) :]], key, n_pcs, sample_key
        )
        cited = check["cited_pcs"].tolist()
        if components is None and cited and cited[0] > 2:
            components = (1, cited[0])
        scores = plotted_scores(adata, components, key)
        if scores.shape[1] > 2:
            raise ValueError(f"components={components!r} must name two axes. `pl.scores` shows more.")
        leading = plotted_scores(adata, None, key, _STRIP_COMPONENTS).attrs["components"]
        numbers = sorted({*leading, *cited, *scores.attrs["components"]})
        shown = plotted_scores(adata, numbers, key)
        r2 = pd.DataFrame(np.transpose(explained_shares(shown, colors)), index=numbers)
        panel_r2 = list(r2.loc[scores.attrs["components"]].to_numpy().T)
        is_shown = [values.name not in protected for values in colors]
        strip = r2.loc[sorted({*leading, *cited}), is_shown]
        strip.attrs["names"] = [shown.columns[numbers.index(number)] for number in strip.index]
        return cls(scores, colors, len(batches), protected, panel_r2, strip, check)

    @property
    def widths(self) -> list[float]:
        """Of the scatter panels."""
        return [panel_width(values) for values in self.colors]

    def draw_panels(self, axes: Sequence[Axes], size: float | None) -> None:
        """Draw the batch panel, then the others on the same coordinates."""
        for index, (ax, values, r2) in enumerate(zip(axes, self.colors, self.panel_r2, strict=True)):
            draw_scores(
                ax, self.scores, values, size=size, preferred=_BATCH_PALETTE if index < self.n_batches else ()
            )
            shares = ", ".join(
                f"{share:.2f} on {label(name)}" for share, name in zip(r2, self.scores, strict=True)
            )
            note = f"\n{self.scores.attrs['note']}".rstrip()
            finding = _PROTECTED if values.name in self.protected else f"R² {shares}"
            ax.set_title(f"{label(values.name, 36)}\n{finding}{note}", fontsize="medium", loc="left")

    def draw_strip(self, ax: Axes) -> None:
        """Draw each colour's R² on the leading components side by side: they overlap, and must not be stacked."""
        tidy(ax)
        at, names = np.arange(len(self.strip)), self.strip.attrs["names"]
        width = 0.8 / self.strip.shape[1]
        bars = [
            ax.bar(at - 0.4 + (place + 0.5) * width, r2, width, color=_BAR_COLORS[index % len(_BAR_COLORS)])
            for place, (index, r2) in enumerate(self.strip.items())
        ]
        prefix = names[0].rstrip("0123456789")
        ax.set_xticks(at, [name.removeprefix(prefix) for name in names])
        for tick, number in zip(ax.get_xticklabels(), self.strip.index, strict=True):
            tick.set_fontweight("bold" if number in self.check["cited_pcs"] else "normal")
        ax.set(
            ylim=(0, 1),
            yticks=[0, 0.5, 1],
            ylabel="R²",
            xlim=(-0.6, max(len(at), 5) - 0.4),
            xlabel=label(prefix) if prefix.isalpha() else "Component",
        )
        ax.grid(axis="y", linewidth=0.5, color="#e3e3e3")
        ax.set_axisbelow(True)
        names = labels(self.colors[index].name for index in self.strip)
        legend(
            ax,
            bars,
            names,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=min(3, len(names)),
            borderaxespad=0,
        )

    def draw_mixing(self, ax: Axes) -> None:
        """Draw the mixing of the groups that mix least."""
        draw_group_mixing(ax, self.check["mixing_table"], MIXED_IN_GROUP)

    def message_lines(self, width: float) -> list[str]:
        """Wrap the verdict's reasons to a width in inches."""
        return textwrap.wrap(self.check["message"], int(width * _CHARACTERS_PER_INCH))

    def headline(self, prefix: str = "") -> str:
        """Word the verdict, with the figure by which two embeddings can be ranked."""
        mixing = self.check["mixing"]
        return f"{prefix}{self.check['verdict']}".capitalize() + f" (mixing {mixing:.2f})" * (
            not np.isnan(mixing)
        )

    @property
    def color(self) -> str:
        """Of the headline."""
        return VERDICT_COLORS[self.check["verdict"]]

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
            width, body = self.widths[0] + STRIP_WIDTH, [PANEL_HEIGHT + 0.4]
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
        if below:
            columns, rows = self._grid()
            axes = [body.add_subplot(rows, columns, index + 1) for index in range(len(self.colors))]
            strip, mixing = below[0].subplots(1, 2, width_ratios=[5, 3])
        else:
            grid = body.add_gridspec(2, 2)
            axes, strip, mixing = (
                [body.add_subplot(grid[:, 0])],
                *(body.add_subplot(grid[row, 1]) for row in (0, 1)),
            )
        self.draw_panels(axes, size)
        self.draw_strip(strip)
        self.draw_mixing(mixing)
        return [*axes, strip]

    def _grid(self) -> tuple[int, int]:
        rows = -(-len(self.colors) // _PANELS_PER_ROW)
        return -(-len(self.colors) // rows), rows


def batch_colors(
    adata: AnnData, batch_key: str | Sequence[str], color: str | Sequence[str] | None, **options: Any
) -> tuple[list[str], list[pd.Series]]:
    """List the batch columns, and read them and then the other colours."""
    batches = as_list(batch_key)
    others = [sample_values(adata, name, **options) for name in as_list(color) if name not in batches]
    return batches, [*(sample_values(adata, name, categorical=True) for name in batches), *others]
