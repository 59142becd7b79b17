"""The automatic choice of solver: a pure function of shape, density and storage.

Costs are nanoseconds on one machine, fitted to both solvers' times on 150 random shapes from 300 x 200
to 150,000 x 30,000 with 2 to 200 components. Only their ratios matter, and near a crossover either
choice is good.
"""

from scpca_ext._matrix import Source, centred_layout
from scpca_ext._util.memory import require_memory

from .solvers import Solver, block_width, prefers_lapack

MAX_GRAM_SIZE = 12_000  # The Gram matrix and its float64 triangle then take about 1.2 GB.
_FULL_FLOPS = 2e6  # Below this, LAPACK's SVD takes about as long as setting up any other solver.
# Up to this many columns a row, Lanczos loses less to its longer vectors than a transposed copy would cost.
_OBLONG = 4
_SQUARE_BYTES = {"covariance_eigh": 12, "full": 64}  # Peak use, per entry of the square.

# Per stored entry, keyed by whether the matrix is sparse.
_GRAM_COLUMN = {True: 0.0046, False: 0.0044}
_PRODUCT_PASS = {True: 0.37, False: 0.05}
_PRODUCT_VECTOR = 0.024
_READ = 4.0  # For data that are not in memory.
# Per entry of the Gram matrix.
_GRAM_UPKEEP = 1.8  # Allocating and assembling it.
_GRAM_UPDATE = 5e-5  # And per sparse row: the float64 updates.
_LAPACK = 0.06  # And per row of it.
_ORTHOGONALISE = 0.043  # Per row and pair of Lanczos vectors.
_STEP = 50_000  # Python's part of a Lanczos step.


def choose_solver(
    shape: tuple[int, int], n_entries: int, n_comps: int, *, is_sparse: bool, in_memory: bool
) -> Solver:
    """Pick the exact solver of least estimated cost."""
    length, size = sorted(shape, reverse=True) if in_memory else shape
    if in_memory and length * size**2 <= _FULL_FLOPS:
        return "full"
    if size > MAX_GRAM_SIZE:
        return "lanczos"
    gram = n_entries * size * _GRAM_COLUMN[is_sparse]
    gram += size**2 * (_GRAM_UPKEEP + is_sparse * length * _GRAM_UPDATE)
    if prefers_lapack(size, n_comps):
        gram += _LAPACK * size**3
    else:  # A product meets an explicit matrix once, and the data twice.
        gram += _lanczos_cost(size, size**2 // 2, n_comps, is_sparse=False, in_memory=True)
    lanczos = _lanczos_cost(size, n_entries, n_comps, is_sparse=is_sparse, in_memory=in_memory)
    return "covariance_eigh" if gram <= lanczos else "lanczos"


def _lanczos_cost(size: int, n_entries: int, count: int, *, is_sparse: bool, in_memory: bool) -> float:
    block = block_width(n_entries, count, is_sparse=is_sparse, in_memory=in_memory)
    n_vectors = 5 * count + 10 * block  # Fewer for clear components, and more inside the noise.
    per_entry = _PRODUCT_PASS[is_sparse] + block * _PRODUCT_VECTOR + (0 if in_memory else _READ)
    return n_vectors / block * (_STEP + n_entries * per_entry) + _ORTHOGONALISE * size * n_vectors**2


def choose_for(source: Source, n_comps: int, *, is_centred: bool = True) -> Solver:
    """Pick the solver for a source, as it will be stored once it is centred."""
    source = source.difference.base if source.difference else source
    n_entries, is_sparse = centred_layout(source) if is_centred else (source.n_entries, source.is_sparse)
    return choose_solver(source.shape, n_entries, n_comps, is_sparse=is_sparse, in_memory=source.in_memory)


def works_by_rows(source: Source, solver: Solver) -> bool:
    """Tell whether the solver should decompose AAᵀ in place of AᵀA."""
    n_rows, n_columns = source.shape
    return source.is_wide() and (solver != "lanczos" or n_columns > _OBLONG * n_rows)


def require_feasible(solver: Solver, source: Source, n_comps: int) -> None:
    """Refuse a solver that cannot do this job, before any work."""
    size = source.shape[0 if source.is_wide() else 1]
    if solver == "arpack" and n_comps >= size:
        raise ValueError(
            f"svd_solver='arpack' needs n_comps below {size}. Lower it, or use svd_solver='auto'."
        )
    if solver in _SQUARE_BYTES:
        what = f"The {size:,} x {size:,} matrices of svd_solver={solver!r}"
        require_memory(_SQUARE_BYTES[solver] * size**2, what, "Use svd_solver='lanczos', or fewer features.")
