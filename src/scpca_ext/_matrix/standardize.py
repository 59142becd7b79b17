"""Centring, regression, scaling, clipping and row weights, as deferred steps on a source."""

from dataclasses import dataclass, replace

import numpy as np

from scpca_ext._util.types import Array, Precision

from .design import Design, least_squares
from .operator import Operator
from .reductions.sums import Sums, explaining_nonfinite, require_finite, take_sums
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
    source: Source, recipe: Recipe, dtype: Precision, *, with_gram: bool = False, keep_sparse: bool = False
) -> tuple[Operator, Scaling]:
    """Fit the recipe. The operator is the standardised matrix, each row times the root of its weight.

    This takes one pass, or two with clipping. `with_gram` adds the Gram matrix to the last. `keep_sparse`
    moves a source's low-rank part into the operator's offset, so its source is then only the sparse part.
    """
    design = recipe.design or Design(source.shape[0])
    parts = _Parts.of(source, design) if keep_sparse else _Parts.whole(source, design)
    with explaining_nonfinite(parts.source):
        return _fit(parts, recipe, dtype, dtype if with_gram else None)


def standardized_like(source: Source, scaling: Scaling, design: Design, dtype: Precision) -> Operator:
    """Standardise new rows as fitted ones were. Its passes need :func:`explaining_nonfinite`."""
    parts = _Parts.of(source, design)
    shift = provisional_shift(parts.source, dtype)
    offsets = np.vstack([scaling.coefficients, parts.given])
    offsets[0] -= shift
    rows = shifted(parts.source.map(require_finite), shift, dtype)
    rows = _clipped(rows, parts.design, offsets.copy(), scaling, dtype)
    offsets[0] += scaling.recentre * scaling.scale
    return Operator(rows, parts.design, offsets, scaling.varies / scaling.scale, dtype)


def project_rows(source: Source, scaling: Scaling, design: Design, loadings: Array) -> tuple[Array, Array]:
    """Standardise new rows as fitted ones were, and return their scores and sums of squares."""
    with explaining_nonfinite(source):
        return standardized_like(source, scaling, design, np.float64).matmul_and_squares(loadings)


def score_rows(source: Source, scaling: Scaling, design: Design, loadings: Array, dtype: Precision) -> Array:
    """Return the scores alone, which need no more than the precision of the fit."""
    with explaining_nonfinite(source):
        return standardized_like(source, scaling, design, dtype).matmul(loadings)


@dataclass(frozen=True)
class _Parts:
    """A matrix as `source − (the design's last columns) @ given`. Its first columns are to be fitted."""

    source: Source
    design: Design
    given: Array

    @classmethod
    def whole(cls, source: Source, design: Design) -> "_Parts":
        return cls(source, design, np.zeros((0, source.shape[1])))

    @classmethod
    def of(cls, source: Source, design: Design) -> "_Parts":
        if not (parts := source.difference):
            return cls.whole(source, design)
        return cls(parts.base, design.beside(parts.design), parts.coefficients)

    def regress(self, sums: Sums, products: Array) -> tuple[Array, Array]:
        """Return the least-squares coefficients and residual sums of squares. `products` is DᵀD."""
        split = len(products) - len(self.given)
        cross, squares = sums.cross, sums.squares
        if len(self.given):
            cross = cross - products[:, split:] @ self.given
            squares = squares - np.einsum("ij,ij->j", self.given, (sums.cross + cross)[split:])
        fit = least_squares(products[:split, :split], cross[:split])
        residual = squares - np.einsum("ij,ij->j", fit, cross[:split])
        return fit, np.where(residual > CONSTANT * np.maximum(squares, sums.squares), residual, 0)


def _fit(parts: _Parts, recipe: Recipe, dtype: Precision, gram: Precision | None) -> tuple[Operator, Scaling]:
    source, design = parts.source, parts.design
    n_rows, n_columns = source.shape
    roots = None if recipe.weights is None else np.sqrt(recipe.weights)
    weighted_design = design if roots is None else design.scale_rows(roots)
    products = weighted_design.gram()
    removes_fit = recipe.center or recipe.design is not None
    is_final = removes_fit and recipe.max_value is None

    def weighted(rows: Source) -> Source:
        return rows if roots is None else rows.scale_rows(roots, dtype)

    shift = provisional_shift(source, dtype)
    rows = shifted(source, shift, dtype)
    sums = take_sums(weighted(rows), weighted_design, gram if is_final else None)
    fit, residual = parts.regress(sums, products)
    varies = residual > (n_rows * _last_bit(source, shift) ** 2 if recipe.scale else 0)
    scale = np.ones(n_columns)
    if recipe.scale:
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
    offsets = np.vstack([fit, parts.given])
    if not is_final:
        rows = _clipped(rows, design, offsets.copy(), scaling, dtype)
        sums = take_sums(weighted(rows), weighted_design, gram)
        if recipe.center:  # Clipping has moved the means.
            moved = (sums.cross[0] - products[0] @ offsets) / n_rows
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
