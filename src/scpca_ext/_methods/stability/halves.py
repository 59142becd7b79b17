"""The components of random halves of a study.

The difference between a half's estimate and the whole's has the sampling variance of the whole's, as a bootstrap
sample's has (McCarthy 1969). Unlike a bootstrap it repeats no cell, which would make a component of that cell.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import comb
from typing import TypeAlias

import numpy as np
from scipy.linalg import hadamard

from scpca_ext._linalg.choice import choose_for
from scpca_ext._linalg.solvers import covariance_eigh, explicit_eigenpairs, lanczos
from scpca_ext._matrix import (
    Operator,
    Recipe,
    Source,
    for_many_selections,
    least_squares,
    select_rows,
    standardize,
)
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array

_Solve: TypeAlias = Callable[[Array, np.random.Generator], Array]
"""From the blocks that a half holds to its loadings."""

# With fewer rows than this, or than this many for each feature, refits are faster than sums of Gram matrices.
_MANY_ROWS, _ROWS_PER_FEATURE = 2000, 5
_GRAM_BYTES = 1.2e9
_AT_ONCE = 5  # Halves for each thread between two steps of the progress bar.
_SOLVER_ERROR = 0.3  # Of the sampling error of an eigenvalue.
_ROUNDING = 100  # Epsilons, of a sum of squares that has been centred.


@dataclass(frozen=True)
class Halves:
    """Units dealt into blocks, and the blocks of each half. Halves come in complementary pairs."""

    block_of_row: Array
    members: Array
    """Halves x blocks, boolean."""
    odds: Array
    """Each half's number of units over that of the rest, which scales its squared error to the whole's."""

    @classmethod
    def draw(cls, units: Array, n_halves: int, random: np.random.Generator) -> "Halves":
        """Split the units, which are codes without gaps."""
        n_units, n_splits = int(units.max()) + 1, n_halves // 2
        n_blocks = 2 ** n_splits.bit_length()
        if n_units >= n_blocks:
            # Orthogonal splits share no error, so each adds a whole degree of freedom.
            splits = hadamard(n_blocks)[1 : n_splits + 1] > 0
        else:
            n_blocks, splits = n_units, _distinct_splits(n_units, n_splits, random)
        block_of_unit = random.permutation(n_units) % n_blocks
        members = np.stack([splits, ~splits], axis=1).reshape(-1, n_blocks)
        sizes = members @ np.bincount(block_of_unit)
        return cls(block_of_unit[units], members, sizes / (n_units - sizes))

    @property
    def degrees_of_freedom(self) -> int:
        """Of a variance that is estimated from these halves."""
        return min(len(self.members) // 2, self.members.shape[1] - 1)


def _distinct_splits(n_units: int, wanted: int, random: np.random.Generator) -> Array:
    n_possible = comb(n_units, n_units // 2) // (2 - n_units % 2)
    splits: dict[bytes, Array] = {}
    while len(splits) < min(wanted, n_possible):
        split = random.permutation(n_units) < n_units // 2
        splits[(split ^ split[0]).tobytes()] = split
    return np.array(list(splits.values()))


def loadings_of_halves(
    source: Source, recipe: Recipe, whole: Operator, halves: Halves, count: int, random: np.random.Generator
) -> list[Array]:
    """Fit each half. `whole` is the standardised matrix of all rows. Components beyond a half's rank are zero."""
    (n_rows, n_features), (n_halves, n_blocks) = source.shape, halves.members.shape
    n_bytes = 4 * n_halves * n_features * count
    require_memory(n_bytes, f"The loadings of {n_halves} halves", "Lower n_pcs or n_resamples.")
    tolerance = _SOLVER_ERROR / np.sqrt(max(n_rows, _MANY_ROWS))
    gram_bytes = n_blocks * n_features**2 * np.dtype(whole.dtype).itemsize
    is_tall = n_rows >= max(_MANY_ROWS, _ROWS_PER_FEATURE * n_features) and gram_bytes <= _GRAM_BYTES
    source, is_small = for_many_selections(whole.source if is_tall else source)
    if is_tall:
        whole = replace(whole, source=source, known_sums=whole.sums)
        solve = _by_gram_sums(whole, recipe, halves, count, tolerance, at_once=is_small)
    else:
        solve = _by_refits(source, recipe, whole, halves, count, tolerance)
    tasks = list(zip(halves.members, random.spawn(n_halves), strict=True))
    refits = []
    with progress("Stability", n_halves, "halves") as tracker:
        together = _AT_ONCE * parallel.n_threads() if is_small or is_tall else 1
        for span in parallel.spans(n_halves, together):
            refits += parallel.run(lambda task: solve(*task).astype(np.float32), tasks[span])
            tracker.advance(span.stop - span.start)
    return [np.pad(refit, [(0, 0), (0, count - refit.shape[1])]) for refit in refits]


def _by_refits(
    source: Source, recipe: Recipe, whole: Operator, halves: Halves, count: int, tolerance: float
) -> _Solve:
    def solve(blocks: Array, random: np.random.Generator) -> Array:
        rows = blocks[halves.block_of_row]
        if rows.sum() < 2:
            return np.zeros((source.shape[1], 0))
        own = replace(
            recipe,
            design=recipe.design and recipe.design.take(rows),
            weights=None if recipe.weights is None else recipe.weights[rows] / recipe.weights[rows].mean(),
        )
        part = select_rows(source, rows)
        matrix, _ = standardize(part, own, whole.dtype, keep_sparse=True)
        if not matrix.column_squares().any():
            return np.zeros((source.shape[1], 0))
        side = matrix.transposed() if part.is_wide() else matrix
        wanted = min(count, *part.shape)
        solver = lanczos if choose_for(part, wanted) == "lanczos" else covariance_eigh
        vectors = _within_rank(*solver(side, wanted, random, tolerance), whole)
        if not part.is_wide():
            return vectors
        loadings = side.matmul(vectors)
        return loadings / nonzero(np.linalg.norm(loadings, axis=0))

    return solve


def _by_gram_sums(
    whole: Operator, recipe: Recipe, halves: Halves, count: int, tolerance: float, *, at_once: bool
) -> _Solve:
    """Form each block's Gram matrix once. A half's is their sum, centred and scaled again."""
    source, n_blocks = whole.source, halves.members.shape[1]
    n_fitted = (whole.design.n_terms - whole.design.n_given) * bool(recipe.center or recipe.design)

    def summarise(block: int) -> tuple[Array, Array, Array]:
        rows = halves.block_of_row == block
        design = whole.design.take(rows)
        part = replace(whole, source=select_rows(source, rows), design=design, known_sums=None).with_gram()
        products = design.gram()[:n_fitted]
        cross = (part.sums.cross[:n_fitted] - products @ whole.offsets) * whole.scales
        return part.gram(), products[:, :n_fitted], cross

    summaries = parallel.run(summarise, range(n_blocks)) if at_once else map(summarise, range(n_blocks))
    grams, design_grams, design_crosses = zip(*summaries, strict=True)
    products, crosses = np.array(design_grams), np.array(design_crosses)
    left_by_clipping = least_squares(products.sum(axis=0), crosses.sum(axis=0)) if n_fitted else crosses[0]
    variances = whole.column_squares() / (whole.shape[0] - 1)

    def solve(blocks: Array, random: np.random.Generator) -> Array:
        first, *others = np.flatnonzero(blocks)
        gram = grams[first].copy()
        for block in others:
            gram += grams[block]
        rounding = _ROUNDING * np.finfo(whole.dtype).eps * gram.diagonal()
        if n_fitted:
            own, cross = products[blocks].sum(axis=0), crosses[blocks].sum(axis=0)
            left = np.vstack([least_squares(own, cross), left_by_clipping]).astype(whole.dtype)
            gram -= left.T @ np.vstack([cross, -own @ left_by_clipping]).astype(whole.dtype)
        if recipe.scale and recipe.center:
            varies = (gram.diagonal() > rounding) & (variances > 0)
            ratios = variances * blocks[halves.block_of_row].sum() / nonzero(gram.diagonal())
            # Clipped values stay at the bound whatever the scale, so only the unclipped share is scaled again.
            exponents = np.minimum(variances, 1) / 2
            factors = (varies * np.where(varies, ratios, 1) ** exponents).astype(whole.dtype)
            gram *= factors
            gram *= factors[:, None]
        return _within_rank(*explicit_eigenpairs(gram, count, random, tolerance), whole)

    return solve


def _within_rank(values: Array, vectors: Array, whole: Operator) -> Array:
    return vectors * (values > _ROUNDING * np.finfo(whole.dtype).eps * max(values[0], 0))
