"""Names beside points, placed so that none covers another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from scpca_ext._util.types import Array

from ._figure import INK
from ._panel import panel_of
from ._text import literal, sizes_down_from, text_height, text_width, wrap

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]
_DISTANCES = np.array([0, 0.07, 0.14, 0.22, 0.32, 0.44, 0.58, 0.75, 1.0])  # Inches beyond the marker.
_COVERING = 0.25  # A label moves this many inches to uncover a point.
_MOST_COVERED = 2  # More do not count, or the labels in a dense cloud would all flee from it.
_OUTWARD = 0.05  # And this many to lie beyond the tip of its arrow.
_LONGEST = 14  # Ems.


class Labels:
    """The labels of one axes. Each takes the nearest free place whenever the axes changes size."""

    def __init__(self, ax: Axes, obstacles: Array) -> None:
        self.ax, self.size = ax, panel_of(ax).small
        self.names: list[str] = []
        self.texts: list[Any] = []
        self.anchors, self.gaps = np.empty((0, 2)), np.empty(0)
        self.origin: Array | None = None
        """Of arrows, whose labels belong beyond their tips."""
        self.obstacles = obstacles
        """Points that the labels keep off, where that costs little."""

    def add(self, anchors: Array, names: Sequence[object], gap: float, **style: Any) -> None:
        """Name points from `gap` inches away; with no gap, on top of them if there is room."""
        if len(names) and not self.names:
            self._start()
        backing = {"boxstyle": "round,pad=0.08", "facecolor": "white", "alpha": 0.6, "linewidth": 0}
        style |= {"textcoords": "offset points", "ha": "center", "va": "center", "in_layout": False}
        for anchor, name in zip(anchors, names, strict=True):
            self.names.append(wrap(name, _LONGEST * self.size / 72, self.size))
            text = literal(self.names[-1])
            self.texts.append(self.ax.annotate(text, anchor, (0, 0), size=self.size, bbox=backing, **style))
        self.anchors = np.vstack([self.anchors, anchors])
        self.gaps = np.append(self.gaps, np.full(len(names), gap))

    def _start(self) -> None:
        self.leaders = LineCollection([], colors=INK, linewidths=0.5, transform=self.ax.transAxes)
        self.ax.add_collection(self.leaders, autolim=False)
        self.left_out = self.ax.text(1, 0, "", transform=self.ax.transAxes, ha="right", va="bottom")
        panel_of(self.ax).rules.append(self._place)

    def _place(self, width: float, height: float) -> None:
        room = np.array([width, height])
        to_axes = self.ax.transData - self.ax.transAxes
        anchors, obstacles = (to_axes.transform(points) * room for points in (self.anchors, self.obstacles))
        is_inside = ((anchors >= 0) & (anchors <= room)).all(axis=1)
        outward = anchors - (anchors if self.origin is None else to_axes.transform(self.origin) * room)
        outward /= np.maximum(np.linalg.norm(outward, axis=1, keepdims=True), 1e-9)
        legends = []
        legend = self.ax.get_legend()
        if legend and legend.get_frame_on():  # Only those inside the axes have a frame.
            box = legend.get_window_extent().transformed(self.ax.transAxes.inverted())
            low, high = box.get_points() * room
            legends.append([(low + high) / 2, (high - low) / 2])
        sizes = sizes_down_from(self.size)
        for size, has_note in [*((size, False) for size in sizes), (sizes[-1], True)]:
            named = zip(self.texts, self.names, strict=True)
            halves = np.array([_half_extent(text, name, size) for text, name in named])
            note = np.array([text_width("000 labels do not fit", size), text_height("", size)]) / 2 * has_note
            taken = np.array([[[room[0] - note[0], note[1]], note], *legends])
            centres = _free_places(anchors, halves, self.gaps, outward, obstacles, room, taken)
            if not (count := int((np.isnan(centres[:, 0]) & is_inside).sum())):
                break
        self.left_out.set(text=f"{count} labels do not fit" * bool(count), fontsize=size)
        for text, shift in zip(self.texts, centres - anchors, strict=True):
            text.set(visible=not np.isnan(shift[0]), position=np.nan_to_num(shift) * 72, fontsize=size)
        ends = np.clip(anchors, centres - halves, centres + halves)
        is_far = np.linalg.norm(ends - anchors, axis=1) > self.gaps + 0.03
        self.leaders.set_segments(list(np.stack([anchors, ends], axis=1)[is_far] / room))


def _half_extent(text: Any, name: str, size: float) -> tuple[float, float]:
    widening = 1.15 if text.get_fontweight() == "bold" else 1
    return widening * text_width(name, size) / 2 + 0.015, text_height(name, size) / 2 + 0.005


def _free_places(
    anchors: Array, halves: Array, gaps: Array, outward: Array, obstacles: Array, room: Array, taken: Array
) -> Array:
    """Find each label's centre, or NaN, the most crowded first. `taken` has other boxes' centres and halves."""
    centres = np.vstack([np.full(anchors.shape, np.nan), taken[:, 0]])
    halves = np.vstack([halves, taken[:, 1]])
    crowding = (np.linalg.norm(anchors[:, None] - anchors, axis=2) < 0.3).sum(axis=1)
    to_edge = _DIRECTIONS / np.abs(_DIRECTIONS).max(axis=1, keepdims=True)
    for index in np.argsort(-crowding, kind="stable"):
        anchor, half = anchors[index], halves[index]
        if (anchor < 0).any() or (anchor > room).any():
            continue
        shifts = (to_edge * half + (gaps[index] + _DISTANCES)[:, None, None] * _DIRECTIONS).reshape(-1, 2)
        costs = (_DISTANCES[:, None] - _OUTWARD * _DIRECTIONS @ outward[index]).ravel()
        if not gaps[index]:
            shifts, costs = np.vstack([[0, 0], shifts]), np.append(-1, costs)
        places = anchor + shifts
        is_free = ((places >= half) & (places <= room - half)).all(axis=1)
        is_free &= ~_touch(places, centres, half + halves).any(axis=1)
        if is_free.any():
            places, costs = places[is_free], costs[is_free]
            if gaps[index]:
                covered = _touch(places, obstacles, half[None] + 0.6 * gaps[index]).sum(axis=1)
                costs = costs + _COVERING * np.minimum(covered, _MOST_COVERED)
            centres[index] = places[costs.argmin()]
    return centres[: len(anchors)]


def _touch(places: Array, others: Array, reach: Array) -> Array:
    across, up = (np.abs(places[:, axis, None] - others[:, axis]) < reach[:, axis] for axis in (0, 1))
    return across & up
