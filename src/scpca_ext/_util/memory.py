"""Refusing, before any work, what cannot fit in memory."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 2**26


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
