"""Checks on arguments, worded the same everywhere."""

from collections.abc import Collection, Sequence
from numbers import Integral

import numpy as np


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


def require_flag(name: str, value: object) -> bool:
    """Refuse anything but true or false: any text, even 'False', would count as true."""
    if value is not None and not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise ValueError(f"{name}={value!r} must be True or False, without quotes.")
    return bool(value)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """Accept one name, several or none, and drop repeats."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
