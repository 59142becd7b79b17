"""Arrays in h5ad and zarr files. They are only ever read, and by slices of their own datasets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import (
    Block,
    checked_indices,
    checked_indptr,
    csr_block,
    dense_block,
    dense_ranges,
    row_ranges,
)
from scpca_ext._util.types import Array

from .spill import SLAB_ENTRIES, spill_columns

Reader = tuple[list[slice], Callable[[slice], list[Block]]]

_DAMAGED = "The file is truncated or damaged: {}. Copy or download it again."


class _Checked:
    """A dataset whose failed reads say what they mean."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        # HDF5 answers a read beyond the end of a file with zeros.
        file = getattr(dataset, "file", None)
        self.path = Path(file.filename) if file and file.driver == "sec2" else None
        self.size = file.id.get_filesize() if file and self.path and file.mode == "r" else 0

    def __len__(self) -> int:
        return int(self.dataset.shape[0])

    def __getitem__(self, rows: slice) -> Array:
        with _reading():
            values = np.asarray(self.dataset[rows])
        if self.path and self.path.exists() and self.path.stat().st_size < self.size:
            raise OSError(
                _DAMAGED.format(f"{self.path.name} has {self.path.stat().st_size:,} of {self.size:,} bytes")
            )
        return values


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, EOFError) as error:  # Each codec has its own.
        raise OSError(_DAMAGED.format(error)) from error


def dense_reader(dataset: Any, columns: Array | None) -> Reader:
    """Read an HDF5 or zarr array by rows."""
    values = _Checked(dataset)
    n_rows, n_columns = dataset.shape
    blocks = dense_ranges(n_rows, n_columns)
    # Reading part of a stored chunk decompresses all of it, so a piece is at least a chunk high.
    height = (dataset.chunks or (1,))[0]
    step = min(-(-height // blocks[0].stop), max(1, 16 * SLAB_ENTRIES // (blocks[0].stop * n_columns)))
    groups = {blocks[at].start: blocks[at : at + step] for at in range(0, len(blocks), step)}

    def read(piece: slice) -> list[Block]:
        held = values[piece]
        return [
            dense_block(held[r.start - piece.start : r.stop - piece.start], r, columns)
            for r in groups[piece.start]
        ]

    return [slice(group[0].start, group[-1].stop) for group in groups.values()], read


def sparse_reader(matrix: Any, columns: Array | None) -> Reader:
    """Read anndata's backed CSR or CSC matrix. Slicing it through anndata would check or load too much."""
    is_csr = matrix.format == "csr"
    n_rows, n_columns = matrix.shape
    for name in ("data", "indices") if min(matrix.shape) > 1 else ():
        _require_all_chunks(matrix.group[name], name)
    indices = _Checked(matrix.group["indices"])
    data = _Checked(matrix.group["data"])
    indptr = checked_indptr(
        _Checked(matrix.group["indptr"])[:], n_rows if is_csr else n_columns, min(len(indices), len(data))
    )
    if is_csr:
        return row_ranges(indptr), lambda rows: [csr_block(indptr, indices, data, rows, n_columns, columns)]

    def slab(span: slice) -> sparse.csc_array:
        entries = slice(indptr[span.start], indptr[span.stop])
        rows = indices[entries]
        checked_indices(rows, n_rows)
        return sparse.csc_array(
            (data[entries], rows, indptr[span.start : span.stop + 1] - entries.start),
            (n_rows, span.stop - span.start),
        )

    cuts = np.unique(
        [0, *np.searchsorted(indptr, np.arange(0, indptr[-1], SLAB_ENTRIES)), n_columns]
    ).tolist()
    kept = np.diff(indptr)[slice(None) if columns is None else columns].sum()
    return spill_columns(matrix.shape, cuts, slab, columns, int(kept))


def _require_all_chunks(array: Any, name: str) -> None:
    """Zarr answers a read of a missing chunk with zeros, which no chunk of a sparse matrix's entries is."""
    if (
        hasattr(array, "nchunks_initialized")
        and array.shape[0] > 1
        and array.nchunks_initialized < array.nchunks
    ):
        raise OSError(_DAMAGED.format(f"chunks of the matrix's {name!r} are missing"))
