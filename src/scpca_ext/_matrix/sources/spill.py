"""Rows of a matrix that is stored by columns, by way of a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import Block, to_blocks
from scpca_ext._util import parallel
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

SLAB_ENTRIES = 4_000_000
_PIECE_ENTRIES = 1_000_000
_MOST_PIECES = 2000  # Every slab writes to every piece, so their product must stay modest.


class _Scratch:
    """Arrays in an unnamed file, which goes when this object or the process does."""

    def __init__(self) -> None:
        self.file, self.lock = tempfile.TemporaryFile(prefix="scpca_ext"), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, array: Array) -> tuple[int, int, Any]:
        place = self.file.tell(), array.nbytes, array.dtype
        try:
            self.file.write(np.ascontiguousarray(array).data)
        except OSError as error:
            raise OSError(
                f"A CSC matrix is copied to {tempfile.gettempdir()}: {error}. Set TMPDIR, or save it as CSR."
            ) from error
        return place

    def read(self, place: tuple[int, int, Any]) -> Array:
        with self.lock:
            self.file.seek(place[0])
            return np.frombuffer(self.file.read(place[1]), place[2])


def spill_columns(
    shape: tuple[int, int],
    cuts: list[int],
    read_slab: Callable[[slice], Any],
    columns: Array | None,
    n_entries: int,
) -> tuple[list[slice], Callable[[slice], list[Block]]]:
    """Read the slabs of columns between `cuts` once; return pieces of rows and a reader for them."""
    n_rows, n_columns = shape
    scratch = _Scratch()
    wanted = np.arange(n_columns) if columns is None else np.sort(columns)
    order = None if columns is None or (wanted == columns).all() else np.searchsorted(wanted, columns)
    pieces = parallel.spans(n_rows, -(-n_rows // min(_MOST_PIECES, 1 + n_entries // _PIECE_ENTRIES)))
    places: dict[int, list[list[tuple[int, int, Any]]]] = {rows.start: [] for rows in pieces}
    with progress("transposing", n_columns, "features") as tracker:
        for start, stop in pairwise(cuts):
            if len(chosen := wanted[(wanted >= start) & (wanted < stop)] - start):
                slab = sparse.csc_array(read_slab(slice(start, stop)))[:, chosen].tocsr()
                for rows in pieces:
                    part = slab[rows].tocsc()
                    places[rows.start].append(
                        [scratch.write(a) for a in (part.data, part.indices, np.diff(part.indptr))]
                    )
            tracker.advance(stop - start)

    def read(rows: slice) -> list[Block]:
        by_kind = zip(*places[rows.start], strict=True)
        data, indices, counts = (np.concatenate([scratch.read(place) for place in kind]) for kind in by_kind)
        indptr = np.r_[0, np.cumsum(counts)]
        piece = sparse.csc_array((data, indices, indptr), (rows.stop - rows.start, len(wanted)))
        return to_blocks(piece.tocsr(), order, rows.start, n_entries)

    return pieces, read
