"""Text measured and wrapped before it is drawn. Lengths are in inches, and sizes of text in points."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import matplotlib as mpl
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

SMALL = 0.85  # Of ticks, legends and notes, relative to axis labels.
SMALLEST = 5.5  # Journals ask for at least 5 points.
_SLACK = 1.05  # Text that is snapped to pixels comes out a little wider than its outline.
_BREAKS = r"(?<= )", r"(?<=[_/;|-])", ""  # Where to break, if the place before leaves a piece too long.


def literal(text: object) -> str:
    """Escape the user's text, so that Matplotlib does not read a pair of `$` as mathematics."""
    return str(text).replace("$", r"\$")


def text_width(texts: str | Iterable[object], size: float) -> float:
    """Measure the longest line of these texts."""
    family = mpl.rcParams["font.family"][0]
    font = (family, *mpl.rcParams.get(f"font.{family}", ()))  # type: ignore[call-overload]
    advances = _advances(font)
    lines = (texts if isinstance(texts, str) else "\n".join(map(str, texts))).split("\n")
    return max(sum(map(advances.__getitem__, line)) for line in lines) * size / 72 * _SLACK


def text_height(texts: str | Iterable[str], size: float) -> float:
    """Measure the tallest of these texts."""
    breaks = [text.count("\n") for text in ([texts] if isinstance(texts, str) else texts)]
    return (1.2 + 1.33 * max(breaks, default=0)) * size / 72


def wrap(text: object, width: float, size: float, most_lines: int | None = None) -> str:
    """Break a text into lines, between words where it can. Only lines beyond `most_lines` are left out."""
    if text_width(text := str(text), size) <= width and most_lines is None:
        return text
    lines = []
    for paragraph in text.split("\n"):
        lines.append("")
        for piece in _pieces(paragraph, width, size, _BREAKS):
            if lines[-1] and text_width((lines[-1] + piece).rstrip(), size) > width:
                lines.append("")
            lines[-1] += piece
    if most_lines is not None and len(lines) > most_lines:
        # Names often differ only at the end, so that is kept.
        start, end = lines[most_lines - 1], "".join(lines[most_lines:])
        lines[most_lines - 1 :] = [f"{start[: len(start) // 2]}…{end[-max(1, len(start) // 2 - 1) :]}"]
    return "\n".join(line.rstrip() for line in lines)


def _pieces(text: str, width: float, size: float, breaks: Sequence[str]) -> list[str]:
    if not breaks or text_width(text.rstrip(), size) <= width:
        return [text]
    return [piece for part in re.split(breaks[0], text) for piece in _pieces(part, width, size, breaks[1:])]


def sizes_down_from(size: float) -> list[float]:
    """List the sizes to try for text that must fit."""
    return [size, *(smaller for smaller in (10, 8.5, 7.5, 6.5, 6, SMALLEST) if smaller < size)]


class _Advances(dict[str, float]):
    """The width of each character in the current font, in ems."""

    def __missing__(self, character: str) -> float:
        def measure(text: str) -> float:
            return text_to_path.get_text_width_height_descent(text, FontProperties(size=1), ismath=False)[0]

        self[character] = measure(f"|{character}|") - measure("||")
        return self[character]


@cache
def _advances(_font: tuple[str, ...]) -> _Advances:
    return _Advances()
