"""Progress bars for long work. `TQDM_DISABLE=1`, or Scanpy's verbosity at `error`, turns them off."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from . import scanpy_settings

DELAY = 2.0  # Seconds of work before a bar appears.


class Progress:
    """Counts steps, and opens a bar only once the work has proved long."""

    def __init__(self, what: str, total: int | None, unit: str) -> None:
        self.options = {"desc": what, "total": total, "unit": f" {unit}", "unit_scale": (total or 0) > 9999}
        self.opens_at = monotonic() + DELAY
        self.done = 0
        self.bar: Any = None

    def advance(self, steps: int = 1) -> None:
        """Record finished steps."""
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif monotonic() >= self.opens_at and _is_wanted():
            with warnings.catch_warnings(action="ignore"):  # In a notebook without widgets, text will do.
                from tqdm.auto import tqdm

            self.bar = tqdm(initial=self.done, leave=False, **self.options)


def _is_wanted() -> bool:
    scanpy = scanpy_settings.configured()
    return scanpy is None or scanpy.settings.verbosity >= 1


@contextmanager
def shown(is_wanted: bool) -> Iterator[None]:
    """Allow bars or not, as a command does only on a terminal."""
    global DELAY
    usual, DELAY = DELAY, DELAY if is_wanted else float("inf")
    try:
        yield
    finally:
        DELAY = usual


@contextmanager
def progress(what: str, total: int | None, unit: str) -> Iterator[Progress]:
    """Track a loop."""
    tracker = Progress(what, total, unit)
    try:
        yield tracker
    finally:
        if tracker.bar is not None:
            tracker.bar.close()
