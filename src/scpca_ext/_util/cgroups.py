"""The limits of Linux control groups, as containers, systemd and SLURM set them.

A limit on any ancestor binds too, and SLURM puts its own on the job, above the process's group. Joblib, dask
and distributed read one level only, so none of them finds it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


@cache
def memory_limit() -> float:
    """Return the bytes that this process's groups allow; infinite without a limit."""
    return _least("memory", lambda group: _numbers(group, "memory.max", "memory.limit_in_bytes")[0])


@cache
def cpu_quota() -> float:
    """Return how many cores' worth of time this process's groups allow; infinite without a limit."""

    def cores(group: Path) -> float:
        quota, period = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        return quota / period

    return _least("cpu", cores)


def _least(controller: str, limit_of: Callable[[Path], float]) -> float:
    limits = [inf]
    with suppress(OSError):  # Not Linux.
        for group in _groups(controller):
            with suppress(ValueError, IndexError):  # No limit on this level: "max", or no such file.
                limits.append(limit_of(group))
    return min(limit for limit in limits if limit > 0)  # Version 1 writes -1 for no quota.


def _numbers(group: Path, *names: str) -> list[int]:
    """Read whichever of these files exist: each version of cgroups has its own."""
    files = (group / name for name in names)
    return [int(word) for file in files if file.exists() for word in file.read_text().split()]


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of the process's group and its visible ancestors. See cgroups(7) and proc(5)."""
    own = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            # A container mounts only its own part of the tree.
            visible = (group for group in (own[kind], *own[kind].parents) if group.is_relative_to(root))
            yield from (Path(mount, group.relative_to(root)) for group in visible)


def _lines(name: str) -> list[str]:
    return (PROCESS / name).read_text(errors="surrogateescape").splitlines()
