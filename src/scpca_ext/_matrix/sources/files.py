"""The matrices of one or more h5ad or zarr files, stacked as one, with their columns aligned."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import anndata as ad
import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import dense_ranges, sparsify
from scpca_ext._matrix.blocks.dense import DenseBlock
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock, index_type
from scpca_ext._util import parallel
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .damage import blaming
from .disk import file_reader
from .hdf5 import open_unlocked
from .spill import Scratch
from .still_on_disk import StillOnDisk
from .stream import Reader


@contextmanager
def open_root(path: Path) -> Iterator[Any]:
    """Open an h5ad file, or the folder of a zarr store, for reading."""
    if path.is_dir():
        import zarr

        if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
            raise ValueError(f"{path} is a folder, but no zarr store. Pass a list of the files in it.")
        with blaming(path):
            group = zarr.open_group(path, mode="r")
        yield group
    else:
        with blaming(path):
            file = open_unlocked(path)
        with file:
            yield file


def _as_matrix(element: Any) -> Any:
    return element if hasattr(element, "shape") else ad.io.sparse_dataset(element)


def _stamp(path: Path, key: str) -> tuple[int, int]:
    """Return what changes when a matrix is written again."""
    with blaming(path):
        status = (path / key if path.is_dir() else path).stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class MatrixFile:
    """One file's share of a `FileMatrix`. It holds no file open, so there can be thousands."""

    path: Path
    key: str
    stamp: tuple[int, int]
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    layout: str
    """`"csr"`, `"csc"` or `"dense"`."""
    columns: Array
    """The file's column for each column of the whole; -1 where it has none."""

    @classmethod
    def describe(cls, path: Path, root: Any, key: str) -> Self:
        """Describe the matrix `root[key]` of the open file, with its own columns."""
        matrix = _as_matrix(root[key])
        layout = getattr(matrix, "format", "dense")
        return cls(
            path, key, _stamp(path, key), matrix.shape, matrix.dtype, layout, np.arange(matrix.shape[-1])
        )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse what was read, or the error that reading gave, if the file has been written to."""
        try:
            yield
        finally:
            if _stamp(self.path, self.key) != self.stamp:
                raise OSError(
                    f"{self.path} was changed, truncated or damaged after it was opened. Open it again. "
                    "`io.save_results` keeps what you have computed."
                )

    def reader(self, columns: Array, scratch: Callable[[], Scratch]) -> Reader:
        """Read these distinct columns of the file."""
        if not len(columns):
            return Reader(dense_ranges(self.shape[0], len(self.columns)), _no_columns)
        is_all = np.array_equal(columns, np.arange(self.shape[1]))
        with self.unchanged(), open_root(self.path) as root:
            matrix = _as_matrix(root[self.key])
            reader = file_reader(matrix, None if is_all else columns, by_name=True, scratch=scratch)

        def read(piece: slice) -> list[Block]:
            with self.unchanged():
                return reader.read(piece)

        return Reader(reader.pieces, read)


def _no_columns(rows: slice) -> list[Block]:
    indptr = np.zeros(rows.stop - rows.start + 1, np.int64)
    return [SparseBlock(rows, 0, indptr, np.zeros(0, np.uint16), np.zeros(0, np.float32))]


class FileMatrix(StillOnDisk):
    """A read-only matrix in files. As with anndata's own backed matrices, indexing loads what is indexed."""

    def __init__(self, files: Sequence[MatrixFile], recipe: dict[str, Any]) -> None:
        self.files = files
        self.recipe = recipe
        """What `io` needs to open the same files again."""
        self.starts = np.cumsum([0, *(file.shape[0] for file in files)]).tolist()
        self.is_dense = all(file.layout == "dense" for file in files)

    @property
    def shape(self) -> tuple[int, int]:
        """Samples by features."""
        return self.starts[-1], len(self.files[0].columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        """A type that holds every file's values."""
        return np.result_type(*{file.dtype for file in self.files})

    @property
    def backend(self) -> str:
        """The format of the first file."""
        return "zarr" if self.files[0].path.is_dir() else "hdf5"

    def __repr__(self) -> str:
        where = self.files[0].path if len(self.files) == 1 else f"{len(self.files):,} files"
        return f"<{self.shape[0]:,} x {self.shape[1]:,} matrix of {self.dtype}, left in {where}>"

    def copy(self) -> Self:
        """Return this matrix, which nothing can change."""
        return self

    def reader(self, columns: Array | None, rows: Array | None = None) -> Reader:
        """Read these distinct columns. Given sorted `rows`, read only the pieces that have any of them."""
        scratch = cache(Scratch)  # One temporary file serves all CSC matrices.
        shares: dict[int, tuple[Reader, slice, int, Array]] = {}
        pieces = []
        for file, top in zip(self.files, self.starts, strict=False):
            if file.shape[0] and _has_any(rows, slice(top, top + file.shape[0])):
                own = file.columns if columns is None else file.columns[columns]
                reader = file.reader(own[own >= 0], scratch)
                for piece in reader.pieces:
                    if _has_any(rows, span := slice(top + piece.start, top + piece.stop)):
                        pieces.append(span)
                        shares[span.start] = reader, piece, top, own
        is_dense = self.is_dense

        def read(span: slice) -> list[Block]:
            reader, piece, top, own = shares[span.start]
            return [_placed(block, top, own, is_dense=is_dense) for block in reader.read(piece)]

        return Reader(pieces, read)

    def bands(self, columns: Array | None = None, rows: Array | None = None) -> Iterator[Any]:
        """Yield these distinct columns of these sorted rows, as dense or CSR matrices of a few rows each."""
        reader, dtype = self.reader(columns, rows), self.dtype

        def band(block: Any) -> Any:
            values = block.values if self.is_dense else sparse.csr_matrix(block.to_scipy())
            if rows is not None:
                first, last = np.searchsorted(rows, [block.rows.start, block.rows.stop])
                values = values[rows[first:last] - block.rows.start]
            values = values.astype(dtype, copy=False)
            return values if self.is_dense else values.sorted_indices()

        for batch in parallel.spans(len(reader.pieces), parallel.n_threads()):
            pieces = reader.pieces[batch]
            for bands in parallel.run(lambda piece: list(map(band, reader.read(piece))), pieces):
                yield from bands

    def __getitem__(self, index: Any) -> Any:
        index = () if index is Ellipsis else index if isinstance(index, tuple) else (index,)
        index = (*index, *[slice(None)] * (2 - len(index)))
        rows, columns = (np.arange(length)[each] for length, each in zip(self.shape, index, strict=True))
        (rows, row_order), (columns, column_order) = map(_distinct, (rows, columns))
        values = self._load(rows, columns)
        values = values if row_order is None else values[row_order]
        values = values if column_order is None else values[:, column_order]
        is_scalar = [isinstance(each, int | np.integer) for each in index]
        if self.is_dense or all(is_scalar):
            return values[tuple(0 if scalar else slice(None) for scalar in is_scalar)]
        return values

    def to_memory(self) -> Any:
        """Load the matrix: as an array if every file is dense, and else as CSR."""
        return self[:]

    def _load(self, rows: Array, columns: Array) -> Any:
        shape, dtype = (len(rows), len(columns)), self.dtype
        if not all(shape):
            return np.zeros(shape, dtype) if self.is_dense else sparse.csr_matrix(shape, dtype=dtype)
        bands, n_bytes = [], 0
        with parallel.threads(None):
            for band in self.bands(columns, None if len(rows) == self.shape[0] else rows):
                bands.append(band)
                n_bytes += 2 * band.size * (dtype.itemsize + (0 if self.is_dense else 4))  # Stacking copies.
                require_memory(n_bytes, "Loading even part of this matrix", "Load fewer cells or genes.")
        return np.concatenate(bands) if self.is_dense else sparse.vstack(bands, format="csr")


def _has_any(rows: Array | None, span: slice) -> bool:
    return rows is None or bool(np.ptp(np.searchsorted(rows, [span.start, span.stop])))


def _distinct(positions: Array) -> tuple[Array, Array | None]:
    """Return the sorted distinct positions, and how to get the given ones back if they differ."""
    positions = np.ravel(positions)
    return (positions, None) if (np.diff(positions) > 0).all() else np.unique(positions, return_inverse=True)


def _placed(block: Any, top: int, own: Array, *, is_dense: bool) -> Block:
    """Move a file's block to its rows of the whole, with zeros in the columns that the file lacks."""
    rows = slice(top + block.rows.start, top + block.rows.stop)
    if isinstance(block, DenseBlock) and not is_dense:
        block = sparsify(block, np.zeros(block.shape[1], np.result_type(block.values, np.float32)))
    if block.shape[1] == len(own):
        return block.at(rows.start)
    present = np.flatnonzero(own >= 0)
    if not is_dense:
        indices = present.astype(index_type(len(own)))[block.indices]
        return SparseBlock(rows, len(own), block.indptr, indices, block.data)
    values = block.to_dense()
    wide = np.zeros((len(values), len(own)), values.dtype)
    wide[:, present] = values
    return DenseBlock(rows, wide)
