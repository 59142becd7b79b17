"""A text file or a workbook as numbered rows of text cells."""

import csv
import gzip
from collections.abc import Iterator
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd

from scpca_ext._util import log

from ._layout import Row

_HEAD_ROWS = 24
_MOST_PREAMBLE = 1000


def open_text(path: Path, encoding: str) -> IO[str]:
    """Open a file, through gzip if it is named so."""
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)


def text_rows(file: IO[str], separator: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def first_rows(file: IO[str], separator: str, header_line: int | None) -> list[Row]:
    """Read any preamble, and enough of the table to recognise it."""
    rows: list[Row] = []
    skipped, n_table_rows = header_line or 0, 0
    try:
        for line, cells in islice(text_rows(file, separator), _MOST_PREAMBLE + skipped):
            rows.append((line, cells))
            n_table_rows += line > skipped and not cells[0].startswith("#")
            if n_table_rows == _HEAD_ROWS:
                break
    except csv.Error:  # With the wrong separator, a long line is one oversized field.
        return []
    return rows


def workbook_rows(path: Path, worksheet: str | int) -> list[Row]:
    """Read a worksheet's rows that are not empty."""
    values = pd.read_excel(
        path, worksheet, header=None, dtype=object, na_filter=False, engine="openpyxl"
    ).to_numpy()
    if dates := [_as_text(cell) for cell in values[:, :1].ravel() if isinstance(cell, date)]:
        log.warn(
            f"The first column of {path.name} holds dates, perhaps genes that Excel renamed: {log.listing(dates, 3)}."
        )
    return [
        (line, cells) for line, row in enumerate(values, 1) if any(cells := [_as_text(cell) for cell in row])
    ]


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return str(cell).strip()
