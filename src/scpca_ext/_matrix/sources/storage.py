"""Recognise how a matrix is stored."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import anndata as ad
import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import checked, joined, thick_runs, to_blocks
from scpca_ext._matrix.blocks.protocol import Block
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.source import Source
from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Precision

from .damage import suspecting
from .disk import file_reader
from .files import FileMatrix
from .memory import MemorySource, csc_blocks
from .stream import Reader, StreamSource

TINY = 50_000  # Entries. LAPACK is done with these before a kernel could even be loaded.
# Two copies of this share of the entries, with short indices, are the size of the input.
_ROOM_FOR_TWO = 2 / 3


def as_source(
    matrix: Any, columns: Array | None = None, names: tuple[Sequence[str], Sequence[str]] | None = None
) -> Source:
    """Wrap a matrix, or the distinct `columns` of it in that order, without changing it."""
    kind = _storage_kind(matrix)
    if columns is not None and np.array_equal(columns, np.arange(matrix.shape[1])):
        columns = None
    shape = int(matrix.shape[0]), int(matrix.shape[1]) if columns is None else len(columns)
    if not all(shape):
        raise ValueError(f"The matrix is empty ({shape[0]} x {shape[1]}). Check the filters applied to it.")
    common = {"shape": shape, "precision": precision_of(matrix.dtype), "names": names}
    if kind == "memory":
        return _in_memory(matrix, columns, common)
    if kind == "dask":
        return _lazy(matrix, columns, common)
    if kind == "named files":
        return _from_files(matrix, columns, common)
    return _streamed(file_reader(matrix, columns), common)


def is_in_memory(matrix: Any) -> bool:
    """Tell whether a pass over the matrix is cheap."""
    return sparse.issparse(matrix) or isinstance(matrix, np.ndarray)


def _storage_kind(matrix: Any) -> str:
    package = _package_of(matrix)
    if {package, _package_of(getattr(matrix, "_meta", None))} & {"cupy", "cupyx"}:
        raise TypeError(
            "GPU arrays are not supported. Move the matrix to the CPU, with `.get()` or `rsc.get.anndata_to_CPU`."
        )
    if is_in_memory(matrix):
        return "memory"
    if hasattr(matrix, "__dask_graph__"):
        return "dask"
    if isinstance(matrix, FileMatrix):
        return "named files"
    if package in {"h5py", "zarr"} or isinstance(matrix, ad.abc.CSRDataset | ad.abc.CSCDataset):
        return "open file"
    raise TypeError(
        f"A matrix of type {package}.{type(matrix).__name__} is not supported. Convert it to a NumPy or SciPy array."
    )


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def precision_of(dtype: np.dtype[Any]) -> Precision:
    """Choose the working precision for values of this type."""
    if dtype.kind not in "biuf":
        raise TypeError(
            f"The matrix holds {dtype} values, not real numbers. Convert it with `.astype(float)`."
        )
    return np.float64 if dtype.kind == "f" and dtype.itemsize > 4 else np.float32


def _in_memory(matrix: Any, columns: Array | None, common: dict[str, Any]) -> Source:
    if np.ma.isMaskedArray(matrix):
        matrix = np.ma.filled(matrix.astype(common["precision"]), np.nan)
    if sparse.issparse(matrix):
        matrix = matrix if matrix.format in {"csr", "csc"} else matrix.tocsr()
        if matrix.shape[0] * matrix.shape[1] <= TINY:
            matrix = checked(matrix).toarray()
    is_sparse = sparse.issparse(matrix)
    is_csc = is_sparse and matrix.format == "csc"
    blocks: Sequence[Block] = csc_blocks(matrix, columns) if is_csc else to_blocks(matrix, columns)
    n_entries = sum(block.stored().size for block in blocks)
    is_copy = is_csc or (is_sparse and columns is not None)
    may_cache = not (is_copy and n_entries > _ROOM_FOR_TWO * matrix.nnz)
    if is_copy and may_cache and not is_csc:
        runs = thick_runs((block.shape[0], block.stored().size) for block in blocks)
        blocks = parallel.run(joined, [blocks[run] for run in runs])
    return MemorySource(
        **common, is_sparse=is_sparse, n_entries=n_entries, blocks=blocks, may_cache=may_cache
    )


def _streamed(reader: Reader, common: dict[str, Any]) -> Source:
    first = reader.read(reader.pieces[0])
    layout = _estimated_layout(first[0], common["shape"])
    return StreamSource(**common, **layout, pieces=reader.pieces, read=reader.read, first=first)


def _from_files(matrix: FileMatrix, columns: Array | None, common: dict[str, Any]) -> Source:
    reader = matrix.reader(columns)
    # A CSC matrix is read through a temporary file, which only this process has. So it is with parsed text.
    if not sys.modules.get("distributed") or any(
        file.layout == "csc" or file.parsed for file in matrix.files
    ):
        return _streamed(reader, common)
    from . import chunks, cluster

    if cluster.client() is None:
        return _streamed(reader, common)
    first = reader.read(reader.pieces[0])[0]
    return cluster.DaskSource(
        **common,
        **_estimated_layout(first, common["shape"]),
        parts=chunks.piece_parts(reader.pieces, first.stored().size / first.shape[0]),
        load=lambda _, pieces: [block for piece in pieces for block in reader.read(piece)],
        first=first,
    )


def _lazy(array: Any, columns: Array | None, common: dict[str, Any]) -> Source:
    from . import chunks, cluster

    files, is_sparse = chunks.checked_files(array), sparse.issparse(array._meta)
    with suspecting(files):
        if array.numblocks[0] == 1 and array.numblocks[1] > 1 and cluster.client() is None:
            return _streamed(chunks.column_reader(array, columns), common)
        first, density = chunks.sample(array, columns, is_sparse=is_sparse)
    return cluster.DaskSource(
        **common,
        **_estimated_layout(first, common["shape"]),
        parts=chunks.cut(array, density),
        load=partial(chunks.grid_blocks, columns=columns, is_sparse=is_sparse),
        first=first,
        files=files,
    )


def _estimated_layout(first: Block, shape: tuple[int, int]) -> dict[str, Any]:
    n_entries = first.stored().size * shape[0] // first.shape[0]
    return {"is_sparse": isinstance(first, SparseBlock), "n_entries": n_entries}
