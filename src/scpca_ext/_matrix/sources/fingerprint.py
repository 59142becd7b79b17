"""Telling that a table in an HDF5 file is one that was seen before, many times faster than it can be read."""

from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5o, h5s

from scpca_ext._matrix.blocks import kernels

from .hdf5 import direct

# A string of variable length is stored as a reference to an object in one of the file's "global heaps".
_REFERENCE = np.dtype([("size", "<u4"), ("heap", "<u8"), ("number", "<u4")])
_HEAP_START = b"GCOL\x01\0\0\0"
_MOST_BYTES = 2**30
_LEAST_STRINGS = 1000  # h5py reads fewer as quickly.


def fingerprint(group: Any, ignored: Collection[str], *, is_one_of_many: bool) -> bytes | None:
    """Digest the names and values of the datasets in a group, but for its `ignored` members. Zarr gets none.

    A kernel goes through the text many times faster than h5py, which repays loading it only for many files.
    """
    if not isinstance(group, h5py.Group):
        return None
    digest = sha256(repr(group.attrs.get("_index")).encode())

    def add(name: bytes, member: Any) -> None:
        if not isinstance(member, h5d.DatasetID):
            for inner in member:
                add(name + b"/" + inner, h5o.open(member, inner))
            return
        shape, dtype = member.shape, member.dtype
        digest.update(repr((name, shape, dtype)).encode())
        if shape and not dtype.hasobject:
            member.read(h5s.ALL, h5s.ALL, values := np.empty(shape, dtype))
            digest.update(values.tobytes())
            return
        dataset = h5py.Dataset(member, readonly=True)
        is_long = is_one_of_many and len(shape or ()) == 1 and shape[0] > _LEAST_STRINGS
        digest.update(repr((is_long and hash_of_text(dataset)) or np.asarray(dataset[()]).tolist()).encode())

    for name in group.id:
        if name.decode() not in ignored:
            add(name, h5o.open(group.id, name))
    return digest.digest()


def hash_of_text(strings: h5py.Dataset) -> int:
    """Hash strings of variable length past h5py. Give 0 if anything is unusual about how they are stored."""
    file = strings.file
    is_plain = h5py.check_string_dtype(strings.dtype) and file.id.get_create_plist().get_sizes() == (8, 8)
    stored = direct(strings, Path(file.filename), _REFERENCE) if is_plain and not strings.shuffle else None
    if stored is None:
        return 0
    references, room = stored[:], file.id.get_filesize()
    starts = np.flatnonzero(np.append(True, references["heap"][1:] != references["heap"][:-1]))
    addresses, of_run = np.unique(references["heap"][starts].clip(0, room), return_inverse=True)
    with stored.path.open("rb", buffering=0) as source:
        heads = [(source.seek(address), source.read(16)) for address in addresses.tolist()]
        sizes = [int.from_bytes(head[8:], "little") for _, head in heads]
        if sum(sizes) > min(room, _MOST_BYTES) or not all(head.startswith(_HEAP_START) for _, head in heads):
            return 0
        bounds = np.cumsum([0, *(size // 8 for size in sizes)])
        heaps = np.zeros(bounds[-1], "<i8")
        for (address, _), heap in zip(heads, np.split(heaps, bounds[1:-1]), strict=True):
            source.seek(address)
            source.readinto(heap)
    in_heap = np.repeat(of_run, np.diff(starts, append=len(references)))
    return kernels.filters.hash_strings(heaps, bounds, in_heap, references.view("<u4").reshape(-1, 4))
