"""Serial numba kernels over CSR arrays. They check no bounds: `_matrix.canonical` does that first."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # On first use: dense and tiny inputs never need numba, which is slow to import.
    if name in {"entries", "layout", "pairs", "products"}:
        return import_module(f".{name}", __name__)
    raise AttributeError(name)
