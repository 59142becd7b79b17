"""Recognise how a matrix is stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._matrix.blocks.canonical import Block, checked, to_blocks
from scpca_ext._matrix.blocks.sparse import SparseBlock
from scpca_ext._matrix.source import Source
from scpca_ext._util.types import Array, Precision

from . import disk
from .memory import MemorySource, csc_blocks
from .stream import StreamSource

TINY = 50_000  # Entries. LAPACK is done with these before a kernel could even be loaded.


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
    common = {"shape": shape, "precision": _precision(matrix.dtype), "names": names}
    if kind == "memory":
        return _in_memory(matrix, columns, common)
    if kind == "dask":
        return _lazy(matrix, columns, common)
    open_reader = disk.sparse_reader if kind == "sparse file" else disk.dense_reader
    return _streamed(open_reader(matrix, columns), common)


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
    if package in {"h5py", "zarr"}:
        return "dense file"
    if package == "anndata" and getattr(matrix, "format", None) in {"csr", "csc"}:
        return "sparse file"
    raise TypeError(
        f"A matrix of type {package}.{type(matrix).__name__} is not supported. Convert it to a NumPy or SciPy array."
    )


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _precision(dtype: np.dtype[Any]) -> Precision:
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
    may_cache = not (is_csc and n_entries > matrix.nnz / 2)
    return MemorySource(
        **common, is_sparse=is_sparse, n_entries=n_entries, blocks=blocks, may_cache=may_cache
    )


def _streamed(reader: disk.Reader, common: dict[str, Any]) -> Source:
    pieces, read = reader
    first = read(pieces[0])
    return StreamSource(
        **common, **_estimated_layout(first[0], common["shape"]), pieces=pieces, read=read, first=first
    )


def _lazy(array: Any, columns: Array | None, common: dict[str, Any]) -> Source:
    from . import chunks, cluster

    is_sparse = sparse.issparse(array._meta)
    if array.numblocks[0] == 1 and array.numblocks[1] > 1 and cluster.client() is None:
        return _streamed(chunks.column_reader(array, columns), common)
    first, density = chunks.sample(array, columns, is_sparse=is_sparse)
    parts = chunks.cut(array, density)
    return cluster.DaskSource(
        **common,
        **_estimated_layout(first, common["shape"]),
        parts=parts,
        columns=columns,
        first=first,
        has_sparse_chunks=is_sparse,
    )


def _estimated_layout(first: Block, shape: tuple[int, int]) -> dict[str, Any]:
    n_entries = first.stored().size * shape[0] // first.shape[0]
    return {"is_sparse": isinstance(first, SparseBlock), "n_entries": n_entries}
