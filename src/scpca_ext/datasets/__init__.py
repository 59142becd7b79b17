"""Example data. Nothing here needs a network."""

from ._simulate import simulate_cells

__all__ = ["simulate_cells"]
