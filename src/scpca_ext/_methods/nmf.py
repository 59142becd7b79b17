"""Non-negative matrix factorisation, X ≈ W Hᵀ.

Accelerated HALS (Gillis and Glineur 2012) with extrapolation (Ang and Gillis 2019), from an NNDSVD start
(Boutsidis and Gallopoulos 2008). The factors are held with one program a row.
"""

from dataclasses import dataclass

import numpy as np

from scpca_ext import _parallel
from scpca_ext._limits import require_count
from scpca_ext._linalg import tall
from scpca_ext._matrix import Operator, Recipe, Source
from scpca_ext._matrix.values import survey
from scpca_ext._progress import progress
from scpca_ext._types import Array

from .pca import Pca, component_count, fit_pca

DEFAULT_COMPONENTS = 20
_SWEEPS = 2  # Per product with X; further ones gain less than they cost.
_CHUNK = 5000
_WINDOW = 10
# The momentum grows while the loss falls, and is cut when it rises.
_MOMENTUM, _GROW, _GROW_CEILING, _CUT = 0.5, 1.05, 1.01, 1.5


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


@dataclass(frozen=True)
class _Run:
    usages: Array
    programs: Array
    loss: float
    n_iter: int
    converged: bool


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
    svd = fit_pca(source, Recipe(center=False), count, rng=random)
    matrix = svd.matrix.cached()
    starts = [_nndsvd(svd), *(None for _ in range(n_restarts))]
    runs = [
        _solve(matrix, *(start or _random_start(matrix, count, random)), sparsity, max_iter, tol)
        for start in starts
    ]
    best = min(runs, key=lambda run: run.loss)

    lengths = np.linalg.norm(best.programs.astype(np.float64), axis=1)
    programs, usages = _unit_rows(best.programs), best.usages.T * lengths.astype(matrix.dtype)
    shares = (tall.gram(usages) * (programs @ programs.T)).sum(axis=1) / matrix.column_squares().sum()
    order = np.argsort(-shares, kind="stable")
    matches = [_best_matches(programs[order], _unit_rows(run.programs)) for run in runs if run is not best]
    stability = np.mean(matches, axis=0) if matches else None
    error = float(np.sqrt(max(best.loss, 0)))
    return Nmf(
        np.ascontiguousarray(usages[:, order]),
        programs[order].T,
        shares[order],
        error,
        best.n_iter,
        best.converged,
        stability,
    )


def _nndsvd(svd: Pca) -> tuple[Array, Array]:
    """From each singular pair, keep the larger of its positive and its negative part."""
    signed = [(np.maximum(sign * svd.scores.T, 0), np.maximum(sign * svd.loadings.T, 0)) for sign in (1, -1)]
    sizes = [np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1) for left, right in signed]
    is_positive = (sizes[0] >= sizes[1])[:, None]
    return np.where(is_positive, signed[0][0], signed[1][0]), np.where(
        is_positive, signed[0][1], signed[1][1]
    )


def _random_start(matrix: Operator, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    programs = _unit_rows(random.exponential(size=(count, matrix.shape[1])))
    size = np.sqrt(matrix.column_squares().sum() / matrix.shape[0]) / count
    return size * random.exponential(size=(count, matrix.shape[0])), programs


def _solve(
    matrix: Operator, usages: Array, programs: Array, sparsity: float, max_iter: int, tol: float
) -> _Run:
    run = _descend(matrix, usages, programs, sparsity, None, max_iter, tol)
    if not sparsity:
        return run
    # The penalty has chosen the features; it should not also shrink their weights.
    refit = _descend(matrix, run.usages, run.programs, 0, run.programs > 0, max_iter, tol)
    return _Run(
        refit.usages, refit.programs, refit.loss, run.n_iter + refit.n_iter, run.converged and refit.converged
    )


def _descend(
    matrix: Operator,
    usages: Array,
    programs: Array,
    sparsity: float,
    support: Array | None,
    max_iter: int,
    tol: float,
) -> _Run:
    """Minimise ‖X − W Hᵀ‖² + sparsity Σ ‖w‖² ‖h‖₁², a penalty that no rescaling of a program evades."""
    usages, programs = usages.astype(matrix.dtype, order="C"), programs.astype(np.float64, order="C")
    total = matrix.column_squares().sum()
    usages_ahead, programs_ahead, momentum, ceiling = usages, programs, _MOMENTUM, 1.0
    best, losses = _Run(usages, programs, np.inf, 0, False), [np.inf]
    with progress("NMF", None, "iterations") as tracker:
        for iteration in range(1, max_iter + 1):
            cross, overlap = matrix.rmatmul(usages_ahead.T).T, tall.inner(usages_ahead.T, usages_ahead.T)
            new_programs = _update_programs(programs_ahead.copy(), cross, overlap, sparsity, support)
            programs_ahead = np.maximum(new_programs + momentum * (new_programs - programs), 0)

            overlap = programs_ahead @ programs_ahead.T + np.diag(sparsity * programs_ahead.sum(axis=1) ** 2)
            new_usages, fit = _update_usages(usages_ahead, matrix.matmul(programs_ahead.T), overlap)
            if (loss := total - fit) < best.loss:
                best = _Run(new_usages, programs_ahead, loss, iteration, False)
            if loss > losses[-1]:
                usages_ahead, programs_ahead, ceiling, momentum = (
                    new_usages,
                    new_programs,
                    momentum,
                    momentum / _CUT,
                )
            else:
                usages_ahead = np.maximum(new_usages + momentum * (new_usages - usages), 0)
                momentum, ceiling = min(ceiling, momentum * _GROW), min(1.0, ceiling * _GROW_CEILING)
            usages, programs = new_usages, new_programs
            losses.append(loss)
            tracker.advance()
            gain = min(losses[:-_WINDOW] or [np.inf]) - best.loss
            if gain <= tol * best.loss + np.finfo(matrix.dtype).eps * total:
                return _Run(best.usages, best.programs, best.loss, iteration, True)
    return _Run(best.usages, best.programs, best.loss, max_iter, False)


def _update_usages(usages: Array, cross: Array, overlap: Array) -> tuple[Array, float]:
    """Minimise over one program's usages at a time; also return how much of ‖X‖² that explains."""
    alive = np.diag(overlap) > 0
    inverse = (alive / np.where(alive, np.diag(overlap), 1))[:, None]
    coupling, out = (overlap * inverse - np.diag(alive)).astype(usages.dtype), np.empty_like(usages)

    def update(columns: slice) -> float:
        part, target = (
            usages[:, columns].copy(),
            np.multiply(cross[columns].T, inverse.astype(usages.dtype), order="C"),
        )
        for row in [*np.flatnonzero(alive)] * _SWEEPS:
            np.maximum(target[row] - coupling[row] @ part, 0, out=part[row])
        out[:, columns] = part
        precise = part.astype(np.float64)
        return float(
            2 * np.einsum("ij,ji->", precise, cross[columns]) - (precise @ precise.T * overlap).sum()
        )

    return out, sum(_parallel.run(update, _parallel.spans(usages.shape[1], _CHUNK)))


def _update_programs(
    programs: Array, cross: Array, overlap: Array, sparsity: float, support: Array | None
) -> Array:
    for row in [*np.flatnonzero(np.diag(overlap) > 0)] * (_SWEEPS + 1):
        best = np.maximum(programs[row] + (cross[row] - overlap[row] @ programs) / overlap[row, row], 0)
        if sparsity:  # Solves h = max(best − sparsity · Σh, 0).
            sums = np.cumsum(np.sort(best)[::-1]) / (1 + sparsity * np.arange(1, len(best) + 1))
            best = np.maximum(best - sparsity * sums.max(), 0)
        programs[row] = best if support is None else best * support[row]
    return programs


def _unit_rows(programs: Array) -> Array:
    lengths = np.linalg.norm(programs, axis=1, keepdims=True)
    return programs / np.where(lengths > 0, lengths, 1)


def _best_matches(programs: Array, others: Array) -> Array:
    """Pair the programs of two runs one to one, and return each pair's cosine."""
    from scipy.optimize import linear_sum_assignment

    cosines = programs @ others.T
    return cosines[linear_sum_assignment(cosines, maximize=True)]
