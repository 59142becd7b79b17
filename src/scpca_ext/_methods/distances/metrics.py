"""The metrics on a matrix's rows: those with a quicker form of their own, and SciPy's."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from scpca_ext._matrix import EXACT_IN_FLOAT32, Overlaps, Source, Survey, map_values, survey, to_array
from scpca_ext._util import log
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .pairwise import Distances

Metric: TypeAlias = str | Callable[[Array, Array], float]
ABUNDANCE_METRICS = ("braycurtis", "jaccard", "jaccard_quantitative")
# Between the 90th and the 10th percentile of the totals: where depth starts to show in a plot.
_DEPTH_RATIO = 2.0
# SciPy's short names for the metrics that are not simply handed to it.
_ALIASES = {
    "cityblock": ("cblock", "cb", "c"),
    "correlation": ("co",),
    "cosine": ("cos",),
    "euclidean": ("euclid", "eu", "e"),
    "jaccard": ("jacc", "ja", "j"),
    "mahalanobis": ("mahal", "mah"),
    "seuclidean": ("se", "s"),
}


def standard_name(metric: Metric) -> Metric:
    """Read a name as SciPy does: in any case, by its aliases, and with the prefix of its Python versions."""
    if not isinstance(metric, str):
        return metric
    name = metric.lower().removeprefix("test_")
    return next((full for full, aliases in _ALIASES.items() if name in aliases), name)


def from_features(source: Source, metric: Metric) -> Distances:
    """Prepare the distances between the rows of a matrix in memory."""
    if metric == "ibs":
        return _identity_by_state(source)
    facts = survey(source)
    if metric in ABUNDANCE_METRICS:
        require_abundances(source, facts, f"metric={metric!r}")
        return _by_overlap(source, facts, str(metric))
    if metric == "cityblock" and facts.least >= 0 and _is_mostly_zero(source, facts):
        return _by_overlap(source, facts, "cityblock")
    values = dense_copy(source, metric)
    if metric in ("cosine", "correlation"):
        return _by_angle(source, values, str(metric))
    return from_dense(values, metric)


def dense_copy(source: Source, metric: Metric) -> Array:
    """Form the matrix for a metric that cannot use sparsity."""
    n_rows, n_columns = source.shape
    require_memory(
        8 * n_rows * n_columns, f"A dense copy for metric={metric!r}", "Use fewer features, or `use_rep`."
    )
    return to_array(source)


def from_dense(values: Array, metric: Metric) -> Distances:
    """Use SciPy for one of its metrics, or for a function of two rows."""
    from scipy.spatial.distance import cdist

    # These would otherwise be estimated from each strip on its own.
    options: dict[str, Any] = {}
    if metric == "seuclidean":
        options = {"V": np.where(np.ptp(values, axis=0) > 0, values.var(axis=0, ddof=1), 1)}
    elif metric == "mahalanobis":
        options = {"VI": np.linalg.pinv(np.atleast_2d(np.cov(values, rowvar=False)), hermitian=True)}
    if isinstance(metric, str):
        try:
            cdist(values[:1], values[:1], metric, **options)
        except ValueError as error:
            own = log.listing([*ABUNDANCE_METRICS, "ibs", "hellinger", "aitchison"])
            raise ValueError(
                f"metric={metric!r} is unknown. Use {own}, one of SciPy's, or a function."
            ) from error

    def between(rows: slice, others: Array) -> Array:
        block = cdist(values[rows], values[others], metric, **options)
        if not (np.isfinite(block).all() and block.min() > -1e-12):
            row, other = np.argwhere(~(np.isfinite(block) & (block > -1e-12)))[0]
            raise ValueError(
                f"The metric gives {block[row, other]} between samples {rows.start + row + 1} and {others[other] + 1} "
                "(counted from 1). Remove empty or constant samples, or choose another metric."
            )
        return np.maximum(block, 0)

    return Distances(len(values), between)


def require_abundances(source: Source, facts: Survey, what: str, totals: Array | None = None) -> None:
    """Refuse negative values, and samples whose total, by default that of these features, is not positive."""
    if facts.least < 0:
        raise ValueError(
            f"{what} needs abundances, and there are negative values, as in PC scores or scaled data. "
            "Use metric='euclidean', 'cityblock', 'cosine' or 'correlation', or pass the counts."
        )
    totals = facts.totals if totals is None else totals
    _refuse_samples(source, ~np.isfinite(totals), what, "incomplete")
    _refuse_samples(source, totals <= 0, what, "empty")


def _refuse_samples(source: Source, is_faulty: Array, what: str, fault: str) -> None:
    if rows := np.flatnonzero(is_faulty).tolist():
        raise ValueError(
            f"{what} is undefined for {fault} samples, and there {'is' if len(rows) == 1 else 'are'} "
            f"{len(rows):,}: {log.listing(map(source.row_name, rows))}. Remove them first."
        )


def _is_mostly_zero(source: Source, facts: Survey) -> bool:
    """Tell data whose totals are small enough, beside the differences between samples, to be subtracted."""
    return bool(facts.n_nonzero.mean() < source.shape[1] / 2)


def _by_angle(source: Source, values: Array, metric: str) -> Distances:
    """One minus the cosine, of centred rows for `'correlation'`. `values` is overwritten."""
    is_blank = ~values.any(axis=1) if metric == "cosine" else np.ptp(values, axis=1) == 0
    _refuse_samples(source, is_blank, f"metric={metric!r}", "empty" if metric == "cosine" else "constant")
    if metric == "correlation":
        values -= values.mean(axis=1, keepdims=True)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return Distances(len(values), lambda rows, others: np.maximum(1 - values[rows] @ values[others].T, 0))


def _presence(values: Array) -> Array:
    return (values > 0).astype(np.float32)


def _by_overlap(source: Source, facts: Survey, metric: str) -> Distances:
    totals, is_integer = facts.totals, facts.is_integer
    if metric == "jaccard":
        source = map_values(source, _presence)
        totals, is_integer = facts.n_nonzero, True
    elif metric != "cityblock" and (ratio := np.divide(*np.quantile(totals, [0.9, 0.1]))) > _DEPTH_RATIO:
        log.hint(
            f"The samples' totals differ {ratio:.3g}-fold, so sequencing depth may drive the result. "
            "To leave depth out, pass proportions=True."
        )
    overlaps = Overlaps(source, np.float32 if is_integer and totals.max() < EXACT_IN_FLOAT32 else np.float64)

    def between(rows: slice, others: Array) -> Array:
        shared = overlaps.between(rows, others)
        both = totals[rows, None] + totals[others]
        differences = np.maximum(both - 2 * shared, 0)
        if metric == "cityblock":
            return differences
        return differences / (both if metric == "braycurtis" else both - shared)

    return Distances(source.shape[0], between, overlaps.width)


def _called(values: Array) -> Array:
    genotypes = np.where(np.isnan(values), 0, values)
    if (wrong := (genotypes != 0) & (genotypes != 1) & (genotypes != 2)).any():
        raise ValueError(
            f"metric='ibs' needs genotypes 0, 1 or 2, and found {genotypes[wrong][0]:g}. Code missing calls as NaN."
        )
    return genotypes.astype(np.float32, copy=False)


def _uncalled(values: Array) -> Array:
    """Store a missing call as 2, so that its minimum with a genotype is that genotype."""
    return np.isnan(values) * np.float32(2)


def _identity_by_state(source: Source) -> Distances:
    """Half the mean of |g − h| over the markers called in both samples, as PLINK's 1 − IBS."""
    dtype = np.float32 if 2 * source.shape[1] < EXACT_IN_FLOAT32 else np.float64
    calls, missing = (Overlaps(map_values(source, part), dtype) for part in (_called, _uncalled))
    totals, missing_totals = calls.totals, missing.totals

    def between(rows: slice, others: Array) -> Array:
        differences = totals[rows, None] + totals[others] - 2 * calls.between(rows, others)
        alleles = 2.0 * source.shape[1] - missing_totals[rows, None] - missing_totals[others]
        if missing_totals.any():
            differences -= calls.between(rows, others, missing) + missing.between(rows, others, calls)
            alleles += missing.between(rows, others)
        if not alleles.all():
            row, other = np.argwhere(alleles == 0)[0]
            pair = log.listing(dict.fromkeys(map(source.row_name, (others[other], rows.start + row))))
            raise ValueError(
                f"No marker is called in all of the samples {pair}. Remove samples with few calls."
            )
        return differences / alleles

    return Distances(source.shape[0], between, calls.width)
