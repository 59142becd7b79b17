"""Joining a sample sheet to a table, by name."""

import unicodedata

import pandas as pd

from scpca_ext._util.log import listing, warn

from ._cells import NumberFormat, looks_numeric
from ._grid import Grid

_STRAY_SHARE = 0.25


class Sheet:
    """A sheet's columns as typed values, and as the text by which samples are matched."""

    def __init__(self, given: pd.DataFrame | Grid, numbers: NumberFormat, id_column: str | None) -> None:
        self.numbers = numbers
        self.read_as_labels = pd.Index([])
        if isinstance(given, Grid):
            body = given.text()
            body = body.loc[:, [bool(name) or body[i].any() for i, name in enumerate(given.header)]]
            self.text = body.set_axis([given.header[i] or f"column {i + 1}" for i in body.columns], axis=1)
            require_unique(self.text.columns, "The sheet's columns")
            self.values = pd.DataFrame({name: numbers.annotation(cells) for name, cells in self.text.items()})
            self.read_as_labels = self.values.select_dtypes("category").columns
        else:
            self.values = (
                given if isinstance(given.index, pd.RangeIndex) else given.reset_index(allow_duplicates=True)
            )
            self.values = self.values.loc[:, ~self.values.columns.duplicated()]
            self.text = self.values.astype(object).map(str)
        self.text = self.text.map(composed)
        if id_column is not None and id_column not in self.text.columns:
            raise KeyError(
                f"The sheet has no column {id_column!r}. Its columns are {listing(self.text.columns)}."
            )
        self.candidates = list(self.text.columns) if id_column is None else [id_column]

    def match(self, names: pd.Index) -> tuple[str, int]:
        """Find the first column that holds most of these names, and count them."""
        counts = {
            column: int(names.map(composed).isin(self.text[column]).sum()) for column in self.candidates
        }
        best = max(counts, key=counts.__getitem__)
        return best, counts[best]

    def require_orientation(self, samples: pd.Index, features: pd.Index, other_layout: str) -> None:
        """Refuse a table whose features are the sheet's samples."""
        if self.match(samples)[1] / len(samples) < 0.5 <= self.match(features)[1] / len(self.text):
            raise ValueError(
                f"The table looks transposed: the sheet's names match its features. Pass features_in={other_layout!r}."
            )

    def joined(self, as_typed: pd.Index) -> pd.DataFrame:
        """Give one row for each of the table's samples, and report those that either side lacks."""
        samples = as_typed.map(composed)
        column, n_found = self.match(samples)
        if not n_found:
            raise ValueError(
                f"No sample of the table ({listing(samples, 3)}) is in the sheet, whose {column!r} has "
                f"{listing(self.text[column], 3)}. Names must match as typed; `sample_column` chooses the column."
            )
        names = pd.Index(self.text[column].tolist())
        require_unique(names, f"Samples in the sheet's {column!r}")
        rivals = [
            c
            for c in self.candidates
            if samples.isin(self.text[c]).sum() == n_found and not self.text[c].equals(self.text[column])
        ]
        if rivals and column != self.text.columns[0]:
            raise ValueError(
                f"The sheet's {column!r} and {rivals[0]!r} both match the samples. Pass one as `sample_column`."
            )
        if len(unlisted := samples[~samples.isin(names)]):
            warn(
                f"The sheet lacks {len(unlisted):,} samples, which get no annotations: {listing(unlisted)}. "
                "If one is not a sample, pass it in `annotations`."
            )
        if len(unmeasured := names[~names.isin(samples)]):
            warn(
                f"The table lacks {len(unmeasured):,} samples of the sheet, left out: {listing(unmeasured)}."
            )
        self._report_stray_words(column)
        rows = self.values.drop(columns=column).set_axis(names).reindex(samples).set_axis(as_typed)
        return rows.apply(
            lambda c: c.cat.remove_unused_categories() if isinstance(c.dtype, pd.CategoricalDtype) else c
        )

    def _report_stray_words(self, id_column: str) -> None:
        """Warn of a column of numbers that a word or two have turned into labels."""
        for name in self.read_as_labels.difference([id_column], sort=False):
            cells = [cell for cell in self.text[name] if cell not in self.numbers.missing]
            words = [cell for cell in cells if not looks_numeric(cell)]
            if 0 < len(words) <= _STRAY_SHARE * len(cells):
                warn(
                    f"The sheet's {name!r} is read as labels, because of {listing(dict.fromkeys(words), 3)}. "
                    "If it holds numbers, correct those cells, or pass them in `na_values`."
                )


def composed(name: str) -> str:
    """Give an accented name one spelling for matching: macOS writes ü as two characters."""
    return unicodedata.normalize("NFC", name)


def require_unique(names: pd.Index, what: str) -> None:
    """Refuse repeated names."""
    if not names.is_unique:
        raise ValueError(
            f"{what} are repeated: {listing(names[names.duplicated()].unique())}. Give each its own name."
        )
