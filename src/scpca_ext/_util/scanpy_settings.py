"""Scanpy's settings, read without paying for its import when they cannot have been changed."""

import os
import sys
from importlib import import_module
from typing import Any


def configured() -> Any:
    """Return the `scanpy` module, or `None` if its settings must still be the defaults."""
    if "scanpy" in sys.modules or any(name.upper().startswith("SCANPY_") for name in os.environ):
        return import_module("scanpy")
    return None


def uses_v2_keys() -> bool:
    """Tell whether the active preset stores a PCA under `"pca"` in all three slots."""
    preset = getattr(getattr(configured(), "settings", None), "preset", None)
    return preset is not None and preset.pca.key_added is not None


def chosen_n_jobs() -> int | None:
    """Return `settings.n_jobs` if the user has set it. Scanpy's own default is no wish for few threads."""
    if (settings := getattr(configured(), "settings", None)) is None:
        return None
    # Since 1.13, Scanpy records which settings were set. Before, a chosen 1 looks just like the default.
    fields = getattr(settings, "model_fields_set", None)
    is_chosen = settings.n_jobs != 1 if fields is None else "n_jobs" in fields
    return settings.n_jobs if is_chosen else None


def figure_option(name: str, *, default: bool) -> bool:
    """Return `frameon` or `vector_friendly` of `set_figure_params`, for which Scanpy has no public reader."""
    if (scanpy := configured()) is None:
        return default
    holder = sys.modules.get("scanpy.plotting.legacy.mpl_settings")  # Since 1.13.
    return getattr(holder, name.upper(), getattr(scanpy.settings, f"_{name}", default))


def palettes() -> Any:
    """Return the module of Scanpy's palettes, which `scanpy.plotting` does not have under the 2.0 preset."""
    plotting = import_module("scanpy.plotting")
    return getattr(plotting, "legacy", plotting).palettes  # `legacy` exists since 1.13.
