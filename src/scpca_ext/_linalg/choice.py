"""The automatic choice of solver."""

from .solvers import Solver

_FULL_FLOPS = 2e7  # Below this, LAPACK's SVD takes a few milliseconds.
MAX_GRAM_SIZE = 12_000  # Its float64 triangle and working copy then take about 1.2 GB.


def choose_solver(shape: tuple[int, int], n_entries: int, n_comps: int, *, is_sparse: bool, in_memory: bool) -> Solver:
    """Pick the exact solver of least estimated cost."""
    size = min(shape) if in_memory else shape[1]
    if in_memory and shape[0] * shape[1] * size <= _FULL_FLOPS:
        return "full"
    return "covariance_eigh" if size < 4500 else "lanczos"
