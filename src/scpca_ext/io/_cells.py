"""What the text in a table's cells means."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

MISSING = ("", "NA", "N/A", "NaN", "nan", "NAN", "na", "n/a", "NULL", "null", "#N/A", "<NA>")

# Loose on purpose: a column of "1,234" or "<0.5" is a sample with a fault, not an annotation.
_NUMBER_LIKE = re.compile(
    r"[<>(]?\s*[-+−]?\s*(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%)]?|[-+]?inf", re.IGNORECASE
)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_CODE = re.compile(r"[-+]?0\d+|\d{16,}")


def looks_numeric(cell: str) -> bool:
    """Tell whether a cell is meant as a number, however it is spelled."""
    return cell.isdecimal() or _NUMBER_LIKE.fullmatch(cell) is not None


@dataclass(frozen=True)
class NumberFormat:
    """How numbers and gaps are written."""

    decimal: str | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = MISSING

    def numeric_share(self, cells: Iterable[str]) -> float | None:
        """Give the share of the cells with a value that are meant as numbers, or `None` if there are none."""
        kinds = [looks_numeric(cell) for cell in cells if cell not in self.missing]
        return sum(kinds) / len(kinds) if kinds else None

    def settled(self, cells: Iterable[str], separator: str | None) -> "NumberFormat":
        """Work out the decimal mark if it was not given. A mark that could group thousands is not guessed."""
        if self.decimal or self.thousands:
            return NumberFormat(
                self.decimal or ("," if self.thousands == "." else "."), self.thousands, self.missing
            )
        written = [cell for cell in cells if looks_numeric(cell)]
        marked = [cell for cell in written if "," in cell or "." in cell]
        for mark, other in (".,", ",."):
            if any(
                cell.rfind(mark) > cell.rfind(other) and not _GROUPED[mark].fullmatch(cell) for cell in marked
            ):
                return NumberFormat(mark, None, self.missing)
        # A point may group thousands where commas could be decimal marks, or beside whole numbers.
        doubts_points = separator == ";" or (separator == "\t" and len(marked) < len(written))
        if doubtful := [cell for cell in marked if "," in cell or doubts_points]:
            mark = "," if "," in doubtful[0] else "."
            raise ValueError(
                f"{doubtful[0]!r} could be a decimal or a whole number. Pass decimal={mark!r} or thousands={mark!r}."
            )
        return NumberFormat(".", None, self.missing)

    def parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers, and which cells are neither a number nor a gap."""
        text = cells.str.replace("−", "-")
        if self.thousands:
            text = text.str.replace(self.thousands, "")
        if self.decimal == ",":
            text = text.str.translate(str.maketrans(",.", ".,"))
        is_gap = cells.isin(self.missing).to_numpy()
        numbers = pd.to_numeric(text.mask(is_gap), errors="coerce").to_numpy(np.float64)
        return numbers, np.isnan(numbers) & ~is_gap

    def annotation(self, cells: pd.Series) -> pd.Series:
        """Type a column of annotations: numbers if all are, and none is a code such as 007; else labels."""
        is_gap, distinct = cells.isin(self.missing), cells.unique()
        if self.numeric_share(distinct) == 1 and not any(map(_CODE.fullmatch, distinct)):
            has_commas = self.thousands != "," and any(
                "," in cell and not _GROUPED[","].fullmatch(cell) for cell in distinct
            )
            numbers, is_stray = NumberFormat(
                "," if has_commas else self.decimal, self.thousands, self.missing
            ).parse(cells)
            if not is_stray.any():
                is_whole = not is_gap.any() and all(cell.lstrip("+-").isdecimal() for cell in distinct)
                return pd.Series(numbers.astype(np.int64) if is_whole else numbers, index=cells.index)
        return cells.astype(object).mask(is_gap).astype("category")
