"""A table's numbers, apart from its annotations."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scpca_ext._util.log import listing, warn
from scpca_ext._util.types import Array

from ._cells import NumberFormat, looks_numeric
from ._grid import Grid
from ._regular import read_regular

# Columns that describe a feature even though they hold numbers.
_ANNOTATION = re.compile(
    r"(gene|feature|transcript|effective|eff|exon)?[ ._]?"
    r"(chr|chrom|chromosome|seqnames|start|end|stop|strand|length|width|pos|position|id|name|symbol)"
    r"|(ncbi|entrez)[ ._]?(gene)?[ ._]?(id)?|gc([ ._]?content)?",
    re.IGNORECASE,
)
_NAMES = {"id", "gene", "feature", "gene_id", "geneid"}
_FAULTY_SAMPLE = 0.1  # Among the samples, a column with this share of numbers is one with faults.
_TOTALS = {"total", "sum", "totals", "grand total"}


@dataclass(frozen=True)
class Table:
    """Numbers with the names of their rows and columns, and the rows' annotations."""

    values: Array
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

    kinds = _Kinds(grid, numbers, annotations, values, of_features)
    body = _read_quickly(kinds) or _read_as_text(kinds)
    if not body.numeric:
        raise ValueError(
            f"{grid.path.name} has no column of numbers. Check `sep`, and that it is not the sample sheet."
        )
    rows = _row_annotations(body, kinds)
    _require_names(grid, body)
    return _without_totals(Table(body.values, pd.Index([grid.header[i] for i in body.numeric]), rows))


@dataclass(frozen=True)
class _Kinds:
    """Tells a table's measurements from its annotations."""

    grid: Grid
    numbers: NumberFormat
    annotations: Collection[str]
    values: Collection[str]
    of_features: bool

    def is_known_annotation(self, column: int) -> bool:
        name = self.grid.header[column]
        if name in self.annotations:
            return True
        return self.of_features and name not in self.values and _ANNOTATION.fullmatch(name) is not None

    def numeric(self, text: pd.DataFrame) -> list[int]:
        columns = zip(text.columns, text.to_numpy().T, strict=True)
        return [column for column, cells in columns if self._is_numeric(column, cells)]

    def _is_numeric(self, column: int, cells: Array) -> bool:
        if column == 0 or self.is_known_annotation(column):
            return False
        name = self.grid.header[column]
        share = self.numbers.numeric_share(cells)
        return name in self.values or (bool(name) if share is None else share >= 0.5)


@dataclass(frozen=True)
class _Body:
    """A table's rows, which of its columns are numeric, their values, and how those were written."""

    cells: pd.DataFrame
    numeric: list[int]
    values: Array
    numbers: NumberFormat


def _read_quickly(kinds: _Kinds) -> _Body | None:
    """Read the rest as the first rows suggest, which is nearly always right."""
    grid = kinds.grid
    numeric = kinds.numeric(grid.head)
    try:
        numbers = kinds.numbers.settled(set(grid.head[numeric].to_numpy().ravel()), grid.separator)
    except ValueError:  # Later rows may settle the decimal mark.
        return None
    cells = read_regular(grid, numeric, numbers) if numeric else None
    if cells is None or kinds.numeric(cells[_others(grid, numeric)]):
        return None
    return _Body(cells, numeric, cells[numeric].to_numpy(np.float64), numbers)


def _read_as_text(kinds: _Kinds) -> _Body:
    cells = kinds.grid.text()
    numeric = kinds.numeric(cells)
    numbers = kinds.numbers.settled(pd.unique(cells[numeric].to_numpy().ravel()), kinds.grid.separator)
    return _Body(cells, numeric, _parse(kinds.grid, cells, numeric, numbers), numbers)


def _others(grid: Grid, numeric: list[int]) -> list[int]:
    return sorted(set(range(1, len(grid.header))) - set(numeric))


def _row_annotations(body: _Body, kinds: _Kinds) -> pd.DataFrame:
    grid, columns = kinds.grid, {}
    for column in _others(grid, body.numeric):
        name, cells = grid.header[column], body.cells[column]
        may_be_sample = column > body.numeric[0] and not kinds.is_known_annotation(column)
        if may_be_sample and (body.numbers.numeric_share(cells.to_numpy()) or 0) > _FAULTY_SAMPLE:
            _parse(grid, body.cells, [column], body.numbers)  # Raises, naming its first word.
        if name or any(cells.tolist()):
            columns[name or f"column {column + 1}"] = body.numbers.annotation(cells)
    return pd.DataFrame(columns, index=body.cells.index).set_axis(pd.Index(body.cells[0].tolist()))


def _require_names(grid: Grid, body: _Body) -> None:
    names, file = body.cells[0], grid.path.name
    if unnamed := [column + 1 for column in body.numeric if not grid.header[column]]:
        raise ValueError(
            f"Column {unnamed[0]} of {file} has numbers and no name. Name it, or check `header_line`."
        )
    if len(lines := names.index[names == ""]):
        raise ValueError(f"Line {lines[0]} of {file} has values and no name. Name or remove it.")
    ends_with_names = grid.header[-1].lower() in _NAMES and body.numeric[0] == 1
    if ends_with_names and body.numbers.numeric_share(names.to_numpy()) == 1:
        raise ValueError(
            f"{file} starts with numbers, and its names seem to be in {grid.header[-1]!r}. Put them first."
        )


def _without_totals(table: Table) -> Table:
    """Drop a last row or column that is named, and adds up, as a spreadsheet's total."""

    def is_total(name: str, values: Array) -> bool:
        if len(values) < 3 or name.lower().rstrip(":") not in _TOTALS:
            return False
        given = ~np.isnan(values[-1])
        sums = np.nansum(values[:-1], axis=0)
        if found := bool(given.any()) and np.allclose(sums[given], values[-1, given], rtol=1e-3):
            warn(f"{name!r} is the sum of the others, and was left out.")
        return found

    if is_total(table.rows.index[-1], table.values):
        table = Table(table.values[:-1], table.columns, table.rows.iloc[:-1].copy())
    if is_total(table.columns[-1], table.values.T):
        table = Table(table.values[:, :-1], table.columns[:-1], table.rows)
    return table


def _parse(grid: Grid, body: pd.DataFrame, columns: list[int], numbers: NumberFormat) -> Array:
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
