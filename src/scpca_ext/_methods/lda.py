"""Fisher's linear discriminants, with shrinkage (Chen et al. 2010) and cross-validation."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._linalg.signs import signs
from scpca_ext._matrix import Operator, Scatter, as_source, group_scatters
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .stats.accuracy import Accuracy, balanced_accuracy
from .stats.association import require_usable
from .stats.covariates import Covariate, group_sums
from .stats.folds import deal_folds

_FOLDS = 10
_MOST_CLASSES = 2000  # The confusion table grows with their square.
_MOST_SAMPLE_FOLDS = 200  # Each costs an eigendecomposition; beyond this, several samples share a fold.
_ROWS_PER_COMPONENT = 5  # With fewer, labels of pure noise separate visibly.
_SINGULAR = 1e-9  # Relative to a variance: what rounding can leave of none.
_LEAST_SHRINKAGE = 1e-6  # Keeps the automatic choice clear of `_SINGULAR`.
_CHUNK_ROWS = 8192  # Their copy stays in the cache.


@dataclass(frozen=True)
class Lda:
    """`scores = (x − batch effect − mean) @ scaling`, with held-out predictions for the labelled rows."""

    scores: Array
    scaling: Array
    weights: Array | None
    """The axes in terms of the features, if the values have a basis."""
    variance: Array
    """Between classes, on each axis, where the pooled variance within them is 1."""
    shrinkage: float
    predicted: Array
    """Class codes; -1 for a class that cannot be held out."""
    accuracy: Accuracy


def require_classes(classes: Covariate) -> Covariate:
    """Refuse labels that make too few classes, or too many."""
    if require_usable(classes).n_levels > _MOST_CLASSES:
        raise ValueError(
            f"obs[{classes.name!r}] has {classes.n_levels:,} classes; the limit is {_MOST_CLASSES:,}. Pass labels."
        )
    return classes


def safe_component_count(classes: Covariate, batches: Covariate | None) -> int:
    """Limit the components of a small study: as many as there are samples separate any labels."""
    residual_df = int(classes.known.sum()) - classes.n_levels - (batches.n_levels - 1 if batches else 0)
    return max(residual_df // _ROWS_PER_COMPONENT, min(2, residual_df), 1)


def fit_lda(
    values: Array,
    classes: Covariate,
    batches: Covariate | None,
    samples: Covariate | None,
    basis: Array | None,
    shrinkage: float | str,
    equal_priors: bool,
    random: np.random.Generator,
) -> Lda:
    """Fit on the labelled rows, and predict each of them from the other folds."""
    values, labelled = np.ascontiguousarray(values), np.flatnonzero(classes.known)
    pairs = _Pairs.of(classes, batches)
    units = None if samples is None else samples.take(labelled).complete()
    n_folds = _FOLDS if units is None else _MOST_SAMPLE_FOLDS
    dealt = deal_folds(pairs.factor.take(labelled), units, n_folds, random)
    members = np.split(labelled[np.argsort(dealt, kind="stable")], np.cumsum(np.bincount(dealt))[:-1])
    folds = np.full(len(values), -1, dealt.dtype)
    folds[labelled] = dealt
    shift = values[labelled[:: 1 + len(labelled) // _CHUNK_ROWS]].mean(axis=0, dtype=np.float64)

    matrix = Operator.plain(as_source(values), np.float64, shift)
    parts = group_scatters(matrix, folds, len(members), pairs.factor.values)
    total = Scatter.total(parts)
    whole = pairs.fit(total, shrinkage)
    if whole.whitening.is_singular:
        raise ValueError(
            "There are too few samples for so many components, so the spread within classes is singular. "
            "Lower n_pcs, or use shrinkage='auto'."
        )

    rows = _Rows(values, shift, batches)
    predicted = np.empty(len(values), np.intp)

    def predict(task: tuple[Scatter, Array]) -> None:
        training, unseen = task
        predicted[unseen] = rows.classify(pairs.fit(training, shrinkage), unseen, equal_priors)

    held_out = [(total - part, own) for part, own in zip(parts, members, strict=True)]
    parallel.run(predict, [*held_out, (total, np.flatnonzero(~classes.known))])
    is_testable = np.sum([np.bincount(pairs.classes, part.counts) > 0 for part in parts], axis=0) > 1
    is_testable &= is_testable.sum() > 1
    predicted[labelled[~is_testable[classes.values[labelled]]]] = -1

    center = whole.scatter.sums.sum(axis=0) / len(labelled)
    scaling, variance = _discriminants(whole.scatter, center, whole.whitening.matrix)
    to_features = np.eye(len(shift)) if basis is None else basis[:, : len(shift)]
    scaling *= signs(to_features @ scaling)
    return Lda(
        scores=rows.project(center, whole.batch_effects, scaling),
        scaling=scaling,
        weights=None if basis is None else to_features @ scaling,
        variance=variance,
        shrinkage=whole.whitening.shrinkage,
        predicted=predicted,
        accuracy=balanced_accuracy(classes, predicted, batches),
    )


@dataclass(frozen=True)
class _Whitening:
    """W with WᵀSW = I, for the shrunk pooled covariance S."""

    matrix: Array
    shrinkage: float
    is_singular: bool

    @classmethod
    def of(cls, scatter: Scatter, df: int, shrinkage: float | str) -> "_Whitening":
        within, size = scatter.covariance() * (scatter.degrees_of_freedom / df), len(scatter.products)
        floor = _SINGULAR * np.diag(scatter.products) / df
        deviations = np.sqrt(np.maximum(np.diag(within), nonzero(floor)))
        correlations = within / deviations / deviations[:, None]
        if isinstance(shrinkage, str):  # Oracle approximating shrinkage, towards the diagonal.
            squares = max((correlations**2).sum(), size * (1 + _SINGULAR))
            optimum = (squares + size**2) / ((df + 1) * (squares - size))
            shrinkage = float(np.clip(optimum, _LEAST_SHRINKAGE, 1))
        values, vectors = np.linalg.eigh(correlations)
        values = (1 - shrinkage) * values + shrinkage
        is_singular = values[0] < _SINGULAR or (not shrinkage and (np.diag(within) < floor).any())
        matrix = vectors / np.sqrt(np.maximum(values, _SINGULAR)) / deviations[:, None]
        return cls(matrix, float(shrinkage), bool(is_singular))


@dataclass(frozen=True)
class _Model:
    """The scatter by class once each batch's effect is subtracted."""

    scatter: Scatter
    batch_effects: Array
    whitening: _Whitening


@dataclass(frozen=True)
class _Pairs:
    """The pairs of a class and a batch that occur."""

    factor: Covariate
    classes: Array
    batches: Array
    n_batches: int

    @classmethod
    def of(cls, classes: Covariate, batches: Covariate | None) -> "_Pairs":
        if batches is None:
            return cls(classes, np.arange(classes.n_levels), np.zeros(classes.n_levels, int), 1)
        crossed = classes.values * batches.n_levels + batches.values
        pairs, codes = np.unique(crossed[classes.known], return_inverse=True)
        values = np.full(len(classes.values), -1)
        values[classes.known] = codes
        factor = Covariate(classes.name, values, tuple(map(str, pairs)))
        return cls(factor, pairs // batches.n_levels, pairs % batches.n_levels, batches.n_levels)

    def fit(self, by_pair: Scatter, shrinkage: float | str) -> _Model:
        """Fit class and batch together, so that classes are compared only within batches."""
        scatter, effects, n_lost = by_pair, np.zeros((1, len(by_pair.products))), 0
        if self.n_batches > 1:
            counts = np.zeros((self.n_batches, self.classes.max() + 1))
            counts[self.batches, self.classes] = by_pair.counts
            scatter, effects = _without_batch(
                Scatter(counts.sum(axis=0), group_sums(by_pair.sums, self.classes), by_pair.products),
                group_sums(by_pair.sums, self.batches, self.n_batches),
                counts,
            )
            n_lost = max(0, int(counts.any(axis=1).sum()) - 1)
        df = max(1, scatter.degrees_of_freedom - n_lost)
        return _Model(scatter, effects, _Whitening.of(scatter, df, shrinkage))


def _without_batch(by_class: Scatter, batch_sums: Array, counts: Array) -> tuple[Scatter, Array]:
    """Estimate the batches' effects by least squares, from their sums and their counts of each class."""
    sizes = counts.sum(axis=1)[:, None]
    shares = counts / nonzero(sizes)
    # The small ridge leaves classes that share no batch with no difference between them.
    information = np.diag(by_class.counts + _SINGULAR * nonzero(sizes.sum())) - counts.T @ shares
    class_effects = np.linalg.solve(information, by_class.sums - shares.T @ batch_sums)
    effects = batch_sums / nonzero(sizes) - shares @ class_effects
    effects = (effects - sizes.T @ effects / nonzero(sizes.sum())) * (sizes > 0)
    cross = effects.T @ (batch_sums - sizes * effects / 2)
    sums, products = by_class.sums - counts.T @ effects, by_class.products - cross - cross.T
    return Scatter(by_class.counts, sums, products), effects


@dataclass(frozen=True)
class _Rows:
    """The values less a rough mean and their batch's effect, formed a chunk at a time in their own precision."""

    values: Array
    shift: Array
    batches: Covariate | None

    def times(self, rows: Array | slice, offsets: Array, matrix: Array) -> Array:
        dtype = np.result_type(self.values.dtype, np.float32)
        origins = (self.shift + offsets).astype(dtype)
        centred = self.values[rows] - origins[0 if self.batches is None else self.batches.values[rows]]
        return centred @ matrix.astype(dtype)

    def classify(self, model: _Model, rows: Array, equal_priors: bool) -> Array:
        whitener, counts = model.whitening.matrix, model.scatter.counts
        centroids = model.scatter.means @ whitener
        log_priors = 0 if equal_priors else np.log(nonzero(counts))
        intercepts = np.where(counts > 0, log_priors - (centroids**2).sum(axis=1) / 2, -np.inf)
        weights = whitener @ centroids.T
        spans = parallel.spans(len(rows), _CHUNK_ROWS)
        chunks = (self.times(rows[span], model.batch_effects, weights) for span in spans)
        return np.concatenate([(chunk + intercepts).argmax(axis=1) for chunk in chunks])

    def project(self, center: Array, batch_effects: Array, scaling: Array) -> Array:
        out = np.empty((len(self.values), scaling.shape[1]), np.result_type(self.values.dtype, np.float32))

        def write(rows: slice) -> None:
            out[rows] = self.times(rows, center + batch_effects, scaling)

        parallel.run(write, parallel.spans(len(out), _CHUNK_ROWS))
        return out


def _discriminants(scatter: Scatter, center: Array, whitener: Array) -> tuple[Array, Array]:
    """Return the axes, and the variance between classes on each."""
    n_classes = len(scatter.counts)
    between = np.sqrt(scatter.counts / (n_classes - 1))[:, None] * (scatter.means - center) @ whitener
    _, singular_values, axes = np.linalg.svd(between, full_matrices=False)
    return whitener @ axes[: n_classes - 1].T, singular_values[: n_classes - 1] ** 2
