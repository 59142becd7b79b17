"""A table's measurements, apart from its annotations."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._util.log import listing, warn
from scpca_ext._util.types import Array

from ._cells import NumberFormat, looks_numeric
from ._grid import Grid
from ._layouts import MOTHUR

Columns = dict[int, Array]
Choice = str | re.Pattern[str] | Sequence[str] | None

# Columns that describe a feature even though they hold numbers.
_ANNOTATION = re.compile(
    r"(?i)(gene|feature|transcript|effective|eff|exon)?[ ._]?"
    r"(chr|chrom|chromosome|seqnames|start|end|stop|strand|length|width|pos|position|id|name|symbol)"
    r"|(ncbi|entrez|clade)[ ._]?(gene|tax)?[ ._]?(id)?|gc([ ._]?content)?"
)
_NAMES_TITLE = re.compile(
    r"(?i)#.*|.*[\W_](id|name|symbol)s?|([\W_]|(gene|feature|probe|set|transcript|protein|peptide|otu|asv"
    r"|metabolite|compound|tax(on|a)|species|genus|sample|row|name|symbol|id|ref|mirna|marker|time)s?)*"
)
_FAULTY_SAMPLE = 0.1  # Among the samples, a column with this share of numbers is one with faults.
_SAMPLED = 2000  # Cells that tell pandas what to expect. More would spare it text, and take longer.


def lacks_header(grid: Grid) -> bool:
    """Tell a first row of measurements from a header whose samples are numbered."""
    _, *columns = zip(grid.header[:_SAMPLED], *grid.head, strict=False)
    names = [column[0] for column in columns if any(map(looks_numeric, column[1:]))]
    is_numbered = names[:3] == ["1", "2", "3"] or any(re.fullmatch(r"0\d+", name) for name in names)
    return not (is_numbered or _NAMES_TITLE.fullmatch(grid.header[0])) and NumberFormat().share(names) == 1


def read_values(grid: Grid, given: NumberFormat, choice: Choice, aside: list[str], kept: set[str]) -> AnnData:
    """Give a table with its columns as `obs`. Those in `kept` are not taken for annotations by their names."""
    header = grid.header
    head = list(zip(*grid.head[: 3 + _SAMPLED // len(header)], strict=True))  # By columns.
    chosen = _chosen(grid, choice, aside)
    used = [i for i, name in enumerate(header) if name or any(head[i])]
    first = 1 if grid.layout is MOTHUR else next((i for i in used if i not in chosen), 0)
    known = {*aside, *filter(_ANNOTATION.fullmatch, set(header) - kept)}
    possible = [i for i, name in enumerate(header) if i in chosen or (i != first and name not in known)]

    # The first rows tell pandas which columns to read as numbers, and with which marks.
    likely = [i for i in possible if (given.share(head[i]) or 0) >= 0.5]
    seen = dict.fromkeys(cell for i in chosen or likely for cell in head[i])
    numbers = given if given.decimal else given.shown_by(seen)
    likely = [] if numbers.doubt(seen, grid.sep, grid.name) else likely  # Later rows may settle the mark.
    numeric = {*likely, *(i for i, name in enumerate(header) if name == "Length" and i != first)}
    columns, lines = grid.columns(numeric, replace(numbers, thousands=given.thousands))

    chosen = chosen or _samples_among({i: columns[i] for i in possible}, header, given)
    _require_names(grid, chosen, columns[first], lines)
    written = {i: columns[i] for i in chosen if columns[i].dtype == object}
    read = dict(enumerate(columns)) | (_as_numbers(grid, written, numbers, columns[first]) if written else {})
    rest = {i: c for i, c in enumerate(columns) if i not in chosen and i != first and (header[i] or any(c))}
    typed = {i: c if c.dtype != object else numbers.typed(c) for i, c in rest.items()}
    flags = {i: c == "+" for i, c in rest.items() if header[i] in grid.layout.flags}
    var = pd.DataFrame(typed | flags, columns[first]).rename(columns=lambda i: header[i] or f"column {i + 1}")
    return AnnData(np.array([read[i] for i in chosen], np.float64), _notes(grid, chosen, numbers), var)


def _samples_among(columns: Columns, header: list[str], numbers: NumberFormat) -> dict[int, str]:
    """Name the columns that are mostly numbers. After the first of them, a smaller share is enough."""
    samples: dict[int, str] = {}
    for i, cells in columns.items():
        share = numbers.share(cells) if cells.dtype == object else 1
        least = _FAULTY_SAMPLE if samples else 0.5
        is_sample = bool(header[i]) if share is None else share >= least  # An empty column, if it has a name.
        if is_sample:
            samples[i] = header[i]
    return samples


def _chosen(grid: Grid, choice: Choice, aside: list[str]) -> dict[int, str]:
    """Name the columns of measurements by position, where the user or the layout tells which they are."""
    titles = {i: name for i, name in enumerate(grid.header) if name not in aside}
    choice = [choice] if isinstance(choice, str) and choice in grid.header else choice
    names = set() if choice is None or isinstance(choice, str | re.Pattern) else set(map(str, choice))
    chosen = {i: name for i, name in titles.items() if name in names}
    usual = () if names else grid.layout.samples
    for pattern in [choice] if isinstance(choice, str | re.Pattern) else usual:
        matches = {i: found for i, name in titles.items() if (found := re.search(pattern, name))}
        chosen = chosen or {i: found.groupdict().get("sample") or titles[i] for i, found in matches.items()}
    if (unknown := sorted({*aside, *names}.difference(grid.header))) or (choice is not None and not chosen):
        raise KeyError(f"{grid.name} has no column {unknown or choice!r}. It has {listing(grid.header, 30)}.")
    if choice is None and (grid.sizes or grid.layout is MOTHUR):
        n_annotations = 2 if grid.layout is MOTHUR else [*grid.sizes, 1][2]  # GCT 1.2 has one.
        return {i: name for i, name in titles.items() if i > n_annotations}
    return chosen


def _require_names(grid: Grid, chosen: dict[int, str], names: Array, lines: Array) -> None:
    if not chosen:
        raise ValueError(f"{grid.name} has no column of numbers. Check `sep`, and that it is not the sheet.")
    if unnamed := [i + 1 for i, name in chosen.items() if not name]:
        raise ValueError(f"Column {unnamed[0]} of {grid.name} has numbers and no name. Name or remove it.")
    if len(blank := lines[names == ""]):
        raise ValueError(f"Line {blank[0]} of {grid.name} has values and no name. Name or remove it.")
    ends_with_names = grid.header[-1].lower() in {"id", "gene", "feature", "gene_id", "geneid"}
    if ends_with_names and not _NAMES_TITLE.fullmatch(grid.header[0]) and looks_numeric(names[0]):
        raise ValueError(f"The names in {grid.name} seem to be in {grid.header[-1]!r}. Put them first.")
    if grid.sizes and grid.sizes[0] != len(names):
        warn(f"{grid.name} announces {grid.sizes[0]:,} features and has {len(names):,}. It may be cut short.")


def _as_numbers(grid: Grid, written: Columns, numbers: NumberFormat, names: Array) -> Columns:
    """Read the columns that pandas left as text, or name the cells that are not numbers."""
    codes, distinct = pd.factorize(np.concatenate(list(written.values())))
    numbers = numbers if numbers.decimal else numbers.shown_by(distinct)
    if doubt := numbers.doubt(distinct, grid.sep, grid.name):
        raise doubt
    values = list(map(numbers.number, distinct))
    if strays := [cell for cell, value in zip(distinct, values, strict=True) if value is None]:
        column, row = divmod(int(np.argmax(codes == values.index(None))), len(names))
        advice = f"pass na_values={strays} if they are missing" if len(strays) < 9 else "check `decimal`"
        raise ValueError(
            f"{strays[0]!r} in row {names[row]!r}, column {grid.header[list(written)[column]]!r} of {grid.name} "
            f"is not a number. Correct such values, or {advice}. If that column is not a sample, choose the "
            f"samples with `columns`, as a list or a pattern, from {listing(grid.header, 30)}."
        )
    return dict(zip(written, np.array(values)[codes].reshape(len(written), -1), strict=True))


def _notes(grid: Grid, chosen: dict[int, str], numbers: NumberFormat) -> pd.DataFrame:
    """Tabulate the rows that describe the samples. GEO writes each characteristic as "name: value"."""
    notes: dict[str, Array] = defaultdict(lambda: np.full(len(chosen), "", object))
    describing = [cells for cells in grid.notes if grid.sizes or cells[0].startswith("!Sample_")]
    for cells in describing:
        for row, i in enumerate(chosen):
            name, value = cells[0].removeprefix("!Sample_"), "".join(cells[i : i + 1])
            if name.startswith("characteristics") and ": " in value:
                name, value = value.split(": ", 1)
            if value not in {"", "-666"}:  # GCT's missing value.
                notes[name][row] += f"; {value}" if notes[name][row] else value
    return pd.DataFrame({name: numbers.typed(cells) for name, cells in notes.items()}, list(chosen.values()))
