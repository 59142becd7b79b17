"""A file as a header and rows of text: its separator, and where the table starts."""

import csv
import gzip
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from scpca_ext import _log

from ._cells import NumberFormat
from ._layout import Row, find_header, is_comment, lacks_first_name, margin, regularity, trimmed

_SEPARATORS = ("\t", ";", ",", " ")
_HEAD_ROWS = 40
_MOST_PREAMBLE = 1000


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
        with _open(self.path, self.encoding) as file:
            rows = [row for row in _rows(file, self.separator) if row[0] > self.header_line]
        if margin(rows) >= self.margin:
            rows = [(line, cells[self.margin :]) for line, cells in rows]
        return _frame(rows, len(self.header), self.path)

    def typed(self, numeric: Sequence[int], numbers: NumberFormat) -> pd.DataFrame | None:
        """Read a regular table quickly, with some columns as floats. Any irregularity gives `None`."""
        if self.separator is None or self.margin:
            return None
        width, is_numeric = len(self.header), set(numeric)
        with _open(self.path, self.encoding) as file:
            for _ in range(self.header_line):
                file.readline()
            try:
                body = pd.read_csv(
                    file,
                    sep=self.separator,
                    header=None,
                    dtype={i: np.float64 if i in is_numeric else object for i in range(self.raw_width)},
                    keep_default_na=False,
                    na_values=dict.fromkeys(numeric, numbers.missing),
                    decimal=numbers.decimal,
                    thousands=numbers.thousands,
                    skipinitialspace=True,
                )
            except ValueError:
                return None
        if body.shape[1] < width or any(body[i].str.strip().any() for i in body.columns[width:]):
            return None
        for column in set(range(width)) - is_numeric:
            body[column] = body[column].str.strip()
        # pandas pads a short row without a word.
        has_gap_at_end = body[width - 1].isna().any() or (
            width - 1 not in is_numeric and (body[width - 1] == "").any()
        )
        if (
            (body[0] == "").any()
            or body[0].str.startswith("#").any()
            or (has_gap_at_end and self._has_short_line())
        ):
            return None
        return body

    def _has_short_line(self) -> bool:
        with _open(self.path, self.encoding) as file:
            lines = (line for line in islice(file, self.header_line, None) if line.strip())
            return any(line.count(str(self.separator)) < len(self.header) - 1 for line in lines)


def read_grid(
    path: Path, separator: str | None, encoding: str, header_line: int | None, worksheet: str | int = 0
) -> Grid:
    """Find the table in a file."""
    if path.suffix.lower() in {".xlsx", ".xlsm"}:
        rows, separator = _workbook_rows(path, worksheet), None
    else:
        readings = {}
        for candidate in [separator] if separator else _SEPARATORS:
            with _open(path, encoding) as file:
                readings[candidate] = _first_rows(file, candidate, header_line)
        separator = max(readings, key=lambda candidate: regularity(readings[candidate], candidate))
        rows = readings[separator]
    rows = [row for row in rows if row[0] >= (header_line or 0)]
    left = margin(rows)
    rows = [(line, cells[left:]) for line, cells in rows]
    at = 0 if header_line else find_header(rows, path.name)
    if at is None or not (body := rows[at + 1 :]):
        raise ValueError(
            f"No table was found in {path.name}: it needs a header and rows below it. Check `sep` and `header_line`."
        )
    line, header = rows[at][0], trimmed(rows[at][1])
    header = [""] * lacks_first_name(header, body) + header
    head, raw_width = _frame(body, len(header), path), max(len(cells) for _, cells in body)
    return Grid(path, header, head, separator, encoding, line, left, raw_width)


def _open(path: Path, encoding: str) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)


def _rows(file: IO[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _first_rows(file: IO[str], separator: str, header_line: int | None) -> list[Row]:
    rows: list[Row] = []
    try:
        for row in islice(_rows(file, separator), _MOST_PREAMBLE + (header_line or 0)):
            rows.append(row)
            if (
                sum(not cells[0].startswith("#") and line > (header_line or 0) for line, cells in rows)
                >= _HEAD_ROWS
            ):
                break
    except csv.Error:  # With the wrong separator, a long line is one oversized field.
        return []
    return rows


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


def _workbook_rows(path: Path, worksheet: str | int) -> list[Row]:
    values = pd.read_excel(
        path, worksheet, header=None, dtype=object, na_filter=False, engine="openpyxl"
    ).to_numpy()
    if dates := [_as_text(cell) for cell in values[:, :1].ravel() if isinstance(cell, date)]:
        _log.warn(
            f"The first column of {path.name} holds dates, perhaps genes that Excel renamed: {_log.listing(dates, 3)}."
        )
    return [
        (line, cells) for line, row in enumerate(values, 1) if any(cells := [_as_text(cell) for cell in row])
    ]


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return str(cell).strip()
