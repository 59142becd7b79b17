import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import optimize, sparse

from scpca_ext._util import parallel
from scpca_ext._util.types import Array, Seed

_BLOCK_ENTRIES = 2_000_000
_AFFECTED_SHARE = 0.08  # Of the genes, for each cell type and program.


def simulate_cells(
    n_cells: int = 3000,
    n_genes: int = 2000,
    *,
    n_types: int = 6,
    n_programs: int = 0,
    n_batches: int = 2,
    n_donors: int = 4,
    batch_effect: float = 0.2,
    donor_effect: float = 0.05,
    depth_spread: float = 0.4,
    density: float = 0.1,
    rng: Seed = 0,
) -> AnnData:
    """Simulate UMI counts with known cell types, batches, donors and depth.

    Counts are Poisson around a log-linear mean. Gene abundance is log-normal, cell types are unequal
    in size and in how much they differ, and each donor is sequenced in one batch.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the matrix.
    n_types
        Number of cell types. Each changes about 8% of the genes.
    n_programs
        Number of weak, continuous gene programs that run through all types.
    n_batches, n_donors
        Donors are dealt to the batches in turn.
    batch_effect, donor_effect
        Standard deviation of each gene's log fold change in a batch or a donor.
    depth_spread
        Standard deviation of the cells' log sequencing depth.
    density
        Expected share of non-zero counts.
    rng
        Seed or generator.

    Returns
    -------
    Counts as a float32 CSR matrix, with `obs` columns `cell_type`, `batch`, `donor` and `depth`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> sx.datasets.simulate_cells(500, 200).shape
    (500, 200)
    """
    if min(n_cells, n_genes, n_types, n_batches) < 1 or n_programs < 0:
        raise ValueError(
            "n_cells, n_genes, n_types and n_batches must be at least 1, and n_programs at least 0."
        )
    if n_donors < n_batches:
        raise ValueError(f"Each batch needs a donor: raise n_donors={n_donors} to at least {n_batches}.")
    if not 0 < density < 1:
        raise ValueError(f"density={density} must lie strictly between 0 and 1.")
    random = np.random.default_rng(rng)

    def signatures(strengths: Array) -> Array:
        shape = (len(strengths), n_genes)
        return strengths[:, None] * random.normal(size=shape) * (random.random(shape) < _AFFECTED_SHARE)

    types = random.choice(n_types, n_cells, p=random.dirichlet(np.full(n_types, 2.0)))
    donors = random.integers(n_donors, size=n_cells)
    batch_of_donor = np.arange(n_donors) % n_batches
    log_depth = random.normal(0, depth_spread, n_cells)
    activity = random.normal(size=(n_cells, n_programs))
    by_type = random.normal(0, 1.5, n_genes) + signatures(np.geomspace(1.6, 0.5, n_types))
    by_program = signatures(np.geomspace(0.4, 0.08, n_programs))
    by_donor = random.normal(0, batch_effect, (n_batches, n_genes))[batch_of_donor]
    by_donor += random.normal(0, donor_effect, (n_donors, n_genes))

    def rates(cells: slice) -> Array:
        shared = by_type[types[cells]] + by_donor[donors[cells]]
        return np.exp(shared + activity[cells] @ by_program + log_depth[cells, None])

    def draw(task: tuple[slice, np.random.Generator]) -> sparse.csr_matrix:
        cells, stream = task
        return sparse.csr_matrix(stream.poisson(level * rates(cells)).astype(np.float32))

    with parallel.threads(None):
        pilot = rates(slice(300))
        level = np.exp(optimize.brentq(lambda c: -np.expm1(-np.exp(c) * pilot).mean() - density, -50, 50))
        blocks = parallel.spans(n_cells, _BLOCK_ENTRIES // n_genes)
        counts = parallel.run(draw, zip(blocks, random.spawn(len(blocks)), strict=True))
    obs = pd.DataFrame(
        {
            "cell_type": _numbered("type", types, n_types),
            "batch": _numbered("batch", batch_of_donor[donors], n_batches),
            "donor": _numbered("donor", donors, n_donors),
            "depth": np.exp(log_depth),
        },
        index=[f"cell{i + 1}" for i in range(n_cells)],
    )
    var = pd.DataFrame(index=[f"gene{i + 1}" for i in range(n_genes)])
    return AnnData(sparse.vstack(counts, format="csr"), obs=obs, var=var)


def _numbered(prefix: str, codes: Array, count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"{prefix} {i + 1}" for i in range(count)])
