"""Recognising a fit's scores or loadings after rows were removed or reordered, or columns dropped or flipped.

A signature holds the number of rows, the columns' sums of squares and a few whole rows. It needs no names.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

SAME_SQUARES = 1e-4  # Relative change in a sum of squares that a change of type can cause.
# Whole rows that are recorded. More are found in a smaller subset, and take more room in every file.
_PROBES = 256
# If this many probes are expected among some rows, all are absent only once in ten million times.
_SURE_TO_FIND = 16
_HASHED_ROWS = 4096
_GOLDEN = (5**0.5 - 1) / 2  # Steps of this share never fall into step with a pattern in the rows.


@dataclass(frozen=True)
class Match:
    """The fit's component behind each column, numbered from 0, and ±1 for its direction."""

    components: Array
    signs: Array
    has_all_rows: bool

    @classmethod
    def in_order(cls, width: int, *, has_all_rows: bool) -> "Match":
        """Take the columns to be the fit's first."""
        return cls(np.arange(width), np.ones(width), has_all_rows)


def signature(matrix: Array) -> dict[str, Any]:
    """Describe a new result."""
    return {
        "count": len(matrix),
        "squares": moments(matrix)[1],
        "probes": single(matrix[scattered(len(matrix), _PROBES)]),
    }


def fingerprint(matrix: Array) -> str:
    """Hash evenly spaced rows, in their order."""
    sample = matrix[:: 1 + len(matrix) // _HASHED_ROWS].astype(np.float32, order="C")
    return hashlib.sha256(repr(matrix.shape).encode() + sample.tobytes()).hexdigest()[:16]


def recognise(matrix: Array, squares: Array, stored: Mapping[str, Any]) -> Match | None:
    """Match a matrix, with these sums of squares, to a signature; `None` if it is something else."""
    count, fitted_squares = stored["count"], stored["squares"]
    match, is_conclusive = None, False
    if "probes" in stored:  # Format 1 has none.
        match, is_conclusive = _by_probes(matrix, stored["probes"], count)
    if len(matrix) != count:
        if match or is_conclusive or len(squares) != len(fitted_squares):
            return match
        return Match.in_order(len(squares), has_all_rows=False)
    if match is None:
        return None if is_conclusive else by_squares(squares, fitted_squares, SAME_SQUARES)
    is_same = _agree(squares, fitted_squares[match.components], SAME_SQUARES)
    return Match(match.components, match.signs, has_all_rows=True) if is_same else None


def by_squares(squares: Array, fitted: Array, tolerance: float) -> Match | None:
    """Tell the columns apart by their sizes alone, which cannot show a flip."""
    if len(squares) > len(fitted):
        return None
    for components in (np.arange(len(squares)), np.abs(squares[:, None] - fitted).argmin(axis=1)):
        if _agree(squares, fitted[components], tolerance):
            return Match(components, np.ones(len(squares)), has_all_rows=True)
    return None


def moments(matrix: Array) -> Array:
    """Return the columns' sums and sums of squares."""

    def part(rows: slice) -> Array:
        block = matrix[rows].astype(np.float64)
        with np.errstate(invalid="ignore"):
            return np.array([np.ones(len(block)) @ block, np.einsum("ij,ij->j", block, block)])

    return np.sum(parallel.run(part, parallel.spans(len(matrix), 4096)), axis=0)


def _by_probes(matrix: Array, probes: Array, count: int) -> tuple[Match | None, bool]:
    """Look for the recorded rows, and say whether finding none would prove anything."""
    width = matrix.shape[1]
    if len(matrix) == count and np.array_equal(single(matrix[scattered(count, _PROBES)]), probes[:, :width]):
        return Match.in_order(width, has_all_rows=False), True
    share = len(probes) / max(count, 1)
    searched = matrix[:: max(1, int(len(matrix) * share / (4 * _SURE_TO_FIND)))]
    leading, sizes = np.abs(single(searched[:, 0])), np.abs(probes)
    candidates = np.flatnonzero(np.isin(leading, sizes[sizes > 0]))
    votes = np.zeros((width, 2 * probes.shape[1]))
    _, distinct = np.unique(leading[candidates], return_index=True)
    for row in single(searched[candidates[distinct]]):
        for probe in probes[(sizes == abs(row[0])).any(axis=1)]:
            if (is_equal := row[:, None] == np.r_[probe, -probe]).any(axis=1).all():
                votes += is_equal
    if not votes.any():
        return None, bool(np.count_nonzero(leading) * share >= (_SURE_TO_FIND if share < 1 else 1))
    # Columns of zeros tie, and then keep their places.
    flipped, components = np.divmod((votes + np.eye(*votes.shape) / 2).argmax(axis=1), probes.shape[1])
    return Match(components, 1.0 - 2 * flipped, has_all_rows=False), True


def scattered(count: int, most: int) -> Array:
    """Choose up to `most` of so many positions, from all over their range."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * _GOLDEN % 1 * count).astype(np.intp)


def single(values: Array) -> Array:
    """Cast to float32, in which values are recorded."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _agree(actual: Array, expected: Array, tolerance: float) -> bool:
    return np.allclose(actual, expected, rtol=tolerance, atol=1e-10 * expected.max())
