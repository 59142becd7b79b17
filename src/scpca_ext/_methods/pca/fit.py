"""Principal component analysis, and projection onto a fitted one."""

from dataclasses import dataclass
from numbers import Integral
from typing import cast

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._linalg.choice import choose_for, require_feasible
from scpca_ext._linalg.solvers import SOLVERS, Solver
from scpca_ext._linalg.svd import truncated_svd
from scpca_ext._matrix import (
    Design,
    Operator,
    Recipe,
    Scaling,
    Source,
    dense,
    project_rows,
    score_rows,
    standardize,
)
from scpca_ext._util.arguments import require_choice, require_count
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array, Precision, Seed

DEFAULT_COMPONENTS = 50


@dataclass(frozen=True)
class Pca:
    """With the standardised matrix A = U D Vᵀ: scores U D, loadings V and variances d² / (n − 1)."""

    scores: Array
    loadings: Array
    singular_values: Array
    feature_variances: Array
    scaling: Scaling
    solver: Solver
    matrix: Operator
    """A, each row times the root of its weight."""

    @property
    def variance(self) -> Array:
        """Of each component."""
        return self.singular_values**2 / (len(self.scores) - 1)

    @property
    def total_variance(self) -> float:
        """Of all features."""
        return float(self.feature_variances.sum())


def fit_pca(source: Source, recipe: Recipe, n_comps: int | None, solver: str = "auto", rng: Seed = 0) -> Pca:
    """Standardise and decompose."""
    n_rows = source.shape[0]
    count = component_count(n_comps, source.shape)
    require_arguments(recipe, n_comps, solver)
    require_memory(8 * sum(source.shape) * count, f"{count:,} components", "Lower n_comps.")
    if solver == "auto":
        solver = choose_for(source, count, is_centred=recipe.center)
    chosen = cast("Solver", solver)
    require_feasible(chosen, source, count)

    def build(precision: Precision, with_gram: bool) -> tuple[Operator, Scaling]:
        matrix, scaling = standardize(source, recipe, precision, with_gram=with_gram, keep_sparse=True)
        return require_variance(matrix, recipe), scaling

    svd = truncated_svd(source, build, count, chosen, np.random.default_rng(rng))
    if recipe.weights is not None:
        np.divide(svd.scores, np.sqrt(recipe.weights)[:, None], out=svd.scores, casting="same_kind")
    variances = svd.matrix.column_squares() / (n_rows - 1)
    return Pca(svd.scores, svd.loadings, svd.singular_values, variances, svd.model, chosen, svd.matrix)


def require_arguments(recipe: Recipe, n_comps: int | None, solver: str) -> None:
    """Make the checks that need no matrix, so that they can come before a pass over one."""
    require_choice("svd_solver", solver, ["auto", *SOLVERS])
    require_recipe(recipe)
    if n_comps is not None and not isinstance(n_comps, Integral):
        require_count("n_comps", n_comps)


def require_recipe(recipe: Recipe) -> None:
    """Refuse clipping that means nothing."""
    if recipe.max_value is not None and not recipe.max_value > 0:
        raise ValueError(f"max_value={recipe.max_value!r} must be positive, or None for no clipping.")
    if recipe.max_value is not None and not recipe.scale:
        raise ValueError("max_value clips z-scores. Pass scale=True with it, or leave it out.")


def require_variance(matrix: Operator, recipe: Recipe) -> Operator:
    """Refuse a standardised matrix that is all zeros."""
    if not matrix.column_squares().any():
        after = " after regression" if recipe.design else ""
        raise ValueError(
            f"The matrix has no variance{after}: every feature is constant. Check `layer` and `mask_var`."
        )
    return matrix


def component_count(n_comps: int | None, shape: tuple[int, int], default: int = DEFAULT_COMPONENTS) -> int:
    """Check the number of components, or choose it as Scanpy does."""
    if shape[0] < 2:
        raise ValueError(f"At least 2 samples are needed, and there is {shape[0]}. Are samples in the rows?")
    if n_comps is None:
        return max(1, min(default, min(shape) - 1))
    why = f"the smaller side of {shape[0]:,} samples x {shape[1]:,} features"
    return require_count("n_comps", n_comps, 1, min(shape), why)


def project(source: Source, scaling: Scaling, design: Design, loadings: Array) -> tuple[Array, Array]:
    """Return the scores of new rows, and their distances from the span of the loadings."""
    scores, squares = project_rows(source, scaling, design, loadings)
    return scores, np.sqrt(np.maximum(squares - np.einsum("ij,ij->i", scores, scores), 0))


def score_all(pca: Pca, source: Source, design: Design | None) -> Array:
    """Score every row of a matrix of which only some rows were fitted."""
    return score_rows(source, pca.scaling, design or Design(source.shape[0]), pca.loadings, pca.matrix.dtype)


def reconstruct(scores: Array, scaling: Scaling, design: Design, loadings: Array) -> Array:
    """Return the rows that these scores stand for, in the units of the input."""
    return tall.times(np.hstack([scores, dense(design[:])], dtype=np.float64), scaling.unscaled(loadings))
