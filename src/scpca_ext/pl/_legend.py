"""Legends that are arranged for their room, and stay off the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from scpca_ext._util.types import Array

from ._panel import panel_of
from ._text import SMALL, literal, sizes_down_from, text_height, text_width, wrap

_SPACING = {"labelspacing": 0.35, "handletextpad": 0.45, "columnspacing": 1.1, "borderpad": 0.2}  # Ems.
_LINE_EMS = 19, 13, 9, 28  # Lengths at which to try wrapping the names.
_BREAK_COST = 0.03  # Inches of room that it is worth to save a name one line break.
_MOST_COLUMNS = 10
_LEAST_DATA = 0.38  # Of a panel's shorter side. For less, the legend shrinks, and then leaves names out.


def frame(size: float) -> tuple[float, float]:
    """Estimate the width and height that ticks, axis labels and a title take."""
    return 0.065 * size, 0.075 * size


@dataclass(frozen=True)
class Legend:
    """Marks and their names, in columns."""

    handles: Sequence[Any]
    names: Sequence[str]
    handle_ems: float = 1.3
    size: float = 8
    columns: int = 1
    second_part: int = 0
    """The position of a heading that should begin a column."""

    @cached_property
    def width(self) -> float:
        """In inches."""
        each = self.handle_ems + _SPACING["handletextpad"] + _SPACING["columnspacing"]
        ems = each * len(self._columns()) - 0.6
        return sum(text_width(column, self.size) for column in self._columns()) + ems * self.size / 72

    @cached_property
    def height(self) -> float:
        """In inches."""
        gap = 0.25 * self.size / 72
        return gap + max(sum(text_height(name, self.size) + gap for name in c) for c in self._columns())

    @cached_property
    def untidiness(self) -> float:
        """The inches of room that its line breaks must win."""
        return _BREAK_COST * sum(name.count("\n") for name in self.names)

    def _columns(self) -> list[list[str]]:
        return [[self.names[place] if place >= 0 else "" for place in column] for column in self._places]

    @cached_property
    def _places(self) -> list[Array]:
        """Deal the entries to the columns. Blanks, at -1, set the two parts apart."""
        places = np.arange(len(self.names))
        if not self.second_part:
            return np.array_split(places, self.columns)
        if self.columns == 1:
            return [np.insert(places, self.second_part, -1)]
        # The heading stands alone on the first line, over the first of its part's columns.
        first, (heading, *second) = np.split(places, [self.second_part])
        fits = (
            n
            for n in range(1, len(places))
            if ceil(len(first) / (n + 1)) + ceil(len(second) / n) <= self.columns
        )
        rows = next(fits)
        under = np.pad(second, (0, -len(second) % rows), constant_values=-1).reshape(-1, rows)
        tops = np.where(np.arange(len(under)), -1, heading)
        beside = np.pad(first, (0, -len(first) % (rows + 1)), constant_values=-1).reshape(-1, rows + 1)
        return [*beside, *np.column_stack([tops, under])]

    def arrangements(self, size: float) -> Iterator["Legend"]:
        """List the ways to wrap the names and to split them into columns, the plainest first."""
        wrappings = (tuple(wrap(name, ems * size / 72, size) for name in self.names) for ems in _LINE_EMS)
        for names in dict.fromkeys(wrappings):
            for columns in range(1, min(len(names), _MOST_COLUMNS) + 1):
                yield replace(self, names=names, size=size, columns=columns)

    def flat(self, width: float, size: float) -> "Legend":
        """Arrange the legend in the least height that this width allows."""
        return min(
            self.arrangements(SMALL * size),
            key=lambda one: (max(one.width, width), one.height + one.untidiness),
        )

    def upright(self, height: float, size: float) -> "Legend":
        """Arrange the legend in as few columns as this height allows."""
        return min(self.arrangements(SMALL * size), key=lambda one: (max(one.height, height), one.columns))

    def shortened(self, count: int) -> "Legend":
        """Keep the first names, and say how many more there are."""
        if count >= len(self.names):
            return self
        names = [*self.names[:count], f"and {len(self.names) - count} more"]
        return replace(self, names=names, handles=[*self.handles[:count], blank()], second_part=0)

    def draw(self, owner: Axes | FigureBase, **place: Any) -> object:
        """Draw it as it is. The texts are set afterwards, because Matplotlib hides those that start with `_`."""
        style = {"frameon": False, "borderaxespad": 0, "handlelength": self.handle_ems, **_SPACING, **place}
        handles = [self.handles[place] if place >= 0 else blank() for place in np.concatenate(self._places)]
        box = owner.legend(
            handles, ["-"] * len(handles), fontsize=self.size, ncols=len(self._places), **style
        )
        for text, name in zip(box.get_texts(), chain(*self._columns()), strict=True):
            text.set_text(literal(name))
        columns: Any = box.get_children()[0].get_children()[-1]
        columns.align = "top"  # By default, a column that starts with a wrapped name stands higher.
        return box


def blank() -> Line2D:
    """Make the mark of a line that is only text."""
    return Line2D([], [], linestyle="")


def add_legend(ax: Axes, plain: Legend, side: str | None) -> None:
    """Put a legend `'right'` of, `'below'` or `'above'` the axes; with `None`, where it leaves the data most room."""
    panel = panel_of(ax)
    side = side or panel.legend_side
    left, upright = frame(panel.size)
    if side == "above":
        legend = plain.flat(panel.width - 1.5 * left, panel.size)
    else:
        legend, side = _best_place(plain, [side] if side else ["right", "below"], ax)
    corner, anchor, shift = {
        "right": ("upper left", (1, 1), (0.06, 0)),
        "below": ("upper left", (0, 0), (-0.6 * left, -0.66 * upright)),
        "above": ("lower left", (0, 1), (-0.3 * left, 0.05)),
    }[side]
    moved = ax.transAxes + ScaledTranslation(*shift, ax.figure.dpi_scale_trans)

    def draw(one: Legend) -> object:
        panel.legend_at_right = 0.8 * one.width * (side == "right")
        panel.lift_title(one.height * (side == "above"))
        return one.draw(ax, loc=corner, bbox_to_anchor=anchor, bbox_transform=moved)

    drawn = draw(legend)

    def narrow(width: float, _: float) -> None:
        """Follow an axes that its neighbours' labels have made narrower than planned."""
        nonlocal legend, drawn
        room = width - shift[0] + 0.15
        if legend.width > room and ax.get_legend() is drawn:
            shown = plain.shortened(len(legend.names) - (len(legend.names) < len(plain.names)))
            options = [shown.flat(room, size / SMALL) for size in sizes_down_from(legend.size)]
            legend = next((one for one in options if one.height <= legend.height + 0.2), options[-1])
            drawn = draw(legend)

    if side != "right" and not panel.is_ours:
        panel.rules.append(narrow)


def _best_place(legend: Legend, sides: list[str], ax: Axes) -> tuple[Legend, str]:
    panel = panel_of(ax)
    width, height = np.subtract((panel.width, panel.height), frame(panel.size))

    def room_left(option: tuple[Legend, str]) -> float:
        one, side = option
        if side == "right":
            return min(width - one.width, 0.9 * height) if one.height <= height + 0.2 else -one.height
        return min(0.9 * width, height - one.height) if one.width <= width + 0.25 else -one.width

    sizes = sizes_down_from(panel.small)
    fewer = [count for count in (40, 30, 24, 18, 12, 8, 5, 2) if count < len(legend.names) - 1]
    attempts = [(size, len(legend.names)) for size in sizes] + [(sizes[-1], count) for count in fewer]
    for size, count in attempts:
        options = [(one, side) for side in sides for one in legend.shortened(count).arrangements(size)]
        best = max(options, key=lambda option: room_left(option) - option[0].untidiness)
        if room_left(best) >= _LEAST_DATA * min(panel.width, panel.height):
            break
    return best
