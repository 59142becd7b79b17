"""The cache of compiled kernels, which processes can share without a lock.

Numba's own has an index that points at numbered files, so two first runs at once can leave one's
machine code under the other's key. Here a file is named by a hash of all that shaped its code, and
appears whole or not at all.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_CHECKSUM_BYTES = 32


class KernelCache(FunctionCache):
    """Numba chooses the folder and serialises the code; the files are ours."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function.__name__)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep a kernel if the disk allows. A full or read-only one costs only a later compilation."""
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _Files:
    """One file for each of numba's keys, which hold the argument types, the CPU and the closure."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name

    def load(self, key: object) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._checksum(key, payload) else None

    def save(self, key: object, compiled: object) -> None:
        payload = dumps(compiled)
        unfinished = self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            unfinished.write_bytes(self._checksum(key, payload) + payload)
            unfinished.replace(self._path(key))
        finally:
            unfinished.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        return self.folder / f"{self.name}-{self._checksum(key, b'').hex()[:32]}.kernel"

    def _checksum(self, key: object, payload: bytes) -> bytes:
        return hashlib.sha256(f"{_toolchain()} {self.name} {key!r}".encode() + payload).digest()


@cache
def _toolchain() -> str:
    """Identify the compiler and the source of all kernels, which inline each other's helpers."""
    sources = sorted(path.read_bytes() for path in files(__package__).iterdir() if path.name.endswith(".py"))
    versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
    return f"{versions} {hashlib.sha256(b''.join(sources)).hexdigest()}"
