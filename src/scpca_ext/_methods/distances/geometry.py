"""A metric as points in Euclidean space where it has such a form, and as distances where it does not."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scpca_ext._matrix import (
    Design,
    Operator,
    Recipe,
    Scaling,
    Source,
    Survey,
    map_values,
    row_sums,
    standardize,
    survey,
)
from scpca_ext._util.types import Array, Precision

from .metrics import Metric, dense_copy, from_dense, from_features, require_abundances
from .pairwise import Distances

EUCLIDEAN_METRICS = ("euclidean", "hellinger", "aitchison")


@dataclass(frozen=True)
class Points:
    """Rows whose Euclidean distances are the metric, once `row_means` is subtracted from each."""

    source: Source
    row_means: Array | None = None
    pseudocount: float | None = None

    def centred(self, dtype: Precision, with_gram: bool = False) -> tuple[Operator, Scaling]:
        """Centre the points, without forming them."""
        matrix, scaling = standardize(
            self.source, Recipe(), dtype, with_gram=with_gram and self.row_means is None
        )
        if self.row_means is None:
            return matrix, scaling
        n_rows, n_columns = matrix.shape
        design = Design(n_rows, np.column_stack([np.ones(n_rows), self.row_means - self.row_means.mean()]))
        offsets = np.vstack([matrix.offsets, np.ones(n_columns)])
        matrix = Operator(matrix.source, design, offsets, np.ones(n_columns), dtype)
        return matrix.with_gram() if with_gram else matrix, scaling

    def distances(self) -> Distances:
        """Compute the distances themselves."""
        self.source.require_in_memory("This correction", "Leave it out")
        survey(self.source)
        values = dense_copy(self.source, "euclidean")
        return from_dense(values if self.row_means is None else values - self.row_means[:, None], "euclidean")


def geometry(source: Source, metric: Metric, pseudocount: float | None) -> Points | Distances:
    """Prepare a metric, by its standard name, on the rows of a matrix. `'hellinger'` takes proportions."""
    if pseudocount is not None and (metric != "aitchison" or not pseudocount >= 0):
        raise ValueError(f"pseudocount={pseudocount!r} needs metric='aitchison', and must not be negative.")
    if metric not in EUCLIDEAN_METRICS:
        source.require_in_memory(f"metric={metric!r}", "Use metric='euclidean', 'hellinger' or 'aitchison'")
        return from_features(source, metric)
    if metric == "euclidean":
        return Points(source)
    if metric == "hellinger":
        return Points(map_values(source, np.sqrt).cached())
    require_abundances(source, facts := survey(source), "metric='aitchison'")
    return _log_ratios(source, facts, pseudocount)


def as_proportions(source: Source, totals: Array | None = None, what: str = "proportions=True") -> Source:
    """Divide each sample by its total, which must be given if `source` has only some of the features."""
    require_abundances(source, facts := survey(source), what, totals)
    totals = facts.totals if totals is None else totals
    return replace(source.scale_rows(1 / totals, np.float64), precision=np.float64)


def _log_ratios(source: Source, facts: Survey, pseudocount: float | None) -> Points:
    """Take centred log ratios. log(x + c) and log1p(x / c) differ by a constant, and the latter is sparse."""
    has_zeros = bool((facts.n_nonzero < source.shape[1]).any())
    if pseudocount is None:
        usual = 1.0 if facts.is_integer else facts.least_positive / 2
        pseudocount = usual if has_zeros else 0.0
    if has_zeros and not pseudocount:
        raise ValueError("There are zeros, which have no logarithm. Pass a positive pseudocount.")
    added = float(pseudocount)
    logs = replace(map_values(source, partial(_logarithm, added=added)), precision=np.float64).cached()
    return Points(logs, row_sums(logs) / source.shape[1], added)


def _logarithm(values: Array, added: float) -> Array:
    return np.log1p(values.astype(np.float64) / added) if added else np.log(values, dtype=np.float64)
