"""Telling that a file is damaged, and saying which."""

import asyncio
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from zipfile import BadZipFile

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

_REQUESTS_AT_ONCE = 64  # Enough to hide a remote store's latency, and far below any limit on open files.
_BY_CHANCE = 1e-6  # Rarer than this, a run of zeros is no accident. Stores have thousands of chunks.


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Name the file in the error of a failed read."""
    try:
        yield
    except (FileNotFoundError, PermissionError, BlockingIOError) as error:
        raise type(error)(f"{name} cannot be opened: {error}") from error
    except (
        OSError,
        RuntimeError,
        ValueError,
        EOFError,
        BadZipFile,
        zlib.error,
    ) as error:  # Each codec has its own.
        raise OSError(
            f"{name} is truncated or damaged. Copy or download it again. The cause: {error}"
        ) from error


@contextmanager
def suspecting(names: Sequence[str]) -> Iterator[None]:
    """Name the files behind a dask array in an error that may come from reading them, or from a later step."""
    try:
        yield
    except (OSError, RuntimeError, EOFError) as error:
        if names:
            error.add_note(f"The matrix is read from {listing(names)}, which may be truncated or damaged.")
        raise


def file_name(element: Any) -> str:
    """Name the file that holds an HDF5 or zarr element."""
    return (
        str(element.file.filename if hasattr(element, "file") else element.store)
        .removeprefix("file://")
        .removeprefix("zip://")
    )


def require_all_chunks(matrix: Any) -> None:
    """Refuse anndata's sparse matrix if its zarr store has lost a chunk, which would be read as zeros."""
    if matrix.backend != "zarr" or not matrix.group["data"].size:
        return
    n_minor = matrix.shape[matrix.format == "csr"]
    for name in ("data", "indptr", "indices") if n_minor > 1 else ("data", "indptr"):
        array = matrix.group[name]
        for run in _absent_runs(array):
            if not _could_be_zeros(array, run):
                raise OSError(
                    f"the chunks with entries {run.start:,} to {run.stop - 1:,} of {array.path!r} are missing. "
                    "If those entries are truly zero, save the matrix again after `.eliminate_zeros()`."
                )


def _absent_runs(array: Any) -> list[slice]:
    """Find the stretches of entries that have no file. Each file is asked for: not every store can list them."""
    from zarr.core.sync import sync

    async def exist(files: slice) -> list[bool]:
        keys = (array.metadata.encode_chunk_key((at,)) for at in range(files.start, files.stop))
        return await asyncio.gather(*((array.store_path / key).exists() for key in keys))

    [length] = array.shards or array.chunks  # A shard's own index accounts for the chunks in it.
    batches = parallel.spans(-(-array.size // length), _REQUESTS_AT_ONCE)
    present = np.concatenate([[True], *(sync(exist(files)) for files in batches), [True]])
    edges = np.minimum(np.flatnonzero(np.diff(present)) * length, array.size)
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def _could_be_zeros(array: Any, run: slice) -> bool:
    """Tell chunks that zarr left out, as it does with those that hold only zeros, from chunks that were lost.

    The store looks the same. But a true run of zeros knows nothing of chunks and reaches into its neighbours,
    further than their scattered zeros would, whereas a loss ends exactly where they begin.
    """
    [reach], fill = array.chunks, array.fill_value or 0
    before = array[max(0, run.start - reach) : run.start][::-1] == fill
    after = array[run.stop : run.stop + reach] == fill
    overhang = _leading(before) + _leading(after)
    scattered = (before.sum() + after.sum() - overhang) / max(1, len(before) + len(after) - overhang)
    is_short = scattered ** (run.stop - run.start) > _BY_CHANCE  # The last chunk may hold a single entry.
    return bool(scattered**overhang < _BY_CHANCE or is_short)


def _leading(flags: Array) -> int:
    return int(np.argmin(np.append(flags, False)))
