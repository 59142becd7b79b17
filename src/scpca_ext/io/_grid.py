"""A file as a header and rows of text: its separator, and where the table starts."""

import csv
import gzip
import warnings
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
_HEAD_ROWS = 24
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
        texts = dict.fromkeys(set(range(self.raw_width)) - is_numeric, str.strip)
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                body = pd.read_csv(
                    self.path,  # Given a path, pandas can read in parallel.
                    sep=self.separator,
                    header=None,
                    skiprows=self.header_line,
                    encoding=self.encoding,
                    converters=texts,
                    keep_default_na=False,
                    na_values=numbers.missing,
                    decimal=numbers.decimal,
                    thousands=numbers.thousands,
                    skipinitialspace=True,
                )
        except (ValueError, IndexError):
            return None
        if body.shape[1] != self.raw_width or any(any(body[i].tolist()) for i in body.columns[width:]):
            return None
        if any(dtype.kind not in "iuf" for dtype in body.dtypes[list(numeric)]):
            return None
        names, last = body[0].tolist(), body[width - 1]
        if names[: len(self.head)] != self.head[0].tolist() or any(
            not name or name[0] == "#" for name in names
        ):
            return None
        # pandas pads a short row without a word.
        may_be_padded = last.isna().any() if width - 1 in is_numeric else (last == "").any()
        n_needed = len(body) * (body.shape[1] - 1)
        if may_be_padded and self._count_separators() != n_needed and self._has_short_line():
            return None
        return body

    def _has_short_line(self) -> bool:
        with _open(self.path, self.encoding) as file:
            lines = (line for line in islice(file, self.header_line, None) if line.strip())
            return any(line.count(str(self.separator)) < len(self.header) - 1 for line in lines)

    def _count_separators(self) -> int:
        with _open(self.path, self.encoding) as file:
            for _ in range(self.header_line):
                file.readline()
            chunks = (np.frombuffer(chunk.encode(), np.uint8) for chunk in iter(lambda: file.read(2**18), ""))
            return sum(int(np.count_nonzero(chunk == ord(str(self.separator)))) for chunk in chunks)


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
    if at is None or not (body := [row for row in rows[at + 1 :] if not is_comment(row[1])]):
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
