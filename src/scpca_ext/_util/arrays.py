"""Small operations on arrays that every layer needs."""

import numpy as np

from .types import Array


def nonzero(divisors: Array) -> Array:
    """Replace zeros by ones, for a division whose numerator is zero there too."""
    return np.where(divisors > 0, divisors, 1)


def equilibrated(gram: Array) -> tuple[Array, Array]:
    """Return the Gram matrix of the same columns at unit length, and their lengths."""
    lengths = np.sqrt(np.maximum(np.diag(gram), 0))
    return gram / nonzero(lengths) / nonzero(lengths)[:, None], lengths
