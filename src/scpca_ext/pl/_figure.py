"""Figures of a given width, and the panels in them. Lengths are in inches, and sizes of text in points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from numbers import Real
from typing import Any, TypeAlias

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from scpca_ext._util import log, scanpy_settings

from ._legend import Legend
from ._panel import Panel, panel_of
from ._text import literal, text_height, wrap

Drawn: TypeAlias = Figure | Axes | list[Axes] | None
Given: TypeAlias = Axes | Sequence[Axes] | None
Height: TypeAlias = float | Callable[[float, float], float]
"""Of a panel: for text of 10 points, or as a function of its width and the size of its text."""

BLUE, RED, GREY, INK = "#3b75af", "#c8482f", "#b8b8b8", "#333333"
PAD = 0.08
_PRINT_SIZE, _PAGE_WIDTH = 8, 7.2  # A journal's text, and its two columns.
_WIDTHS = 2.5, 50
_POINTS_PER_INCH = 2.25, 3.0  # The largest text that a given axes takes, by its width and its height.


@dataclass(frozen=True)
class Band:
    """Panels in a grid across the page, with any title and legend that they share."""

    widths: Sequence[float]
    columns: int
    row_height: float
    legend: Legend | None = None
    legend_side: str | None = None
    """Of the panels' own legends."""
    cells: Sequence[int] | None = None
    """Where the panels are in the grid, if they do not simply fill it."""
    title: str = ""

    @property
    def places(self) -> Sequence[int]:
        """Of the panels, counted along the rows."""
        return self.cells or range(len(self.widths))

    @property
    def rows(self) -> int:
        """How many the grid has."""
        return max(self.places) // self.columns + 1


@dataclass(frozen=True)
class Page:
    """The width of a figure, and the size of its text."""

    width: float
    size: float

    @classmethod
    def of(cls, width: float | None, natural: float) -> "Page":
        """Take the width that the user asks for, with text sized for print, or else the plot's own."""
        if width is None:
            return cls(natural, font_size())
        if not isinstance(width, Real) or not _WIDTHS[0] <= width <= _WIDTHS[1]:
            raise ValueError(
                f"width={width!r} must be in inches, from {_WIDTHS[0]} to {_WIDTHS[1]}. "
                "A journal's column is about 3.5 inches wide, and its page 7.2."
            )
        return cls(float(width), min(font_size(), _PRINT_SIZE * max(1, width / _PAGE_WIDTH)))

    def columns(self, count: int, least: float, most: int) -> int:
        """Share panels evenly among rows. Each needs the width `least` for text of 10 points."""
        fitting = int(np.clip(self.width / (least * self.size / 10) + 1e-6, 1, most))
        return ceil(count / ceil(count / fitting))

    def band(
        self, count: int, height: Height, least: float, most: int = 3, legend: Legend | None = None
    ) -> Band:
        """Plan panels of equal width."""
        columns = self.columns(count, least, most)
        room = self.width / columns
        inches = height(room, self.size) if callable(height) else height * self.size / 10
        return Band([room] * count, columns, inches, legend)

    def open(self, *bands: Band) -> list[list[Axes]]:
        """Open the figure, and return the axes of each band."""
        legends = [band.legend and band.legend.flat(self.width - 2 * PAD, self.size) for band in bands]
        titles = [wrap(band.title, self.width - 2 * PAD, self.size) for band in bands]
        heights = [
            band.rows * band.row_height
            + (legend.height + PAD if legend else 0)
            + (text_height(title, self.size) + PAD if title else 0)
            for band, legend, title in zip(bands, legends, titles, strict=True)
        ]
        layout = ConstrainedLayoutEngine(w_pad=PAD, wspace=0, hspace=0)
        figure = plt.figure(figsize=(self.width, sum(heights)), layout=layout)
        parts: Any = figure.subfigures(len(bands), height_ratios=heights) if len(bands) > 1 else [figure]
        for part, legend, title in zip(parts, legends, titles, strict=True):
            if legend:
                legend.draw(part, loc="outside lower center", borderaxespad=0.3)
            if title:
                part.suptitle(literal(title), fontsize=self.size)
        return [self._fill(part, band) for part, band in zip(parts, bands, strict=True)]

    def _fill(self, part: FigureBase, band: Band) -> list[Axes]:
        grid = part.add_gridspec(band.rows, band.columns)
        axes = [part.add_subplot(grid[place]) for place in band.places]
        for ax, width in zip(axes, band.widths, strict=True):
            Panel(ax, width, band.row_height, self.size, is_ours=True).legend_side = band.legend_side
        return axes


def font_size() -> float:
    """Return the size of text that Matplotlib, or Scanpy's `set_figure_params`, is set to."""
    return float(mpl.rcParams["font.size"])


def chosen_figsize() -> tuple[float, float] | None:
    """Return the size of a panel, if the user has set one."""
    width, height = mpl.rcParams["figure.figsize"]
    return None if [width, height] == list(mpl.rcParamsDefault["figure.figsize"]) else (width, height)


def panels(
    given: Given,
    widths: Sequence[float],
    height: Height,
    n_columns: int = 3,
    *,
    width: float | None,
    least: float = 2.1,
    legend: Legend | None = None,
) -> list[Axes]:
    """Take the axes that the user gave, or open a grid with a panel for each of `widths`, given for 10 points."""
    if given is not None:
        return given_panels(given, len(widths), width)
    n_columns = ceil(len(widths) / ceil(len(widths) / n_columns))
    natural = n_columns * max(widths) * font_size() / 10
    if (figsize := chosen_figsize()) and len(widths) == 1 and not callable(height):
        # A smaller size than the text needs is not taken.
        natural, height = max(figsize[0], 0.7 * natural), max(figsize[1] * 10 / font_size(), 0.8 * height)
    page = Page.of(width, natural)
    if width is not None and len(widths) == 1 and not callable(height):
        height *= np.clip(page.width * 10 / page.size / widths[0], 0.95, 1.15)
    return page.open(page.band(len(widths), height, min(least, *widths), n_columns, legend))[0]


def given_panels(given: Axes | Sequence[Axes], count: int, width: float | None) -> list[Axes]:
    """Check the axes that the user gave, and size their text for the smallest."""
    axes = list(np.ravel(np.asarray(given, dtype=object)))
    if len(axes) != count:
        raise ValueError(f"This plot has {count} panels and got {len(axes)} axes. Pass one for each.")
    if width is not None:
        raise ValueError(
            "`width` sizes a new figure, and these axes have one already. Pass only one of them."
        )
    rooms = [_cell(ax).size * ax.figure.bbox.size / ax.figure.dpi for ax in axes]
    size = min(font_size(), max(_PRINT_SIZE, np.multiply(rooms, _POINTS_PER_INCH).min()))
    for ax, room in zip(axes, rooms, strict=True):
        if not getattr(ax.get_axes_locator(), "is_ours", False):
            Panel(ax, room[0], room[1], size, is_ours=False)
    return axes


def _is_laid_out(ax: Axes) -> bool:
    return isinstance(ax.figure.get_layout_engine(), ConstrainedLayoutEngine | TightLayoutEngine)


def _cell(ax: Axes) -> Bbox:
    """Find the part of its figure that belongs to an axes and its labels. Under a layout engine, only its size."""
    spec = ax.get_subplotspec()
    if spec is None or spec.get_topmost_subplotspec() is not spec:
        return ax.get_position().expanded(1.2, 1.2)
    bottoms, tops, lefts, rights = spec.get_gridspec().get_grid_positions(ax.figure)  # type: ignore[arg-type]
    columns, rows = spec.colspan, spec.rowspan
    if _is_laid_out(ax):
        widths, heights = rights - lefts, tops - bottoms
        width, height = widths[columns].sum() / widths.sum(), heights[rows].sum() / heights.sum()
        return Bbox.from_bounds(0, 0, width, height)
    # A gap between columns is for the labels of the axes at its right. One between rows also holds a title.
    across, down = np.r_[0, rights[:-1], 1], np.r_[1, 0.4 * bottoms[:-1] + 0.6 * tops[1:], 0]
    return Bbox([[across[columns.start], down[rows.stop]], [across[columns.stop], down[rows.start]]])


def _keep_in_cell(ax: Axes) -> None:
    """Shrink an axes of a grid that no layout engine manages, until its labels are clear of its neighbours."""
    spec = ax.get_subplotspec()
    if spec is None or spec.get_topmost_subplotspec() is not spec or _is_laid_out(ax):
        return
    to_figure = ax.figure.transSubfigure.inverted()
    in_pixels = _cell(ax).transformed(ax.figure.transSubfigure)
    cell = in_pixels.padded(-0.04 * ax.figure.dpi).transformed(to_figure)
    twins = [other for other in ax.figure.axes if other.get_subplotspec() is spec]
    for _ in range(3):  # Text wraps anew as the axes shrinks.
        taken = Bbox.union([twin.get_tightbbox() or twin.bbox for twin in twins]).transformed(to_figure)
        excess = np.clip(cell.get_points() - taken.get_points(), [[0], [-1]], [[1], [0]])
        box = Bbox(ax.get_position(original=True).get_points() + excess)
        if not excess.any() or min(box.width / cell.width, box.height / cell.height) < 0.15:
            return
        ax.set_position(box)
        ax.set_in_layout(True)  # So that a later `tight_layout` still places it.
        panel_of(ax).has_shrunk = True


def finish(axes: Sequence[Axes], name: str, *, given: object, show: bool | None, return_fig: bool) -> Drawn:
    """Return the figure, or save it, show it or return the axes, as Scanpy's plots do."""
    for ax in axes:
        _keep_in_cell(ax)
    figure = axes[0].figure.figure
    if return_fig:
        return figure
    settings = getattr(scanpy_settings.configured(), "settings", None)
    is_saved = given is None and settings is not None and settings.autosave
    if settings is not None and is_saved:
        settings.figdir.mkdir(parents=True, exist_ok=True)
        path = settings.figdir / f"{name}{settings.plot_suffix}.{settings.file_format_figs}"
        log.notice(f"Saving the figure to {path}.")
        figure.savefig(path)
    if show is None:
        show = given is None and (settings is None or settings.autoshow)
    if show:
        plt.show()
    if is_saved:
        plt.close(figure)
    if show:
        return None
    return axes[0] if len(axes) == 1 else list(axes)


def color_bar(ax: Axes, drawn: Any, title: str = "", *, is_date: bool = False) -> None:
    """Add a slim colour bar beside a panel. Dates are days since 1970."""
    small = panel_of(ax).small
    beside = ax.inset_axes((1.03, 0.15, 0.035, 0.7))
    bar = ax.figure.colorbar(drawn, cax=beside, ticks=MaxNLocator(5, steps=[1, 2, 5, 10]))
    if is_date:
        bar.ax.yaxis.set_major_formatter(lambda days, _: str(np.datetime64(int(days), "D")))
    bar.ax.tick_params(labelsize=small)
    bar.ax.yaxis.get_offset_text().set(fontsize=small, horizontalalignment="left")
    bar.set_label(title, fontsize=small)
