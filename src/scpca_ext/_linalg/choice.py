"""The automatic choice of solver: a pure function of shape, density and storage.

Costs are nanoseconds on one machine, measured over shapes from 3,000 x 2,000 to 80,000 x 5,000 and 2 to
200 components. Only their ratios matter, and near a crossover either choice is good.
"""

from scpca_ext._limits import require_memory
from scpca_ext._matrix import Source, centred_layout

from .solvers import STREAM_BLOCK, Solver, prefers_lapack

MAX_GRAM_SIZE = 12_000  # The Gram matrix and its float64 triangle then take about 1.2 GB.
_FULL_FLOPS = 2e6  # Below this, LAPACK's SVD takes about as long as setting up any other solver.
_SQUARE_BYTES = {"covariance_eigh": 12, "full": 64}  # Peak use, per entry of the square.

# Per stored entry and column of the result, keyed by whether the matrix is sparse.
_GRAM_PRODUCT = {True: 0.005, False: 0.0044}
_NORMAL_PRODUCT = {True: 0.04, False: 0.023}
_EXPLICIT_PRODUCT = 0.03
_GRAM_UPKEEP = 2.0  # Per entry of the Gram matrix: allocating and assembling it.
_GRAM_UPDATE = 1e-4  # Per entry of the Gram matrix and sparse row: the float64 updates.
_LAPACK = 0.03  # Per cube of the order.
_ORTHOGONALISE = 0.02
_RITZ = 0.1
_READ = 4.0  # Per entry and pass, for data that are not in memory.
_STREAM_PASSES = 12
_NARROW_BLOCK_SAVING = 0.65  # An explicit matrix allows narrower blocks, which need fewer vectors in all.


def choose_solver(
    shape: tuple[int, int], n_entries: int, n_comps: int, *, is_sparse: bool, in_memory: bool
) -> Solver:
    """Pick the exact solver of least estimated cost."""
    length, size = sorted(shape, reverse=True) if in_memory else shape
    if in_memory and length * size**2 <= _FULL_FLOPS:
        return "full"
    if size > MAX_GRAM_SIZE:
        return "lanczos"
    n_vectors = 120 + 14 * n_comps  # About half as many for clear components, and more inside the noise.

    def basis(width: float) -> float:
        return _ORTHOGONALISE * size * width**2 + _RITZ * width**3

    gram = n_entries * size * _GRAM_PRODUCT[is_sparse] + size**2 * (
        _GRAM_UPKEEP + is_sparse * length * _GRAM_UPDATE
    )
    if prefers_lapack(size, n_comps):
        gram += _LAPACK * size**3
    else:
        width = _NARROW_BLOCK_SAVING * n_vectors
        gram += _EXPLICIT_PRODUCT * size**2 * width + basis(width)
    lanczos = 0.0
    if not in_memory:
        n_vectors, lanczos = max(n_vectors, _STREAM_PASSES * STREAM_BLOCK), _STREAM_PASSES * n_entries * _READ
    lanczos += n_entries * n_vectors * _NORMAL_PRODUCT[is_sparse] + basis(n_vectors)
    return "covariance_eigh" if gram <= lanczos else "lanczos"


def choose_for(source: Source, n_comps: int, *, is_centred: bool = True) -> Solver:
    """Pick the solver for a source, as it will be stored once it is centred."""
    n_entries, is_sparse = centred_layout(source) if is_centred else (source.n_entries, source.is_sparse)
    return choose_solver(source.shape, n_entries, n_comps, is_sparse=is_sparse, in_memory=source.in_memory)


def require_feasible(solver: Solver, shape: tuple[int, int], n_comps: int, *, in_memory: bool) -> None:
    """Refuse a solver that cannot do this job, before any work."""
    size = min(shape) if in_memory else shape[1]
    if solver == "arpack" and n_comps >= size:
        raise ValueError(
            f"svd_solver='arpack' needs n_comps below {size}. Lower it, or use svd_solver='auto'."
        )
    if solver in _SQUARE_BYTES:
        what = f"The {size:,} x {size:,} matrices of svd_solver={solver!r}"
        require_memory(_SQUARE_BYTES[solver] * size**2, what, "Use svd_solver='lanczos', or fewer features.")
