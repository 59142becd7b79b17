"""A file as a header and rows of text: its separator, and where the table starts."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ._layout import Row, find_header, is_comment, lacks_first_name, margin, regularity, trimmed
from ._rows import first_rows, open_text, text_rows, workbook_rows

_SEPARATORS = ("\t", ";", ",", " ")


@dataclass(frozen=True)
class Grid:
    """A table's header and first rows. Columns are known by position."""

    path: Path
    header: list[str]
    head: pd.DataFrame
    """Every row, for a workbook."""
    separator: str | None
    encoding: str
    header_line: int
    margin: int
    raw_width: int

    def text(self) -> pd.DataFrame:
        """Read every row as text."""
        if self.separator is None:
            return self.head
        with open_text(self.path, self.encoding) as file:
            rows = [row for row in text_rows(file, self.separator) if row[0] > self.header_line]
        if margin(rows) >= self.margin:
            rows = [(line, cells[self.margin :]) for line, cells in rows]
        return _frame(rows, len(self.header), self.path)


def read_grid(
    path: Path, separator: str | None, encoding: str, header_line: int | None, worksheet: str | int = 0
) -> Grid:
    """Find the table in a file."""
    if path.suffix.lower() in {".xlsx", ".xlsm"}:
        rows, separator = workbook_rows(path, worksheet), None
    else:
        readings = {}
        for candidate in [separator] if separator else _SEPARATORS:
            with open_text(path, encoding) as file:
                readings[candidate] = first_rows(file, candidate, header_line)
        separator = max(readings, key=lambda candidate: regularity(readings[candidate], candidate))
        rows = readings[separator]
    rows = [row for row in rows if row[0] >= (header_line or 0)]
    left = margin(rows)
    rows = [(line, cells[left:]) for line, cells in rows]
    at = 0 if header_line else find_header(rows, path.name)
    if at is None or not (body := [row for row in rows[at + 1 :] if not is_comment(row[1])]):
        raise ValueError(
            f"No table was found in {path.name}: it needs a header and rows below it. Check `sep` and `header_line`."
        )
    line, header = rows[at][0], trimmed(rows[at][1])
    header = [""] * lacks_first_name(header, body) + header
    head = _frame(body, len(header), path)
    raw_width = max(len(cells) for _, cells in body)
    return Grid(path, header, head, separator, encoding, line, left, raw_width)


def _frame(rows: list[Row], width: int, path: Path) -> pd.DataFrame:
    """Tabulate rows by line number, refusing those that do not fit the header."""
    rows = [row for row in rows if not is_comment(row[1])]
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            found = len(trimmed(cells)) if len(cells) > width else len(cells)
            raise ValueError(
                f"Line {line} of {path.name}, starting {cells[0][:30]!r}, has {found} fields where the "
                f"header has {width}. Complete or remove it, or check `sep` and `header_line`."
            )
    return pd.DataFrame(
        [cells[:width] for _, cells in rows], [line for line, _ in rows], range(width), dtype=object
    )
