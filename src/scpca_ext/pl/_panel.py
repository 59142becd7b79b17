"""An axes that fits its text to the size it is given, whenever the figure is laid out or drawn."""

import re
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, ScaledTranslation

from ._text import SMALL, SMALLEST, literal, sizes_down_from, text_height, text_width, wrap

NAMES_SHARE = 0.45  # Of a panel's width, for the names of its rows.
_LONGEST_NAME = 1.9  # Inches; longer names wrap even where there is room.
_TICK_EMS = 4.6, 3.0  # Between the numbers of the horizontal and the vertical axis.
_OVERHANG = 0.06  # Inches by which a title may pass each end of its axes: less than the layout's padding.
_MATHEMATICS = re.compile(r"(?<!\\)\$")


class Panel:
    """The room that an axes has with all its labels, in inches, and the size of its text.

    It is the axes' locator, which Matplotlib calls before it measures or draws the axes. It leaves the position
    alone, and runs its `rules` on the width and height of the axes if these have changed.
    """

    def __init__(self, ax: Axes, width: float, height: float, size: float, *, is_ours: bool) -> None:
        self.ax, self.width, self.height, self.size, self.is_ours = ax, width, height, size, is_ours
        self.small = max(SMALL * size, min(size, SMALLEST))
        self.rules: list[Callable[[float, float], None]] = []
        self.legend_side: str | None = None
        self.legend_at_right = self.legend_above = 0.0
        self.title, self.has_shrunk = ax.title, False
        previous: Any = ax.get_axes_locator()
        self._locate: Any = previous._locate if isinstance(previous, Panel) else previous
        self._fitted_to: object = None
        self._unwrapped: dict[Text, tuple[str, str]] = {}
        ax.set_axes_locator(self)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(visible=False)
        ax.tick_params(which="both", labelsize=self.small)
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set_fontsize(size)
            axis.get_offset_text().set_fontsize(self.small)

    def __call__(self, ax: Any, renderer: Any) -> Bbox:
        box = self._locate(ax, renderer) if self._locate else ax.get_position(original=True)
        ax.apply_aspect(box)
        width, height = ax.bbox.size / ax.figure.dpi
        state = round(width, 2), round(height, 2), ax.get_xlim(), ax.get_ylim(), len(self.rules)
        if state != self._fitted_to:
            self._fitted_to = state
            self._fit_axes(width, height)
            for rule in self.rules:
                rule(width, height)
        return box

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"rules": []}  # Closures cannot be pickled.

    def get_subplotspec(self) -> SubplotSpec | None:
        """Tell `tight_layout` where the axes is, and put it back there: it takes for granted that none has shrunk."""
        if (spec := self.ax.get_subplotspec()) is not None and self.has_shrunk:
            self.ax.set_subplotspec(spec)
        return spec

    def lift_title(self, legend_height: float) -> None:
        """Keep the title over a legend that is above the axes."""
        self.legend_above = legend_height
        lift = ScaledTranslation(0, legend_height + 0.5 * self.size / 72, self.ax.figure.dpi_scale_trans)
        self.title.set_transform(self.ax.transAxes + lift)

    def _fit_axes(self, width: float, height: float) -> None:
        is_left = self.title is not self.ax.title
        self._wrap(self.title, width + _OVERHANG + (self.legend_at_right if is_left else _OVERHANG))
        for axis, length, ems in zip((self.ax.xaxis, self.ax.yaxis), (width, height), _TICK_EMS, strict=True):
            self._wrap(axis.label, length + 2 * _OVERHANG)
            if isinstance(locator := axis.get_major_locator(), MaxNLocator):
                locator.set_params(nbins=int(np.clip(length * 72 / (ems * self.small), 1, 7)))

    def _wrap(self, text: Text, length: float) -> None:
        source, last = self._unwrapped.get(text, ("", ""))
        if text.get_text() != last:
            source = text.get_text()
        if source and not _MATHEMATICS.search(source):
            text.set_text(literal(wrap(source.replace(r"\$", "$"), length, float(text.get_fontsize()))))
            self._unwrapped[text] = source, text.get_text()


def panel_of(ax: Axes) -> Panel:
    """Return the panel that `_figure` has made of an axes."""
    panel = ax.get_axes_locator()
    assert isinstance(panel, Panel)
    return panel


def set_title(ax: Axes, text: str, **style: Any) -> None:
    """Put a title over the axes and any legend above them."""
    panel = panel_of(ax)
    # A fixed height saves measuring the axes, unless the title has to clear a factor such as 1e6.
    has_factor = not 1e-4 < np.abs(ax.get_ylim()).max() < 1e5
    style = {"fontsize": panel.size, "y": None if has_factor else 1, **style}
    panel.title = ax.set_title(literal(text), **style)
    panel.lift_title(panel.legend_above)


def set_note(ax: Axes, text: str) -> None:
    """Explain a panel in small text below it."""
    ax.set_xlabel(literal(text), fontsize=panel_of(ax).small)


def names_width(names: Iterable[object]) -> float:
    """Measure the width to plan for the names of rows, with text of 10 points."""
    return min(text_width(names, 10 * SMALL), _LONGEST_NAME)


def rows_height(names: Iterable[object], room: float, size: float, share: float = NAMES_SHARE) -> float:
    """Measure the height that `name_rows` needs in a panel this wide."""
    wrapped = [wrap(name, share * room, SMALL * size) for name in names]
    return len(wrapped) * (text_height(wrapped, SMALL * size) + 0.3 * size / 72)


def name_rows(ax: Axes, names: Iterable[object], share: float = NAMES_SHARE) -> None:
    """Name the rows 0, 1, … Where they are too close, the names shrink, then shorten, and at last thin out."""
    panel, names = panel_of(ax), list(names)
    limit = text_width([wrap(name, share * panel.width, panel.small) for name in names], panel.small) + 1e-6
    # An empty line holds that width in the layout, which is settled before the names have their final size.
    margin = ScaledTranslation(-limit - 0.05, 0, ax.figure.dpi_scale_trans)
    ax.add_artist(Line2D([0], [0.5], transform=ax.transAxes + margin, clip_on=False))

    def choose(pitch: float) -> tuple[list[str], float, int]:
        for size in sizes_down_from(panel.small):
            if text_height(wrapped := [wrap(name, limit, size) for name in names], size) <= pitch:
                return wrapped, size, 1
        lines = pitch / text_height("", size)
        return [wrap(name, limit, size, max(1, int(lines))) for name in names], size, ceil(1 / lines)

    _name_ticks(ax, "y", choose)


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Name the columns 0, 1, … Where they are too close, only the first of PC1, PC2, … keeps its prefix."""
    small, prefix = panel_of(ax).small, names[0].rstrip("0123456789")
    numbers = [name.removeprefix(prefix) for name in names]

    def choose(pitch: float) -> tuple[list[str], float, int]:
        for texts in (list(names), [names[0], *numbers[1:]], numbers):
            widths = np.array([text_width(f"{text} ", small) for text in texts])
            if ((widths[1:] + widths[:-1]) / 2 <= pitch).all():
                return texts, small, 1
        for size in sizes_down_from(small):
            if (step := ceil(text_width([f"{number} " for number in numbers], size) / pitch)) == 1:
                return numbers, size, 1
        return numbers, size, step

    _name_ticks(ax, "x", choose)


def _name_ticks(ax: Axes, which: str, choose: Callable[[float], tuple[list[str], float, int]]) -> None:
    """Keep an axis named by what `choose` makes of the inches between its ticks: texts, their size, and a step."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    shown: Any = None
    formatter = axis.get_major_formatter()

    def show(pitch: float) -> None:
        nonlocal shown, formatter
        is_still_ours = axis.get_major_formatter() is formatter
        if is_still_ours and (choice := choose(pitch)) != shown:
            texts, size, step = shown = choice
            axis.set_ticks(range(0, len(texts), step), [literal(text) for text in texts[::step]])
            axis.set_tick_params(which="both", labelsize=size)
            formatter = axis.get_major_formatter()

    show(np.inf)
    panel_of(ax).rules.append(
        lambda width, height: show((width if which == "x" else height) / np.ptp(axis.get_view_interval()))
    )
