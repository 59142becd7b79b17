"""What a reader would find wrong with a figure's text, measured on the text that is really drawn."""

from itertools import combinations
from unittest import mock

from matplotlib.text import Text

_TOLERANCE = 1  # Pixels; the box of a text is a little larger than its ink.
_SMALLEST = 5.5  # Points.


def drawn_texts(figure):
    """Draw a figure, and return each text that it shows with its box in pixels."""
    shown, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            shown[text] = Text.get_window_extent(text, renderer)
        draw(text, renderer)

    with mock.patch.object(Text, "draw", record):
        figure.canvas.draw()
    return shown


def faults(figure):
    """List the texts that overlap, are cut off or too small, or lie on another panel, and legends on the data."""
    boxes = {text: box.padded(-_TOLERANCE) for text, box in drawn_texts(figure).items()}
    found = [
        f"{one.get_text()!r} overlaps {other.get_text()!r}"
        for one, other in combinations(boxes, 2)
        if _meet(boxes[one], boxes[other])
    ]
    panels = [ax for ax in figure.axes if ax.axison]
    for text, box in boxes.items():
        if (box.min < 0).any() or (box.max > figure.bbox.max).any():
            found.append(f"{text.get_text()!r} is cut off")
        if text.get_fontsize() < _SMALLEST:
            found.append(f"{text.get_text()!r} is too small")
        if any(_meet(box, ax.bbox) and text not in ax.texts for ax in panels):
            found.append(f"{text.get_text()!r} lies on the data")
    found += [f"{ax.get_xlabel()!r} is squeezed" for ax in panels if ax.bbox.size.min() < 0.3 * figure.dpi]
    return found


def _meet(one, other):
    return one.x0 < other.x1 and other.x0 < one.x1 and one.y0 < other.y1 and other.y0 < one.y1
