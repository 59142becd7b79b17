import csv
import gzip
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._util import log
from scpca_ext._util.arguments import as_list, require_choice

from ._cells import MISSING, NumberFormat
from ._grid import read_grid
from ._matrix import read_numbers
from ._sheet import Sheet, require_unique


def read_table(
    path: str | PathLike[str],
    samples: str | PathLike[str] | pd.DataFrame | None = None,
    *,
    features_in: Literal["rows", "columns"] = "rows",
    annotations: str | Sequence[str] | None = None,
    sample_column: str | None = None,
    sep: str | None = None,
    decimal: Literal[".", ","] | None = None,
    thousands: str | None = None,
    na_values: str | Sequence[str] | None = None,
    header_line: int | None = None,
    worksheet: str | int = 0,
    encoding: str = "utf-8-sig",
) -> AnnData:
    r"""Read a table of measurements, and a sample sheet, from CSV or TSV (also `.gz`) or `.xlsx`.

    The first column holds the names, which stay text as typed. The separator, a decimal comma, and titles
    or `#` comments above the header are recognised. What is ambiguous is an error that names the argument
    to settle it.

    Parameters
    ----------
    path
        The table.
    samples
        The sample sheet, joined by name in any order. Samples that either side lacks get a warning; those
        of the table are kept.
    features_in
        Whether the table's rows or its columns are the features.
    annotations
        Columns that hold no measurements. Columns of text, and featureCounts' `Chr`, `Start`, `End`,
        `Strand` and `Length`, need not be named.
    sample_column
        The sheet's column of sample names. By default, the one that matches the table best.
    sep, decimal, thousands
        The table's separator, decimal mark and mark between thousands, if they cannot be recognised.
    na_values
        Further words for a missing value, beside empty cells, `NA`, `N/A`, `NaN`, `NULL` and `#N/A`.
    header_line
        The line of the table's header, counted from 1.
    worksheet
        The name or position of the table's worksheet.
    encoding
        Of the text files. Excel's plain CSV needs `'cp1252'`, and its Unicode text `'utf-16'`.

    Returns
    -------
    Samples x features as float64 with NaN in the gaps, the sheet in `obs` and the annotations in `var`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import scpca_ext as sx
    >>> _ = Path("table.csv").write_text("id;symbol;01;02\n7157;TP53;1,5;2\n672;BRCA1;NA;0,25")
    >>> adata = sx.io.read_table("table.csv")
    >>> adata.to_df()
        7157   672
    01   1.5   NaN
    02   2.0  0.25
    """
    require_choice("features_in", features_in, ["rows", "columns"])
    require_choice("decimal", decimal, [None, ".", ","])
    if any(mark is not None and len(mark) != 1 for mark in (sep, thousands)) or (
        thousands and thousands == decimal
    ):
        raise ValueError(
            f"sep={sep!r} and thousands={thousands!r} must be single characters, and differ from `decimal`."
        )
    numbers = NumberFormat(decimal, thousands, (*MISSING, *as_list(na_values)))
    by_rows = features_in == "rows"
    sheet = None
    if isinstance(samples, pd.DataFrame):
        sheet = Sheet(samples, numbers, sample_column)
    elif samples is not None:
        with _reading(samples) as file:
            sheet = Sheet(
                read_grid(file, None, encoding, None), NumberFormat(missing=numbers.missing), sample_column
            )
    with _reading(path) as file:
        grid = read_grid(file, sep, encoding, header_line, worksheet)
        listed = set(sheet.text[sheet.match(pd.Index(grid.header[1:]))[0]]) if sheet and by_rows else set()
        table = read_numbers(grid, numbers, as_list(annotations), listed, of_features=by_rows)

    bare = pd.DataFrame(index=table.columns)
    obs, var = (bare, table.rows) if by_rows else (table.rows, bare)
    if sheet:
        sheet.require_orientation(obs.index, var.index, "columns" if by_rows else "rows")
    require_unique(obs.index, f"Sample names in {grid.path.name}")
    if sheet:
        joined = sheet.joined(obs.index)
        obs = pd.concat([obs, joined.rename(columns={name: f"{name}_sheet" for name in obs.columns})], axis=1)
    if not var.index.is_unique:
        repeated = var.index[var.index.duplicated()].unique()
        log.warn(
            f"Feature names are repeated: {log.listing(repeated)}. All are kept; call `.var_names_make_unique()`."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Variable names are not unique")
        return AnnData(np.ascontiguousarray(table.values.T if by_rows else table.values), obs=obs, var=var)


@contextmanager
def _reading(path: str | PathLike[str]) -> Iterator[Path]:
    file = Path(path).expanduser()
    try:
        yield file
    except UnicodeError as error:
        raise ValueError(
            f"{file.name} is not text in this encoding ({error}). Save it as 'CSV UTF-8' or .xlsx, or pass "
            "encoding='cp1252' or 'utf-16'. A gzipped file must be named .gz."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error, BadZipFile, csv.Error) as error:
        raise ValueError(
            f"{file.name} is damaged, or not what its extension says: {error}. Save it again."
        ) from error
