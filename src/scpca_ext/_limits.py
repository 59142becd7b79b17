"""Checks on arguments and on memory, worded the same everywhere."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral
from pathlib import Path

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 2**26


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of the choices."""
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise ValueError(f"{name}={value!r} is unknown. Use one of {', '.join(map(repr, choices))}.")


def require_count(name: str, value: object, low: int = 1, high: int | None = None, why: str = "") -> int:
    """Refuse a value that is not an integer in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name}={value!r} must be an integer.")
    count = int(value)
    if count < low or (high is not None and count > high):
        allowed = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{name}={count} must be {allowed}{why and ', '}{why}.")
    return count


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse an allocation that is larger than all the memory this process may use."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this process has {limit / 1e9:,.1f} GB. {remedy}"
        )


def memory_limit() -> float:
    """Return the least of physical memory, the container's limit and `ulimit -v`, where known."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(cap)
    with suppress(OSError, ValueError):  # No cgroup, or "max".
        limits.append(int(_CGROUP_LIMIT.read_text()))
    return min(limits)
