"""Where the table lies in a file's first rows, and which separator cuts them best."""

from collections import Counter
from itertools import pairwise

from ._cells import MISSING, looks_numeric

Row = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells, of which at least one is not empty."""


def trimmed(cells: list[str]) -> list[str]:
    """Drop the empty cells at the end."""
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def is_comment(cells: list[str]) -> bool:
    """Tell a comment from a feature whose name starts with `#`."""
    return cells[0].startswith("#") and not any(map(looks_numeric, cells[1:]))


def regularity(rows: list[Row], separator: str) -> tuple[int, float]:
    """Rate a separator by how many rows it cuts alike, the header included, and then by the numbers it frees."""
    if not (width := _usual_width(rows)):
        return 0, 0
    alike = [cells for _, cells in rows if len(cells) in {width, max(2, width - 1)}]
    kinds = [looks_numeric(cell) for cells in alike[-3:] for cell in cells[1:100] if cell not in MISSING]
    # Names and titles hold spaces, so those must do clearly better than any other separator.
    return len(alike) // (2 if separator == " " else 1), sum(kinds) / max(1, len(kinds))


def find_header(rows: list[Row], name: str) -> int | None:
    """Take the first row that is about as full as the table, unless a better header follows it."""
    lower_half = (cells for _, cells in rows[len(rows) // 2 :] if not is_comment(cells))
    width = min(max(map(len, map(trimmed, lower_half)), default=0), _usual_width(rows))
    full = [
        index
        for index, (_, cells) in enumerate(rows)
        if len(cells) >= width - 1 and 2 * sum(map(bool, cells[1:])) >= max(1, width - 2)
    ]
    for index, following in pairwise(full):
        line, cells = rows[index]
        next_line, next_cells = rows[following]
        is_commented = cells[0].startswith("#")
        is_partial = sum(map(bool, cells[1:])) < sum(map(bool, next_cells[1:]))
        has_holes = not all(trimmed(cells)[1:]) and not any(map(looks_numeric, next_cells))
        if (is_commented and next_cells[0].startswith("#")) or (is_partial and has_holes):
            continue
        if not _has_words_over_numbers(next_cells, rows[-1][1]):
            return index
        if not (is_commented or is_partial):
            raise ValueError(
                f"{name} seems to have two headers, on lines {line} and {next_line}. Remove the second, or pass "
                "header_line to skip the first."
            )
    return full[-1] if full else None


def lacks_first_name(header: list[str], body: list[Row]) -> bool:
    """Tell whether the header is one field short, as R writes it above row names."""
    rows = [cells for _, cells in body if not is_comment(cells)]
    is_mostly_longer = 2 * sum(len(cells) > len(header) for cells in rows) > len(rows)
    return is_mostly_longer and max(len(trimmed(cells)) for cells in rows) == len(header) + 1


def margin(rows: list[Row]) -> int:
    """Count the empty columns left of the table."""
    return min((next(index for index, cell in enumerate(cells) if cell) for _, cells in rows), default=0)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1 and not is_comment(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _has_words_over_numbers(cells: list[str], last: list[str]) -> bool:
    above = [cell for cell, below in zip(cells[:0:-1], last[:0:-1], strict=False) if looks_numeric(below)]
    return len(above) > 1 and not any(cell in MISSING or looks_numeric(cell) for cell in above)
