"""Constants that make distances Euclidean: Lingoes (1971) and Cailliez (1983)."""

import numpy as np

from scpca_ext._linalg.lanczos import ConvergenceError
from scpca_ext._util.types import Array

from .gower import gower, smallest_eigenpair

_CAILLIEZ_STEPS = 100  # Far more than the quadratic convergence needs.


def apply_lingoes(centred: Array, lowest: float) -> float:
    """Add 2c to each squared distance, which adds c (I − 11ᵀ/n) to `centred`; return c."""
    centred += lowest / len(centred)
    centred.flat[:: len(centred) + 1] -= lowest
    return -lowest


def apply_cailliez(
    distances: Array,
    centred: Array,
    lowest: float,
    direction: Array,
    largest: float,
    random: np.random.Generator,
) -> float:
    """Find the least c for which D + c is Euclidean, and leave its matrix in `centred`.

    Along a fixed direction the eigenvalue is a quadratic in c, whose larger root is a lower bound on
    the answer. Repeating that converges quadratically, and avoids the usual 2n x 2n eigenproblem.
    """
    constant = 0.0
    for _ in range(_CAILLIEZ_STEPS):
        slope = constant - direction @ distances @ direction
        constant += np.sqrt(slope**2 - 2 * lowest) - slope
        lowest, direction = smallest_eigenpair(gower(distances, centred, constant), largest, random)
        if not lowest:
            return float(constant)
    raise ConvergenceError("Cailliez's constant did not converge. Use correction='lingoes' or 'sqrt'.")
