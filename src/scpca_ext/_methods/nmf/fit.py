"""Non-negative matrix factorisation, X ≈ W Hᵀ."""

from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._matrix import Operator, Source, survey
from scpca_ext._methods.pca.fit import component_count
from scpca_ext._util.arguments import require_count
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .hals import Run, descend
from .start import nndsvd, random_start, rough_svd

DEFAULT_COMPONENTS = 20


@dataclass(frozen=True)
class Nmf:
    """Usages (samples x programs) and programs of unit length (features x programs), heaviest first."""

    usages: Array
    programs: Array
    shares: Array
    """Each program's inner product with the reconstruction, over the sum of squares of X."""
    error: float
    """The Frobenius norm of the residual."""
    n_iter: int
    converged: bool
    stability: Array | None = None


def nmf(
    source: Source,
    n_comps: int | None,
    sparsity: float,
    n_restarts: int,
    max_iter: int,
    tol: float,
    random: np.random.Generator,
) -> Nmf:
    """Factorise from NNDSVD and from `n_restarts` random starts, and keep the best."""
    count = component_count(n_comps, source.shape, DEFAULT_COMPONENTS)
    require_count("n_restarts", n_restarts, 0)
    require_count("max_iter", max_iter)
    if not (0 <= sparsity <= 1 and tol >= 0):
        raise ValueError(f"sparsity={sparsity!r} must be from 0 to 1, and tol={tol!r} must not be negative.")
    if (least := survey(source).least) < 0:
        raise ValueError(
            f"NMF needs values that are not negative, and the least is {least:.3g}. Use unscaled data, such as "
            "log-normalised counts from before `sc.pp.scale`, through `layer`."
        )
    require_memory(8 * sum(source.shape) * count, f"{count:,} programs", "Lower n_comps.")
    svd = rough_svd(source, count, random)
    matrix = svd.matrix
    runs = [_solve(matrix, *nndsvd(svd), sparsity, max_iter, tol)]
    for _ in range(n_restarts):
        runs.append(_solve(matrix, *random_start(matrix, count, random), sparsity, max_iter, tol))
    best = min(runs, key=lambda run: run.loss)

    lengths = np.linalg.norm(best.programs.astype(np.float64), axis=1)
    programs = _unit_rows(best.programs)
    usages = best.usages.T * lengths.astype(matrix.dtype)
    shares = (tall.gram(usages) * (programs @ programs.T)).sum(axis=1) / matrix.column_squares().sum()
    order = np.argsort(-shares, kind="stable")
    matches = [_best_matches(programs[order], _unit_rows(run.programs)) for run in runs if run is not best]
    return Nmf(
        usages=np.ascontiguousarray(usages[:, order]),
        programs=programs[order].T,
        shares=shares[order],
        error=float(np.sqrt(max(best.loss, 0))),
        n_iter=best.n_iter,
        converged=best.converged,
        stability=np.mean(matches, axis=0) if matches else None,
    )


def _solve(
    matrix: Operator, usages: Array, programs: Array, sparsity: float, max_iter: int, tol: float
) -> Run:
    run = descend(matrix, usages, programs, sparsity, None, max_iter, tol)
    if not sparsity:
        return run
    # The penalty has chosen the features; it should not also shrink their weights.
    refit = descend(matrix, run.usages, run.programs, 0, run.programs > 0, max_iter, tol)
    return replace(refit, n_iter=run.n_iter + refit.n_iter, converged=run.converged and refit.converged)


def _unit_rows(programs: Array) -> Array:
    lengths = np.linalg.norm(programs, axis=1, keepdims=True)
    return programs / nonzero(lengths)


def _best_matches(programs: Array, others: Array) -> Array:
    """Pair the programs of two runs one to one, and return each pair's cosine."""
    from scipy.optimize import linear_sum_assignment

    cosines = programs @ others.T
    return cosines[linear_sum_assignment(cosines, maximize=True)]
