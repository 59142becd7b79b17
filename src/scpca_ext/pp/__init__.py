"""Preprocessing: computations that write a new layer."""

from ._correct_batch import correct_batch

__all__ = ["correct_batch"]
