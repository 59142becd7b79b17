"""Fast exact PCA for Scanpy and AnnData, with the diagnostics and methods around it."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import datasets, get, io, pl, pp, tl

__all__ = ["datasets", "get", "io", "pl", "pp", "tl"]
__version__ = version("scpca_ext")


def __getattr__(name: str) -> ModuleType:
    # On first use, so that a script that never plots never pays for matplotlib.
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
