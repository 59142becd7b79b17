"""Example data. Nothing here needs a network."""

from ._bundled import bladder, lung_microbiome
from ._simulate import simulate_cells

__all__ = ["bladder", "lung_microbiome", "simulate_cells"]
