"""Contrastive PCA (Abid, Zhang, Bagaria and Zou 2018): the top eigenvectors of C_target − α C_background."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._limits import require_memory
from scpca_ext._linalg.signs import signs
from scpca_ext._matrix import Operator, Recipe, Source, as_source, standardize
from scpca_ext._matrix.groups import group_scatters
from scpca_ext._types import Array

from . import contrast_search
from .contrast_search import ALPHAS, N_FOLDS, SHOWN_AXES, Search, contrast_axes
from .covariates import Covariate, fit_design
from .folds import deal_folds
from .pca import component_count

DEFAULT_COMPONENTS = 10
MAX_SIZE = 10_000
_RANK = 1e-12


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
    used, n_features = np.flatnonzero(roles.known), source.shape[1]
    is_wide = source.in_memory and len(used) < n_features
    size = len(used) if is_wide else n_features
    if size > MAX_SIZE:
        raise ValueError(
            f"Contrastive PCA forms {size:,} x {size:,} matrices; the limit is {MAX_SIZE:,}. "
            "Choose fewer features with `mask_var`."
        )
    require_memory(
        (6 if alphas else 2 * N_FOLDS + 7) * 8 * size**2,
        "The covariance matrices",
        "Choose fewer features, or pass `alpha`.",
    )
    count = component_count(n_comps, (len(used) - 2, n_features), DEFAULT_COMPONENTS)
    codes = roles.values.copy()
    if not alphas:
        codes[used] += 2 * _folds(roles.take(used), samples and samples.take(used).complete(), random)

    matrix = _within_groups(source, roles, scale)
    working, working_codes = matrix, codes
    to_features: Callable[[Array], Array] = np.asarray
    if is_wide:
        working, to_features = _sample_space(matrix, roles)
        working_codes, samples = codes[used], samples and samples.take(used)
    parts = group_scatters(working, working_codes, 2 if alphas else 2 * N_FOLDS)
    target, background = (sum(parts[role + 2 :: 2], parts[role]).covariance() for role in (0, 1))
    count, shown = min(count, len(target)), min(SHOWN_AXES, len(target))

    typical = float(np.trace(target) + np.trace(background)) / 2 / int(np.count_nonzero(matrix.scales))
    search = (
        None if alphas else contrast_search.search(working, parts, working_codes, samples, typical, random)
    )
    alpha = float(ALPHAS[search.best] if search else (alphas or [])[0])
    values, axes = contrast_axes(target, background, alpha, count, random)
    others = (
        [contrast_axes(target, background, a, shown, random)[1] for a in alphas or ()]
        if len(alphas or ()) > 1
        else []
    )
    if search:
        unit = np.trace(target)
        others = [
            contrast_search.rough_path(
                (target / unit).astype(np.float32), (background / unit).astype(np.float32), shown, random
            )
        ]
    loadings = to_features(np.hstack([axes, *others])) * (matrix.scales > 0)[:, None]
    loadings *= signs(loadings)
    scores = matrix.uncentred().matmul(loadings)
    scores -= scores[roles.values == 0].mean(axis=0)
    path = (np.array(alphas or ALPHAS, float), scores[:, count:]) if others else None
    along = (np.einsum("ij,ij->j", axes, covariance @ axes) for covariance in (target, background))
    return Contrast(
        scores[:, :count],
        loadings[:, :count],
        alpha,
        values,
        next(along),
        next(along),
        float(np.trace(target)),
        path,
        search,
    )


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
    scales = (variances > 0) / np.sqrt(np.where(variances > 0, variances, 1) if scale else 1)
    matrix = pooled if weights is None else standardize(source, Recipe(), np.float64)[0]
    return replace(matrix, scales=scales, known_sums=matrix.sums)


def _sample_space(matrix: Operator, roles: Covariate) -> tuple[Operator, Callable[[Array], Array]]:
    """Express the two groups in an orthonormal basis of their span, with the way back to the features."""
    _, design = fit_design([roles.take(roles.known)])
    rows, _ = standardize(matrix.source.take_rows(roles.known), Recipe(design=design), np.float64)
    rows = replace(rows, scales=matrix.scales)
    values, vectors = np.linalg.eigh(rows.transposed().gram())
    keep = values > _RANK * values[-1]
    lengths, vectors = np.sqrt(values[keep]), vectors[:, keep]
    return Operator.plain(as_source(vectors * lengths)), lambda axes: rows.rmatmul(vectors / lengths @ axes)
