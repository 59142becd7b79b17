"""The quick way to read a table's body, by pandas' parser, for files with nothing unusual in them."""

import warnings
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from ._cells import NumberFormat
from ._grid import Grid
from ._rows import open_text


def read_regular(grid: Grid, numeric: Sequence[int], numbers: NumberFormat) -> pd.DataFrame | None:
    """Read the rows, with some columns as numbers. Any irregularity gives `None`."""
    if grid.separator is None or grid.margin:
        return None
    texts = set(range(grid.raw_width)) - set(numeric)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            body = pd.read_csv(
                grid.path,  # Given a path, pandas can read in parallel.
                sep=grid.separator,
                header=None,
                skiprows=grid.header_line,
                encoding=grid.encoding,
                converters=dict.fromkeys(texts, str.strip),
                keep_default_na=False,
                na_values=numbers.missing,
                decimal=numbers.decimal,
                thousands=numbers.thousands,
                skipinitialspace=True,
            )
    except (ValueError, IndexError):
        return None
    if body.shape[1] != grid.raw_width:
        return None
    # pandas 3 finds gaps in converted columns too. A name such as NA then looks empty, and irregular.
    for column in texts:
        body[column] = body[column].astype(object).where(body[column].notna(), "")
    is_regular = (
        _fits_header(grid, body)
        and all(dtype.kind in "iuf" for dtype in body.dtypes[list(numeric)])
        and _has_plain_names(grid, body)
        and not _was_padded(grid, body, grid.separator)
    )
    return body if is_regular else None


def _fits_header(grid: Grid, body: pd.DataFrame) -> bool:
    beyond = body.columns[len(grid.header) :]
    return not any(any(body[i].tolist()) for i in beyond)


def _has_plain_names(grid: Grid, body: pd.DataFrame) -> bool:
    names = body[0].tolist()
    return names[: len(grid.head)] == grid.head[0].tolist() and all(name and name[0] != "#" for name in names)


def _was_padded(grid: Grid, body: pd.DataFrame, separator: str) -> bool:
    """Tell whether a row may have been short, which pandas makes up without a word."""
    last = body[len(grid.header) - 1]
    suspects = set(np.flatnonzero(last.isna() | (last == "")).tolist())
    if not suspects:
        return False
    with open_text(grid.path, grid.encoding) as file:
        lines = (line for line in islice(file, grid.header_line, None) if not line.isspace())
        row = -1
        for row, line in enumerate(lines):
            if row in suspects and _unquoted(line).count(separator) < len(grid.header) - 1:
                return True
    return row + 1 != len(body)  # With a line break inside a cell, the wrong lines were tested.


def _unquoted(line: str) -> str:
    return "".join(line.split('"')[::2])
