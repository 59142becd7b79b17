"""A finding in words, as a panel of its own."""

from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

from ._figure import INK, PAD
from ._panel import panel_of
from ._text import literal, text_height, wrap

_HEADLINE = 1.1  # Its size, relative to other text.
_BOLD = 1.15  # How much wider bold text is.


@dataclass(frozen=True)
class Notice:
    """A coloured headline over a paragraph."""

    headline: str
    message: str
    color: str

    def _wrapped(self, room: float, size: float) -> tuple[str, str]:
        room -= 2 * PAD
        # On a coarse screen, long lines come out wider than measured.
        return wrap(self.headline, room / _BOLD, _HEADLINE * size), wrap(self.message, 0.96 * room, size)

    def height(self, room: float, size: float) -> float:
        """Measure the inches that it takes in a panel this wide."""
        headline, message = self._wrapped(room, size)
        return text_height(headline, _HEADLINE * size) + text_height(message, size) + 0.15

    def draw(self, ax: Axes) -> None:
        """Fill an axes."""
        size = panel_of(ax).size
        headline, message = self._wrapped(panel_of(ax).width, size)
        ax.set_axis_off()
        place: dict[str, Any] = {
            "xycoords": "axes fraction",
            "textcoords": "offset points",
            "va": "top",
            "in_layout": False,
        }
        large = _HEADLINE * size
        ax.annotate(literal(headline), (0, 1), (0, -1), size=large, weight="bold", color=self.color, **place)
        below = -3 - 72 * text_height(headline, large)
        ax.annotate(literal(message), (0, 1), (0, below), size=size, color=INK, **place)
