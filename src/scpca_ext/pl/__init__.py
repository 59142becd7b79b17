"""Plots. They change nothing in an AnnData, and their numbers are available from `get`."""

from ._scores import scores
from ._scree import scree

__all__ = ["scores", "scree"]
