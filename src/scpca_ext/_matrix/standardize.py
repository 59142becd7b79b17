"""Centring, regression, scaling, clipping and row weights, as deferred steps on a source."""

from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._util.types import Array, Precision

from .design import Design, least_squares
from .operator import Operator
from .reductions.sums import explaining_nonfinite, require_finite, take_sums
from .source import Source
from .steps.basic import Clip, Pad
from .steps.shift import provisional_shift, shifted

CONSTANT = 1e-12  # Share of a column's sum of squares that rounding alone can leave after centring.


@dataclass(frozen=True)
class Recipe:
    """How to standardise. Every statistic is weighted by `weights`, which sum to the number of rows."""

    center: bool = True
    scale: bool = False
    max_value: float | None = None
    design: Design | None = None
    """Covariates to regress out. The first column is the intercept."""
    weights: Array | None = None


@dataclass(frozen=True)
class Scaling:
    """A fitted recipe: z = clip((x − d @ coefficients) / scale, lower, upper) − recentre."""

    coefficients: Array
    scale: Array
    lower: float
    upper: float
    recentre: Array
    varies: Array
    """False for features that are constant in the fitted data, where z is 0."""

    def select(self, features: Array) -> "Scaling":
        """Keep some of the features."""
        per_feature = {
            name: getattr(self, name)[..., features]
            for name in ("coefficients", "scale", "recentre", "varies")
        }
        return replace(self, **per_feature)

    def unscaled(self, loadings: Array) -> Array:
        """Return the matrix that takes `[scores, design]` to the input's units. Clipping is not undone."""
        coefficients = self.coefficients.copy()
        coefficients[0] += self.recentre * self.scale
        return np.vstack([loadings.T * self.scale, coefficients])


def standardize(
    source: Source, recipe: Recipe, dtype: Precision, *, with_gram: bool = False
) -> tuple[Operator, Scaling]:
    """Fit the recipe. The operator is the standardised matrix, each row times the root of its weight.

    This takes one pass, or two with clipping. `with_gram` adds the Gram matrix to the last.
    """
    with explaining_nonfinite(source):
        return _fit(source, recipe, dtype, dtype if with_gram else None)


def project_rows(source: Source, scaling: Scaling, design: Design, loadings: Array) -> tuple[Array, Array]:
    """Standardise new rows as fitted ones were, and return their scores and sums of squares."""
    with explaining_nonfinite(source):
        shift = provisional_shift(source, np.float64)
        fit = scaling.coefficients.copy()
        fit[0] -= shift
        rows = _clipped(
            shifted(source.map(require_finite), shift, np.float64), design, fit, scaling, np.float64
        )
        offsets = fit.copy()
        offsets[0] += scaling.recentre * scaling.scale
        return Operator(rows, design, offsets, scaling.varies / scaling.scale, np.float64).matmul_and_squares(
            loadings
        )


def _fit(
    source: Source, recipe: Recipe, dtype: Precision, gram: Precision | None
) -> tuple[Operator, Scaling]:
    n_rows, n_columns = source.shape
    design = recipe.design or Design(n_rows)
    roots = None if recipe.weights is None else np.sqrt(recipe.weights)
    weighted_design = design if roots is None else design.scale_rows(roots)
    removes_fit = recipe.center or recipe.design is not None
    is_final = removes_fit and recipe.max_value is None

    def weighted(rows: Source) -> Source:
        return rows if roots is None else rows.scale_rows(roots, dtype)

    shift = provisional_shift(source, dtype)
    rows = shifted(source, shift, dtype)
    sums = take_sums(weighted(rows), weighted_design, gram if is_final else None)
    fit = least_squares(weighted_design.gram(), sums.cross)
    residual = sums.squares - np.einsum("ij,ij->j", fit, sums.cross)
    varies = residual > CONSTANT * sums.squares
    scale = np.ones(n_columns)
    if recipe.scale:
        varies &= residual > n_rows * _last_bit(source, shift) ** 2
        scale[varies] = np.sqrt(residual[varies] / (n_rows - 1))
    if not removes_fit:
        shift = np.zeros_like(shift)
        fit = np.zeros_like(fit)
        varies = np.ones_like(varies)
        rows = shifted(source, shift, dtype)

    upper = np.inf if recipe.max_value is None else float(recipe.max_value)
    coefficients = fit.copy()
    coefficients[0] += shift
    scaling = Scaling(
        coefficients, scale, -upper if recipe.center else -np.inf, upper, np.zeros(n_columns), varies
    )
    offsets = fit.copy()
    if not is_final:
        rows = _clipped(rows, design, fit, scaling, dtype)
        sums = take_sums(weighted(rows), weighted_design, gram)
        if recipe.center:  # Clipping has moved the means.
            moved = (sums.cross[0] - weighted_design.gram()[0] @ fit) / n_rows
            offsets[0] += moved
            scaling = replace(scaling, recentre=moved / scale)
    return Operator(weighted(rows), weighted_design, offsets, varies / scale, dtype, sums), scaling


def _last_bit(source: Source, levels: Array) -> Array:
    """Give the spacing of the stored numbers near each level. Scaling would make a signal of such rounding."""
    if not levels.any() or (stored := source.head(1).stored().dtype).kind != "f":
        return np.zeros(len(levels))
    return np.abs(levels, dtype=np.float64) * float(np.finfo(stored).eps)


def _clipped(source: Source, design: Design, fit: Array, scaling: Scaling, dtype: Precision) -> Source:
    """Clip in the original units, where sparse data stay sparse."""
    if np.isinf(scaling.upper):
        return source
    below = np.where(scaling.varies, -scaling.lower * scaling.scale, np.inf)
    above = np.where(scaling.varies, scaling.upper * scaling.scale, np.inf)
    if source.is_sparse:
        # A zero is clipped only where the fit lies further from it than the bound.
        exposed = np.flatnonzero(design.reach(fit) > np.minimum(below, above))
        source = source.map(Pad(exposed))
    return source.map(Clip(design, np.ascontiguousarray(fit), below, above, dtype))
