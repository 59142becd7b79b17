"""Fisher's linear discriminants, with shrinkage (Chen et al. 2010) and cross-validation."""

from dataclasses import dataclass

import numpy as np

from scpca_ext import _parallel
from scpca_ext._linalg.signs import signs
from scpca_ext._types import Array

from .covariates import Covariate, group_sums
from .folds import deal_folds

_FOLDS = 10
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


@dataclass(frozen=True)
class _Scatter:
    """Sufficient statistics, which can be subtracted to leave out a fold."""

    counts: Array
    sums: Array
    products: Array

    def __sub__(self, other: "_Scatter") -> "_Scatter":
        return _Scatter(self.counts - other.counts, self.sums - other.sums, self.products - other.products)

    @property
    def means(self) -> Array:
        return self.sums / np.maximum(self.counts, 1)[:, None]

    def whitener(self, shrinkage: float | str) -> tuple[Array, float, bool]:
        """Return W with WᵀSW = I for the shrunk pooled covariance S, the shrinkage, and if S was singular."""
        freedom, size = max(1, self.counts.sum() - np.count_nonzero(self.counts)), len(self.products)
        within = (self.products - self.means.T @ self.sums) / freedom
        floor = _SINGULAR * np.diag(self.products) / freedom
        deviations = np.sqrt(np.maximum(np.diag(within), np.where(floor > 0, floor, 1)))
        correlations = within / deviations / deviations[:, None]
        if isinstance(shrinkage, str):  # Oracle approximating shrinkage, towards the diagonal.
            squares = max((correlations**2).sum(), size * (1 + _SINGULAR))
            shrinkage = np.clip((squares + size**2) / ((freedom + 1) * (squares - size)), _LEAST_SHRINKAGE, 1)
        values, vectors = np.linalg.eigh(correlations)
        values = (1 - shrinkage) * values + shrinkage
        is_singular = bool(values[0] < _SINGULAR or (not shrinkage and (np.diag(within) < floor).any()))
        return (
            vectors / np.sqrt(np.maximum(values, _SINGULAR)) / deviations[:, None],
            float(shrinkage),
            is_singular,
        )

    def classify(self, rows: Array, shrinkage: float | str, equal_priors: bool) -> Array:
        whitener = self.whitener(shrinkage)[0]
        centroids = self.means @ whitener
        log_priors = np.where(
            self.counts > 0, 0 if equal_priors else np.log(np.maximum(self.counts, 1)), -np.inf
        )
        return (rows @ (whitener @ centroids.T) + (log_priors - (centroids**2).sum(axis=1) / 2)).argmax(
            axis=1
        )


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
    labelled, codes, n_classes = np.flatnonzero(classes.known), classes.values, classes.n_levels
    units = None if samples is None else samples.take(labelled).complete()
    folds = deal_folds(classes.take(labelled), units, _FOLDS if units is None else _MOST_SAMPLE_FOLDS, random)
    order = labelled[np.argsort(folds, kind="stable")]
    members = np.split(order, np.cumsum(np.bincount(folds))[:-1])
    shift = values[labelled[:: 1 + len(labelled) // _CHUNK_ROWS]].mean(axis=0, dtype=np.float64)

    def chunks(rows: Array) -> list[Array]:
        return [rows[span] for span in _parallel.spans(len(rows), _CHUNK_ROWS)]

    def scatter(rows: Array) -> _Scatter:
        sums, products = np.zeros((n_classes, len(shift))), np.zeros((len(shift), len(shift)))
        for chunk in chunks(rows):
            block = values[chunk] - shift
            sums += group_sums(block, codes[chunk], n_classes)
            products += block.T @ block
        return _Scatter(np.bincount(codes[rows], minlength=n_classes), sums, products)

    parts = _parallel.run(scatter, members)
    whole = _Scatter(
        *(np.sum([getattr(part, name) for part in parts], axis=0) for name in ("counts", "sums", "products"))
    )
    whitener, used_shrinkage, is_singular = whole.whitener(shrinkage)
    if is_singular:
        raise ValueError("The scatter within classes is singular. Lower n_pcs, or use shrinkage='auto'.")

    predicted = np.empty(len(values), np.intp)

    def predict(task: tuple[_Scatter, Array]) -> None:
        for chunk in chunks(task[1]):
            predicted[chunk] = task[0].classify(values[chunk] - shift, shrinkage, equal_priors)

    held_out = [(whole - part, rows) for part, rows in zip(parts, members, strict=True)]
    _parallel.run(predict, [*held_out, (whole, np.flatnonzero(~classes.known))])
    is_testable = np.sum([part.counts > 0 for part in parts], axis=0) > 1
    is_testable &= is_testable.sum() > 1
    predicted[labelled[~is_testable[codes[labelled]]]] = -1
    tested = labelled[predicted[labelled] >= 0]
    confusion = np.bincount(codes[tested] * n_classes + predicted[tested], minlength=n_classes**2)

    center = whole.sums.sum(axis=0) / len(labelled)
    between = np.sqrt(whole.counts / (n_classes - 1))[:, None] * (whole.means - center) @ whitener
    _, singular_values, axes = np.linalg.svd(between, full_matrices=False)
    count = min(n_classes - 1, len(shift))
    scaling, variance = whitener @ axes[:count].T, singular_values[:count] ** 2
    scaling *= signs(scaling if basis is None else basis[:, : len(shift)] @ scaling)
    weights = None if basis is None else basis[:, : len(shift)] @ scaling
    return Lda(
        _scores(values, center + shift, scaling),
        scaling,
        weights,
        variance,
        used_shrinkage,
        predicted,
        confusion.reshape(n_classes, -1),
    )


def _scores(values: Array, center: Array, scaling: Array) -> Array:
    spans = _parallel.spans(len(values), _CHUNK_ROWS)
    return np.vstack(
        _parallel.run(
            lambda rows: ((values[rows] - center) @ scaling).astype(np.result_type(values.dtype, np.float32)),
            spans,
        )
    )
