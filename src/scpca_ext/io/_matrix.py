"""A table's numbers, apart from its annotations."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scpca_ext._log import listing, warn

from ._cells import NumberFormat, looks_numeric
from ._grid import Grid

# Columns that describe a feature even though they hold numbers.
_ANNOTATION = re.compile(
    r"(gene|feature|transcript|effective|eff|exon)?[ ._]?"
    r"(chr|chrom|chromosome|seqnames|start|end|stop|strand|length|width|pos|position|id|name|symbol)"
    r"|(ncbi|entrez)[ ._]?(gene)?[ ._]?(id)?|gc([ ._]?content)?",
    re.IGNORECASE,
)
_NAMES = {"id", "gene", "feature", "gene_id", "geneid"}
_TOTALS = {"total", "sum", "totals", "grand total"}


@dataclass(frozen=True)
class Table:
    """Numbers with the names of their rows and columns, and the rows' annotations."""

    values: np.ndarray
    columns: pd.Index
    rows: pd.DataFrame


def read_numbers(
    grid: Grid,
    numbers: NumberFormat,
    annotations: Collection[str],
    values: Collection[str],
    *,
    of_features: bool,
) -> Table:
    """Split a table. `annotations` and `values` name columns whose kind is known."""
    if unknown := [name for name in annotations if name not in grid.header]:
        raise KeyError(
            f"{grid.path.name} has no column {listing(unknown)}. Its columns are {listing(grid.header)}."
        )

    def is_known_annotation(name: str) -> bool:
        return name in annotations or (
            of_features and name not in values and _ANNOTATION.fullmatch(name) is not None
        )

    def numeric_columns(text: pd.DataFrame) -> list[int]:
        columns = zip(text.columns, text.to_numpy().T, strict=True)
        shares = {
            i: numbers.numeric_share(cells)
            for i, cells in columns
            if i and not is_known_annotation(grid.header[i])
        }
        return [
            i
            for i, share in shares.items()
            if grid.header[i] in values or (share >= 0.5 if share is not None else grid.header[i])
        ]

    # The first rows nearly always tell how to read the rest. If they do not, all are read as text.
    numeric, body = numeric_columns(grid.head), None
    try:
        guessed = numbers.settled(set(grid.head[numeric].to_numpy().ravel()), grid.separator)
        body = grid.typed(numeric, guessed) if numeric else None
    except ValueError:
        pass
    others = [i for i in range(1, len(grid.header)) if i not in numeric]
    if body is not None and not numeric_columns(body[others]):
        matrix, numbers = body[numeric].to_numpy(np.float64), guessed
    else:
        body = grid.text()
        numeric = numeric_columns(body)
        numbers = numbers.settled(pd.unique(body[numeric].to_numpy().ravel()), grid.separator)
        matrix = _parse(grid, body, numeric, numbers)
    if not numeric:
        raise ValueError(
            f"{grid.path.name} has no column of numbers. Check `sep`, and that it is not the sample sheet."
        )

    rows = {}
    for i in (i for i in range(1, len(grid.header)) if i not in numeric):
        name = grid.header[i]
        if (
            i > numeric[0]
            and not is_known_annotation(name)
            and (numbers.numeric_share(body[i].to_numpy()) or 0) > 0.1
        ):
            _parse(grid, body, [i], numbers)
        if name or any(body[i].tolist()):
            rows[name or f"column {i + 1}"] = numbers.annotation(body[i])
    if unnamed := [i + 1 for i in numeric if not grid.header[i]]:
        raise ValueError(
            f"Column {unnamed[0]} of {grid.path.name} has numbers and no name. Name it, or check `header_line`."
        )
    if (body[0] == "").any():
        raise ValueError(
            f"Line {body.index[body[0] == ''][0]} of {grid.path.name} has values and no name. Name or remove it."
        )
    table = Table(
        matrix,
        pd.Index([grid.header[i] for i in numeric]),
        pd.DataFrame(rows, index=body.index).set_axis(pd.Index(body[0].tolist())),
    )
    if (
        grid.header[-1].lower() in _NAMES
        and numeric[0] == 1
        and numbers.numeric_share(body[0].to_numpy()) == 1
    ):
        raise ValueError(
            f"{grid.path.name} starts with numbers, and its names seem to be in {grid.header[-1]!r}. Put them first."
        )
    return _without_totals(table)


def _without_totals(table: Table) -> Table:
    """Drop a last row or column that is named, and adds up, as a spreadsheet's total."""

    def is_total(name: str, values: np.ndarray) -> bool:
        if len(values) < 3 or name.lower().rstrip(":") not in _TOTALS:
            return False
        if found := np.allclose(np.nansum(values[:-1], axis=0), np.nan_to_num(values[-1]), rtol=1e-3):
            warn(f"{name!r} is the sum of the others, and was left out.")
        return found

    if is_total(table.rows.index[-1], table.values):
        table = Table(table.values[:-1], table.columns, table.rows.iloc[:-1].copy())
    if is_total(table.columns[-1], table.values.T):
        table = Table(table.values[:, :-1], table.columns[:-1], table.rows)
    return table


def _parse(grid: Grid, body: pd.DataFrame, columns: list[int], numbers: NumberFormat) -> np.ndarray:
    cells = body[columns].to_numpy()
    codes, distinct = pd.factorize(cells.ravel())
    values, is_stray = numbers.parse(pd.Series(distinct, dtype=object))
    if is_stray.any():
        row, column = np.argwhere(is_stray[codes].reshape(cells.shape))[0]
        cell, name = cells[row, column], grid.header[columns[column]]
        setting = (
            "set `decimal` and `thousands`"
            if looks_numeric(cell)
            else f"pass na_values=[{cell!r}] if it marks a gap"
        )
        raise ValueError(
            f"{cell!r} in row {body[0].iloc[row]!r}, column {name!r} of {grid.path.name} is not a number. "
            f"Correct it, {setting}, or pass annotations=[{name!r}] if that column holds no measurements."
        )
    return values[codes].reshape(cells.shape)
