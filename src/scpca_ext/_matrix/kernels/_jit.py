"""How kernels are compiled."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit

from scpca_ext import _log


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, without the GIL, and keep the result on disk where that is possible."""
    try:
        return njit(function, nogil=True, cache=True, error_model="numpy", **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return njit(function, nogil=True, error_model="numpy", **options)


def reordering_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel whose sums may be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract"})


@cache
def announce_compilation() -> None:
    """Explain, once, why a first call is slower."""
    _log.info("    compiling kernels for this machine: about a second, and only once")
