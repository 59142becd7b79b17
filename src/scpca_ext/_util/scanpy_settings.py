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
