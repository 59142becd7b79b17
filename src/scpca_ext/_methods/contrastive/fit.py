"""Contrastive PCA (Abid, Zhang, Bagaria and Zou 2018): the top eigenvectors of C_target − α C_background."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from scpca_ext._linalg.signs import signs
from scpca_ext._matrix import (
    Operator,
    Recipe,
    Scatter,
    Source,
    as_source,
    group_scatters,
    select_rows,
    standardize,
)
from scpca_ext._methods.pca.fit import component_count
from scpca_ext._methods.stats.covariates import Covariate, fit_design
from scpca_ext._methods.stats.folds import deal_folds
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .search import ALPHAS, N_FOLDS, SHOWN_AXES, Search, contrast_axes, rough_path, search_alphas

DEFAULT_COMPONENTS = 10
MAX_SIZE = 10_000  # A covariance matrix then takes 0.8 GB, and choosing alpha holds fifteen.
_RANK = 1e-10  # Of the largest squared length: a row with less outside the others' span adds no dimension.


@dataclass(frozen=True)
class Contrast:
    """The axes at one alpha, with the first two at several if there is a path."""

    scores: Array
    loadings: Array
    alpha: float
    eigenvalues: Array
    target_variance: Array
    background_variance: Array
    total_variance: float
    path: tuple[Array, Array] | None
    search: Search | None


@dataclass(frozen=True)
class _Space:
    """Some rows in the coordinates that the covariances are formed in, and the way back to the features."""

    points: Operator
    rows: Array | slice
    to_features: Callable[[Array], Array]


def contrastive_pca(
    source: Source,
    roles: Covariate,
    samples: Covariate | None,
    n_comps: int | None,
    alphas: Sequence[float] | None,
    scale: bool,
    random: np.random.Generator,
) -> Contrast:
    """Contrast the rows with role 0 against those with role 1. Without `alphas`, choose one."""
    used = np.flatnonzero(roles.known)
    is_wide = source.is_wide(len(used))
    _require_room(len(used) if is_wide else source.shape[1], n_folds=1 if alphas else N_FOLDS)
    count = component_count(n_comps, (len(used) - 2, source.shape[1]), DEFAULT_COMPONENTS)
    codes = roles.values.copy()
    if not alphas:
        codes[used] += 2 * _folds(roles.take(used), samples and samples.take(used).complete(), random)

    matrix = _within_groups(source, roles, scale)
    space = _sample_space(matrix, roles) if is_wide else _Space(matrix, slice(None), np.asarray)
    parts = group_scatters(space.points, codes[space.rows], 2 if alphas else 2 * N_FOLDS)
    totals = [Scatter.total(parts[role::2]) for role in (0, 1)]
    target, background = (total.covariance() for total in totals)
    count = min(count, len(target))
    shown = min(SHOWN_AXES, len(target))

    if alphas:
        search, alpha = None, alphas[0]
        path = [contrast_axes(target, background, a, shown, random)[1] for a in alphas if len(alphas) > 1]
    else:
        typical = float(np.trace(target) + np.trace(background)) / 2 / np.count_nonzero(matrix.scales)
        units = samples and samples.take(space.rows)
        search = search_alphas(space.points, parts, totals, codes[space.rows], units, typical, random)
        alpha = ALPHAS[search.best]
        path = [rough_path(target, background, shown, random)]
    values, axes = contrast_axes(target, background, alpha, count, random)

    loadings = space.to_features(np.hstack([axes, *path])) * (matrix.scales > 0)[:, None]
    loadings *= signs(loadings)
    scores = matrix.uncentred().matmul(loadings)
    scores -= scores[roles.values == 0].mean(axis=0)
    return Contrast(
        scores=scores[:, :count],
        loadings=loadings[:, :count],
        alpha=float(alpha),
        eigenvalues=values,
        target_variance=np.einsum("ij,ij->j", axes, target @ axes),
        background_variance=np.einsum("ij,ij->j", axes, background @ axes),
        total_variance=float(np.trace(target)),
        path=(np.array(alphas or ALPHAS, float), scores[:, count:]) if path else None,
        search=search,
    )


def _require_room(size: int, n_folds: int) -> None:
    if size > MAX_SIZE:
        raise ValueError(
            f"Contrastive PCA forms {size:,} x {size:,} matrices; the limit is {MAX_SIZE:,}. "
            "Choose fewer features with `mask_var`."
        )
    n_matrices = 2 * n_folds + (4 if n_folds == 1 else 7)  # Two for each fold, and the working copies.
    n_bytes = 8 * n_matrices * size**2
    require_memory(n_bytes, "The covariance matrices", "Choose fewer features, or pass `alpha`.")


def _folds(roles: Covariate, samples: Covariate | None, random: np.random.Generator) -> Array:
    folds = deal_folds(roles, samples, N_FOLDS, random)
    for role, name in enumerate(("target", "background")):
        sizes = np.bincount(folds[roles.values == role])
        if sizes.sum() - sizes.max() < 2:
            units = f"2 levels of {samples.name!r}" if samples else "3 samples"
            raise ValueError(
                f"alpha='auto' holds data out, so the {name} needs at least {units}. Pass a number as `alpha`."
            )
    return folds


def _within_groups(source: Source, roles: Covariate, scale: bool) -> Operator:
    """Scale by the pooled standard deviation within the two groups. The caller centres."""
    _, design = fit_design([replace(roles, values=np.maximum(roles.values, 0))])
    n_rows, n_used = source.shape[0], int(roles.known.sum())
    weights = None if n_used == n_rows else roles.known * (n_rows / n_used)
    pooled, _ = standardize(source, Recipe(design=design, weights=weights), np.float64)
    variances = pooled.column_squares() * n_used / n_rows / (n_used - 2)
    if not variances.any():
        raise ValueError(
            "There is no variance within the target and the background. Check `layer` and `mask_var`."
        )
    scales = (variances > 0) / np.sqrt(nonzero(variances) if scale else 1)
    matrix = pooled if weights is None else standardize(source, Recipe(), np.float64)[0]
    return matrix.with_scales(scales)


def _sample_space(matrix: Operator, roles: Covariate) -> _Space:
    """Express the two groups in an orthonormal basis of their span, by a pivoted Cholesky factor L of AAᵀ."""
    _, design = fit_design([roles.take(roles.known)])
    known = select_rows(matrix.source, roles.known)
    rows, _ = standardize(known, Recipe(design=design), np.float64)
    rows = rows.with_scales(matrix.scales)
    products = rows.transposed().gram()
    packed, pivots, rank, _ = lapack.dpstrf(products, _RANK * products.diagonal().max(), lower=True)
    factor, pivots = np.tril(packed[:, :rank]), pivots - 1

    def to_features(axes: Array) -> Array:
        # The basis is the pivot rows of A, times the inverse of their triangle of L.
        weights = np.zeros((len(factor), axes.shape[1]))
        weights[pivots[:rank]] = solve_triangular(factor[:rank], axes, trans="T", lower=True)
        return rows.rmatmul(weights)

    return _Space(Operator.plain(as_source(factor[np.argsort(pivots)])), roles.known, to_features)
