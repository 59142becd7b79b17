"""Messages to the user: Scanpy's log for what ran, Python warnings for what needs attention."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from inspect import currentframe
from itertools import islice
from pathlib import Path

from . import scanpy_settings

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


def _log(level: str, message: str, time: datetime | None = None) -> None:
    if scanpy := scanpy_settings.configured():  # By default, Scanpy shows neither level.
        getattr(scanpy.logging, level)(message, time=time)


def info(message: str) -> datetime:
    """Log what is running or was found, and return the time for :func:`finished`."""
    _log("info", message)
    return datetime.now(UTC)


def hint(message: str) -> None:
    """Log advice."""
    _log("hint", message)


def notice(message: str) -> None:
    """Say something that is no fault but must be seen, such as a choice made on the user's behalf."""
    if (listener := _listener.get()) is not None:
        listener(message)
    elif scanpy := scanpy_settings.configured():
        scanpy.logging.warning(message)
    else:
        print(message, file=sys.stderr)


@contextmanager
def listening(listener: Callable[[str], object]) -> Iterator[None]:
    """Hand this thread's notices to a function, in place of showing them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def finished(start: datetime, added: Iterable[str]) -> None:
    """Log the time taken and the slots written."""
    _log("info", "    finished", time=start)
    hint("added " + ", ".join(added))


def warn(message: str) -> None:
    """Warn, pointing at the first line outside this package."""
    frame, level = currentframe(), 1
    while frame and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    remaining = iter(names)
    shown = ", ".join(repr(str(name)) for name in islice(remaining, most)) or "none"
    hidden = sum(1 for _ in remaining)
    return f"{shown} and {hidden:,} more" if hidden else shown
