"""The package's own thread pool.

Work is cut into tasks by the data alone, and results are combined in task order, so the number of
threads never changes a result. BLAS is single-threaded inside: its spinning threads fight with any
other work on the machine, and its sums depend on their number. The exception is Apple's Accelerate,
which threadpoolctl cannot limit.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from math import ceil
from numbers import Integral
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

from . import cgroups, scanpy_settings

T = TypeVar("T")
R = TypeVar("R")

_active: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


class _SharedBlasLimit:
    """Holds BLAS at one thread for as long as any thread is inside a call.

    Some builds have one limit for the process, and only the thread that set it may lift it. Calls can
    end in any order, so a thread of its own does both.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.undo = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                keeper = self.undo.enter_context(ThreadPoolExecutor(1))
                limit = ExitStack()
                self.undo.callback(keeper.submit, limit.close)
                keeper.submit(lambda: limit.enter_context(_limit_blas())).result()
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _limit_blas() -> Any:
    return _blas_libraries().limit(limits=1)


_shared_blas_limit = _SharedBlasLimit()


def available_cores() -> int:
    """Count the cores this process may use, within its CPU quota, `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = (os.environ.get(name, "").split(",")[0] for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
    return ceil(min(cores, cgroups.cpu_quota(), *(int(n) for n in limits if n.isdecimal() and int(n))))


def default_jobs() -> int:
    """Count the available cores, within `scanpy.settings.n_jobs` if the user has set it."""
    cores, wanted = available_cores(), scanpy_settings.chosen_n_jobs() or -1
    # As in joblib, -2 leaves one free.
    return min(cores, wanted) if wanted > 0 else max(1, cores + 1 + wanted)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Let :func:`run` use `n_jobs` threads. The pool ends with the call, so forking stays safe."""
    if n_jobs is None:
        n_jobs = n_threads() if _active.get() else default_jobs()  # A call within a call keeps its limit.
    elif n_jobs == -1:
        n_jobs = available_cores()
    if not isinstance(n_jobs, Integral) or n_jobs < 1:
        raise ValueError(f"n_jobs={n_jobs!r} must be a positive integer, or None or -1 for all cores.")
    pool = ThreadPoolExecutor(max(1, n_jobs - 1), "scpca_ext", initializer=_limit_blas)
    with _shared_blas_limit, _limit_blas(), pool:  # Other builds of BLAS have a limit for each thread.
        token = _active.set((pool, int(n_jobs)))
        try:
            yield
        finally:
            _active.reset(token)


def n_threads() -> int:
    """Count the threads that :func:`run` would use here."""
    active = _active.get()
    return active[1] if active else 1


def run(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `function` over `items`, in order. Calls from inside a task run serially."""
    tasks = list(items)
    active = _active.get()
    if active is None or active[1] == 1 or len(tasks) < 2:
        return [function(task) for task in tasks]
    pool, n_jobs = active
    results: list[Any] = [None] * len(tasks)
    waiting = list(reversed(range(len(tasks))))

    def work() -> None:
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(tasks[index])
        finally:
            waiting.clear()  # An error or Ctrl-C stops the other threads after their current task.

    helpers = [pool.submit(work) for _ in range(min(n_jobs, len(tasks)) - 1)]
    token = _active.set(None)
    try:
        work()
    finally:
        _active.reset(token)
    for helper in helpers:
        # On a busy machine a helper may not have started; there is no need to wait for it.
        if not helper.cancel():
            helper.result()
    return results


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into the fewest near-equal slices of at most `step`."""
    count = max(1, -(-length // max(1, step)))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
