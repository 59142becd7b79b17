"""Fisher's linear discriminants, with shrinkage (Chen et al. 2010) and cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scpca_ext._linalg.signs import signs
from scpca_ext._matrix import Scatter
from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .stats.association import require_usable
from .stats.covariates import Covariate, group_sums
from .stats.folds import deal_folds

_FOLDS = 10
_MOST_CLASSES = 2000
_MOST_SAMPLE_FOLDS = 200
_ROWS_PER_COMPONENT = 5  # With fewer, labels of pure noise separate visibly.
_SINGULAR = 1e-9
_LEAST_SHRINKAGE = 1e-6
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Lda:
    """`scores = (x − mean) @ scaling`, with held-out predictions for the labelled rows."""

    scores: Array
    scaling: Array
    weights: Array | None
    """The axes in terms of the features, if the values have a basis."""
    variance: Array
    """Between classes, on each axis, where the pooled variance within them is 1."""
    shrinkage: float
    predicted: Array
    """Class codes; -1 for a class that cannot be held out."""
    confusion: Array
    """True classes in rows; all zero for a class that cannot be held out."""

    @property
    def class_accuracy(self) -> Array:
        """The share of each class that was predicted right, or NaN."""
        totals = self.confusion.sum(axis=1)
        return np.diag(self.confusion) / np.where(totals > 0, totals, np.nan)

    @property
    def accuracy(self) -> float:
        """The mean over the classes that could be held out, or NaN."""
        return float(np.nanmean(self.class_accuracy)) if self.confusion.any() else np.nan

    @property
    def chance(self) -> float:
        """The accuracy of guessing."""
        return 1 / (int(self.confusion.any(axis=1).sum()) or len(self.confusion))


def require_classes(classes: Covariate) -> Covariate:
    """Refuse labels that make too few classes, or too many."""
    if require_usable(classes).n_levels > _MOST_CLASSES:
        raise ValueError(
            f"obs[{classes.name!r}] has {classes.n_levels:,} classes; the limit is {_MOST_CLASSES:,}. Pass labels."
        )
    return classes


def safe_component_count(classes: Covariate) -> int:
    """Limit the components of a small study: as many as there are samples separate any labels."""
    freedom = int(classes.known.sum()) - classes.n_levels
    return max(freedom // _ROWS_PER_COMPONENT, min(2, freedom))


def fit_lda(
    values: Array,
    classes: Covariate,
    samples: Covariate | None,
    basis: Array | None,
    shrinkage: float | str,
    equal_priors: bool,
    random: np.random.Generator,
) -> Lda:
    """Fit on the labelled rows, and predict each of them from the other folds."""
    labelled = np.flatnonzero(classes.known)
    units = None if samples is None else samples.take(labelled).complete()
    folds = deal_folds(classes.take(labelled), units, _FOLDS if units is None else _MOST_SAMPLE_FOLDS, random)
    members = np.split(labelled[np.argsort(folds, kind="stable")], np.cumsum(np.bincount(folds))[:-1])
    shift = values[labelled[:: 1 + len(labelled) // _CHUNK_ROWS]].mean(axis=0, dtype=np.float64)
    rows = _Rows(values, shift, classes)

    parts = parallel.run(rows.scatter, members)
    whole = Scatter.total(parts)
    whitening = _Whitening.of(whole, shrinkage)
    if whitening.is_singular:
        raise ValueError("The scatter within classes is singular. Lower n_pcs, or use shrinkage='auto'.")

    held_out = [(whole - part, own) for part, own in zip(parts, members, strict=True)]
    predicted = rows.classify([*held_out, (whole, np.flatnonzero(~classes.known))], shrinkage, equal_priors)
    is_testable = np.sum([part.counts > 0 for part in parts], axis=0) > 1
    is_testable &= is_testable.sum() > 1
    predicted[labelled[~is_testable[classes.values[labelled]]]] = -1

    center = whole.sums.sum(axis=0) / len(labelled)
    scaling, variance = _discriminants(whole, center, whitening.matrix)
    to_features = np.eye(len(shift)) if basis is None else basis[:, : len(shift)]
    scaling *= signs(to_features @ scaling)
    return Lda(
        scores=rows.project(center, scaling),
        scaling=scaling,
        weights=None if basis is None else to_features @ scaling,
        variance=variance,
        shrinkage=whitening.shrinkage,
        predicted=predicted,
        confusion=_confusion(classes, predicted),
    )


@dataclass(frozen=True)
class _Whitening:
    """W with WᵀSW = I, for the shrunk pooled covariance S."""

    matrix: Array
    shrinkage: float
    is_singular: bool

    @classmethod
    def of(cls, scatter: Scatter, shrinkage: float | str) -> "_Whitening":
        within, size = scatter.covariance(), len(scatter.products)
        floor = _SINGULAR * np.diag(scatter.products) / scatter.degrees_of_freedom
        deviations = np.sqrt(np.maximum(np.diag(within), nonzero(floor)))
        correlations = within / deviations / deviations[:, None]
        if isinstance(shrinkage, str):  # Oracle approximating shrinkage, towards the diagonal.
            squares = max((correlations**2).sum(), size * (1 + _SINGULAR))
            optimum = (squares + size**2) / ((scatter.degrees_of_freedom + 1) * (squares - size))
            shrinkage = float(np.clip(optimum, _LEAST_SHRINKAGE, 1))
        values, vectors = np.linalg.eigh(correlations)
        values = (1 - shrinkage) * values + shrinkage
        is_singular = values[0] < _SINGULAR or (not shrinkage and (np.diag(within) < floor).any())
        matrix = vectors / np.sqrt(np.maximum(values, _SINGULAR)) / deviations[:, None]
        return cls(matrix, float(shrinkage), bool(is_singular))


@dataclass(frozen=True)
class _Rows:
    """The values less a rough mean, formed in float64 a chunk at a time."""

    values: Array
    shift: Array
    classes: Covariate

    def chunks(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        for span in parallel.spans(len(rows), _CHUNK_ROWS):
            yield rows[span], self.values[rows[span]] - self.shift

    def scatter(self, rows: Array) -> Scatter:
        codes = self.classes.values
        n_classes = self.classes.n_levels
        size = len(self.shift)
        sums = np.zeros((n_classes, size))
        products = np.zeros((size, size))
        for chunk, block in self.chunks(rows):
            sums += group_sums(block, codes[chunk], n_classes)
            products += block.T @ block
        return Scatter(np.bincount(codes[rows], minlength=n_classes), sums, products)

    def classify(
        self, tasks: list[tuple[Scatter, Array]], shrinkage: float | str, equal_priors: bool
    ) -> Array:
        """Predict each task's rows from its training statistics."""
        predicted = np.empty(len(self.values), np.intp)

        def predict(task: tuple[Scatter, Array]) -> None:
            training, rows = task
            whitener = _Whitening.of(training, shrinkage).matrix
            centroids = training.means @ whitener
            log_priors = 0 if equal_priors else np.log(nonzero(training.counts))
            offsets = np.where(training.counts > 0, log_priors - (centroids**2).sum(axis=1) / 2, -np.inf)
            for chunk, block in self.chunks(rows):
                predicted[chunk] = (block @ (whitener @ centroids.T) + offsets).argmax(axis=1)

        parallel.run(predict, tasks)
        return predicted

    def project(self, center: Array, scaling: Array) -> Array:
        out = np.empty((len(self.values), scaling.shape[1]), np.result_type(self.values.dtype, np.float32))

        def write(rows: slice) -> None:
            out[rows] = (self.values[rows] - (center + self.shift)) @ scaling

        parallel.run(write, parallel.spans(len(out), _CHUNK_ROWS))
        return out


def _discriminants(scatter: Scatter, center: Array, whitener: Array) -> tuple[Array, Array]:
    """Return the axes, and the variance between classes on each."""
    n_classes = len(scatter.counts)
    between = np.sqrt(scatter.counts / (n_classes - 1))[:, None] * (scatter.means - center) @ whitener
    _, singular_values, axes = np.linalg.svd(between, full_matrices=False)
    return whitener @ axes[: n_classes - 1].T, singular_values[: n_classes - 1] ** 2


def _confusion(classes: Covariate, predicted: Array) -> Array:
    tested = classes.known & (predicted >= 0)
    cells = classes.values[tested] * classes.n_levels + predicted[tested]
    return np.bincount(cells, minlength=classes.n_levels**2).reshape(classes.n_levels, -1)
