"""Refusing, before any work, what cannot fit in memory."""

import os
import sys

from . import cgroups


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse an allocation that is larger than all the memory this process may use."""
    if n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this process has {limit / 1e9:,.1f} GB. {remedy}"
        )


def memory_limit() -> float:
    """Return the least of physical memory, the container's or job's limit and `ulimit -v`, where known."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroups.memory_limit()]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(cap)
    return min(limits)
