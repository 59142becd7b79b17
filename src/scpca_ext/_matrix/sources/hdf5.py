"""Rows of an HDF5 dataset, read without h5py where the layout is plain.

h5py reads and inflates under one lock for the whole process. Once the chunks' places are known, any number of
threads or processes can do both.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import deflate
import h5py
import numpy as np
from h5py import h5d, h5t, h5z

from scpca_ext._matrix.blocks import kernels
from scpca_ext._util.types import Array

_PLAIN_FILTERS: tuple[list[int], ...] = [], [h5z.FILTER_DEFLATE], [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE]


def open_unlocked(path: Path) -> h5py.File:
    """Open a file without HDF5's lock. A writer empties its file before it meets a lock, and would lose it."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:  # If this process has the file open already, HDF5 insists on the same setting.
        return h5py.File(path, "r")


def open_rows(dataset: h5py.Dataset, *, by_name: bool) -> Any:
    """Return something to slice by rows. With `by_name`, it outlives the open file and can be pickled."""
    if (path := _unchanging_path(dataset.file)) is None:
        return dataset
    size = dataset.file.id.get_filesize()
    _require_size(path, size)
    return direct(dataset, path) or _ThroughH5py(path, size, dataset.name if by_name else dataset)


def _unchanging_path(file: h5py.File) -> Path | None:
    """Find the path whose bytes are the open file's. A file open for writing may have some in a cache."""
    if file.driver not in {"sec2", "windows"} or file.mode != "r":  # Two names for an ordinary file.
        return None
    path = Path(file.filename).absolute()
    is_same = path.exists() and os.path.samestat(path.stat(), os.fstat(file.id.get_vfd_handle()))
    return path if is_same else None


def _require_size(path: Path, size: int) -> None:
    if (left := path.stat().st_size) < size:
        raise EOFError(f"it has {left:,} of {size:,} bytes.")


@dataclass(frozen=True)
class _ThroughH5py:
    path: Path
    size: int
    dataset: h5py.Dataset | str

    def __getitem__(self, rows: slice) -> Array:
        if isinstance(self.dataset, str):
            with open_unlocked(self.path) as file:
                return file[self.dataset][rows]
        values = self.dataset[rows]
        _require_size(self.path, self.size)  # HDF5 answers a read beyond the end of a file with zeros.
        return values


def direct(dataset: h5py.Dataset, path: Path, stored_as: np.dtype[Any] | None = None) -> "DirectRows | None":
    """Look up where each chunk lies, unless anything about the dataset is better left to h5py.

    `stored_as` is the type of the bytes in the file, where they only refer to the values.
    """
    options = dataset.id.get_create_plist()
    filters = [options.get_filter(at)[0] for at in range(options.get_nfilters())]
    if (
        filters not in _PLAIN_FILTERS
        or options.get_layout() not in {h5d.CONTIGUOUS, h5d.CHUNKED}
        or dataset.external
        or (dataset.maxshape[0] and None in dataset.maxshape[1:])  # HDF5 can misplace the chunks of these.
        or dataset.file.userblock_size  # Versions of HDF5 differ in whether a chunk's address includes it.
        or not dataset.dtype.isnative
        or (stored_as is None and dataset.id.get_type() != h5t.py_create(dataset.dtype, logical=True))
        or not dataset.id.get_storage_size()
    ):
        return None
    shape, chunk = ((*extent, 1)[:2] for extent in (dataset.shape, dataset.chunks or dataset.shape))
    places = np.zeros((-(-shape[0] // chunk[0]), -(-shape[1] // chunk[1]), 2), np.int64)

    def note(info: Any) -> None:
        if not info.filter_mask:  # Else a filter was skipped for this chunk.
            row, column = (*info.chunk_offset, 0)[:2]
            places[row // chunk[0], column // chunk[1]] = info.byte_offset, info.size

    if dataset.chunks:
        dataset.id.chunk_iter(note)
    else:
        places[0, 0] = dataset.id.get_offset(), dataset.id.get_storage_size()
    if not places.all():  # Chunks that were never written hold a fill value.
        return None
    return DirectRows(
        path, dataset.shape, dataset.dtype if stored_as is None else stored_as, chunk, places, filters
    )


@dataclass(frozen=True)
class DirectRows:
    """A vector or matrix as a grid of chunks in a file. A contiguous dataset is one chunk."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk: tuple[int, ...]
    places: Array
    """The offset and size in bytes of each chunk of the grid."""
    filters: list[int]

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        table = out if out.ndim == 2 else out[:, None]
        height, width = self.chunk
        with self.path.open("rb", buffering=0) as file:
            for band in range(start // height, -(-stop // height) if stop > start else 0):
                top, bottom = max(start, band * height), min(stop, (band + 1) * height)
                for at, (offset, size) in enumerate(self.places[band].tolist()):
                    target = table[top - start : bottom - start, at * width : (at + 1) * width]
                    self._copy(file, offset, size, top - band * height, target)
        return out

    def _copy(self, file: BinaryIO, offset: int, size: int, first_row: int, target: Array) -> None:
        """Fill `target` from one chunk, starting at its `first_row`."""
        width = self.chunk[1]
        is_whole_rows = target.shape[1] == width and target.flags.c_contiguous
        rows = target if is_whole_rows else np.empty((len(target), width), self.dtype)
        first, flat = first_row * width, rows.reshape(-1)
        if not self.filters:
            _read_into(file, offset + first * flat.itemsize, flat)
        elif h5z.FILTER_SHUFFLE in self.filters:
            planes = self._inflate(file, offset, size).reshape(flat.itemsize, -1)
            kernels.filters.unshuffle(planes, first, flat.view(f"u{flat.itemsize}"))
        else:
            flat[:] = self._inflate(file, offset, size).view(self.dtype)[first : first + len(flat)]
        if not is_whole_rows:
            target[:] = rows[:, : target.shape[1]]

    def _inflate(self, file: BinaryIO, offset: int, size: int) -> Array:
        _read_into(file, offset, packed := np.empty(size, np.uint8))
        n_bytes = self.chunk[0] * self.chunk[1] * self.dtype.itemsize
        try:
            return np.frombuffer(deflate.zlib_decompress(packed, n_bytes), np.uint8, n_bytes)
        except deflate.DeflateError as error:
            raise OSError(f"the chunk at byte {offset:,} cannot be decompressed.") from error


def _read_into(file: Any, offset: int, out: Array) -> None:
    file.seek(offset)
    left = out.view(np.uint8)
    while len(left):
        if not (count := file.readinto(left)):
            raise EOFError(f"it ends before byte {file.tell() + len(left):,}.")
        left = left[count:]
