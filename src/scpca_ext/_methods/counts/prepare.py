"""From all counts to the normalised values of the chosen genes, in at most two passes over the counts.

The first takes what the choice of genes or the normalisation needs of all genes, if anything. The second
copies the chosen genes' counts, and all later work is on that copy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scpca_ext._matrix import (
    Moments,
    Source,
    as_sparse,
    checked_totals,
    depth_moments,
    gather,
    map_values,
    residual_variances,
    row_sums,
    select_rows,
    sparse_head,
    to_array,
)
from scpca_ext._util.arguments import require_choice, require_count
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from . import checks
from .dispersion import dispersion_trend, trend_genes
from .normalizations import (
    NORMALIZATIONS,
    SIGNAC_SCALE,
    Normalization,
    Pearson,
    ShiftedClr,
    ShiftedLog,
    TfIdf,
    Vst,
)
from .size_factors import reference_genes, size_factors
from .variable_genes import PROPORTIONS, UNSCALED, by_dispersion, median_total

_CHI_SQUARE = (0, 1)  # The sums of x and of x² / total give each gene's Poisson chi-square.
# For each gene wanted, this many with the highest bounds are copied. More cost room; fewer risk another pass.
_CANDIDATES = 2
_TREND_SAMPLES = 200  # Evenly spaced. More would cost time, and hardly move a trend through 1,000 genes.
# Genes with fewer counts are not counted among those: they take no room, and their bounds are loose.
_RARE = 30


@dataclass(frozen=True)
class Request:
    """The arguments that all fits share."""

    normalize: str | None = None
    target_sum: float | None = None
    n_top_genes: int | None = None

    def __post_init__(self) -> None:
        require_choice("normalize", self.normalize, [None, *NORMALIZATIONS])
        if self.n_top_genes is not None:
            require_count("n_top_genes", self.n_top_genes)
        if self.target_sum is not None and self.normalize not in {"log", "tfidf"}:
            raise ValueError("target_sum applies to normalize='log' and 'tfidf' only. Leave it out.")
        require_target_sum(self.target_sum)

    def require_non_negative(self, what: str) -> None:
        """Refuse a normalisation that gives negative values."""
        if self.normalize and not NORMALIZATIONS[self.normalize].is_non_negative:
            raise ValueError(
                f"{what} cannot take negative values, which normalize={self.normalize!r} gives. "
                "Use normalize='log'."
            )


@dataclass(frozen=True)
class Ranking:
    """What genes were chosen by, as `sc.pl.highly_variable_genes` draws it."""

    flavor: str
    table: pd.DataFrame
    """`means`, `dispersions` and, as `dispersions_norm`, the score that decided, by the candidates' columns."""

    @classmethod
    def of(cls, flavor: str, columns: Array, means: Array, variances: Array, scores: Array) -> "Ranking":
        """Describe a choice by other scores than normalised dispersions."""
        table = {"means": means, "dispersions": variances / nonzero(means), "dispersions_norm": scores}
        return cls(flavor, pd.DataFrame(table, columns))


@dataclass(frozen=True)
class Normalized:
    """The values of the chosen genes in all cells, and what it takes to get them again."""

    source: Source
    columns: Array
    normalization: Normalization
    gene_terms: Array
    sizes: Array
    totals: Array
    """Each cell's counts of all genes."""
    ranking: Ranking | None = None


def require_target_sum(target_sum: object) -> None:
    """Refuse a total that cannot be."""
    is_number = isinstance(target_sum, int | float | np.number) and not isinstance(target_sum, bool)
    if target_sum is not None and not (is_number and 0 < target_sum < np.inf):  # type: ignore[operator]
        raise ValueError(
            f"target_sum={target_sum!r} must be a positive number, or None for the median total."
        )


def normalized(source: Source, request: Request, columns: Array, groups: Array) -> Normalized:
    """Normalise `columns`, or the `n_top_genes` among them. Only the cells of group 0 are learnt from."""
    checks.require_counts(source)
    job = _Job(source, request, columns, groups)
    routes = {"log": _log, "tfidf": _tfidf, "shifted_clr": _shifted_clr, "pearson": _pearson, "vst": _vst}
    return routes[str(request.normalize)](job)


def variable_logarithms(
    source: Source, request: Request, columns: Array, groups: Array
) -> tuple[Source, Array, Ranking]:
    """Choose among the genes of log-normalised values as Scanpy does by default, and copy them."""
    sample = sparse_head(source, checks.SAMPLE_ROWS)
    is_out_of_range = sample.data.min(initial=0) < 0 or sample.data.max(initial=0) > checks.LARGEST_LOG
    if is_out_of_range or checks.judge(sample).kind == checks.COUNTS:
        raise ValueError(
            "Without `normalize`, n_top_genes needs log-normalised values, and these are not. For raw counts, "
            "pass normalize='log'. For other values, choose the features with `mask_var`."
        )
    _, [moments] = depth_moments(map_values(source, np.expm1), groups, [UNSCALED], None)
    columns, ranking = _most_dispersed(moments, 1.0, columns, request.n_top_genes or len(columns))
    return _copied(source, columns), columns, ranking


def normalized_like(
    source: Source, columns: Array, normalization: Normalization, gene_terms: Array, sizes: Array | None
) -> Normalized:
    """Normalise new cells as fitted ones were. Without `sizes`, `source` needs the genes that the fit counted."""
    checks.require_counts(source)
    counts, totals, measured = _gather_and_measure(source, columns, normalization.sizes)
    if isinstance(normalization, Pearson):  # The shares of all fitted genes sum to 1, and some may be absent.
        measured = row_sums(counts) / (gene_terms.sum() or 1)
    sizes = measured if sizes is None else sizes
    values = normalization.apply(counts, sizes, gene_terms)
    return Normalized(values, columns, normalization, gene_terms, sizes, totals)


def normalized_again(source: Source, normalization: Normalization, sizes: Array, gene_terms: Array) -> Source:
    """Normalise any genes of cells whose sizes are known. Terms that are NaN are learnt from these cells."""
    counts = _copied(as_sparse(source), np.arange(source.shape[1]))
    if np.isnan(gene_terms).any():
        learnt = normalization.gene_terms(counts, sizes, np.zeros(len(sizes), int))
        gene_terms = np.where(np.isnan(gene_terms), learnt, gene_terms)
    return normalization.apply(counts, sizes, gene_terms)


@dataclass(frozen=True)
class _Job:
    source: Source
    request: Request
    columns: Array
    groups: Array

    def survey(self, *exponents: tuple[int, int]) -> tuple[Array, list[Moments]]:
        """Make the first pass."""
        totals, moments = depth_moments(self.source, self.groups, exponents, checks.require_count_row)
        checks.require_any_counts(totals[self.groups == 0])
        return totals, moments

    def median(self, totals: Array) -> float:
        return median_total(totals[self.groups == 0])

    def finish(
        self,
        counts: Source,
        columns: Array,
        method: Normalization,
        sizes: Array,
        totals: Array,
        ranking: Ranking | None,
    ) -> Normalized:
        checks.require_any_counts(totals[self.groups == 0])
        terms = method.gene_terms(counts, sizes, self.groups)
        return Normalized(method.apply(counts, sizes, terms), columns, method, terms, sizes, totals, ranking)


def _log(job: _Job) -> Normalized:
    target, count, columns, ranking = job.request.target_sum, job.request.n_top_genes, job.columns, None
    if count:
        totals, [proportions] = job.survey(PROPORTIONS)
        columns, ranking = _most_dispersed(proportions, target or job.median(totals), columns, count)
        counts = _copied(job.source, columns)
    else:
        counts, totals, _ = _gather_and_measure(job.source, columns)
    return job.finish(
        counts, columns, ShiftedLog(float(target or job.median(totals))), totals, totals, ranking
    )


def _tfidf(job: _Job) -> Normalized:
    columns, ranking = job.columns, None
    if count := job.request.n_top_genes:  # Signac's choice: the features with the most counts.
        _, [raw] = job.survey(UNSCALED)
        columns, ranking = _highest("tfidf", raw, raw.sums[0], columns, count)
    counts, totals, _ = _gather_and_measure(job.source, columns)
    method = TfIdf(float(job.request.target_sum or SIGNAC_SCALE))
    return job.finish(counts, columns, method, totals, totals, ranking)


def _shifted_clr(job: _Job) -> Normalized:
    count, columns, ranking = job.request.n_top_genes, job.columns, None
    if count:
        totals, [raw, proportions] = job.survey(UNSCALED, PROPORTIONS)
        columns, ranking = _most_dispersed(proportions, job.median(totals), columns, count)
    else:
        totals, [raw] = job.survey(UNSCALED)
    method = ShiftedClr.of(raw)
    counts, sizes = gather(job.source, columns, lambda block: method.sizes(block, totals[block.rows]))
    return job.finish(counts, columns, method, sizes, totals, ranking)


def _pearson(job: _Job) -> Normalized:
    method = Pearson(float(np.sqrt(np.count_nonzero(job.groups == 0))))
    if count := job.request.n_top_genes:
        counts, columns, totals, ranking = _largest_residuals(job, count, method.clip)
    else:
        columns, ranking = job.columns, None
        counts, totals, _ = _gather_and_measure(job.source, columns)
    return job.finish(counts, columns, method, row_sums(counts), totals, ranking)


def _vst(job: _Job) -> Normalized:
    """Copy all genes first, as the size factors, the trend and the choice of genes each need the one before."""
    counts, totals, _ = _gather_and_measure(job.source, np.arange(job.source.shape[1]))
    typical, columns, ranking = job.median(totals), job.columns, None
    groups = np.where(totals > 0, job.groups, -1)  # An empty sample would leave no gene without a zero.
    log_means = reference_genes(counts, groups)
    relative_totals = totals / typical
    sizes = counts.stack(lambda block: size_factors(block, log_means, relative_totals[block.rows]), (), float)

    _, [scaled] = depth_moments(counts.scale_rows(1 / sizes, np.float64), groups, [UNSCALED], None)
    fitted, is_sampled = np.flatnonzero(groups == 0), np.zeros(len(groups), bool)
    is_sampled[fitted[np.linspace(0, len(fitted) - 1, _TREND_SAMPLES, dtype=int)]] = True
    sample = select_rows(counts.select_columns(trend_genes(scaled.means[0])), is_sampled)
    method = Vst(*dispersion_trend(to_array(sample), sizes[is_sampled]), typical, log_means)

    if count := job.request.n_top_genes:
        _, [values] = depth_moments(method.above_zero(counts, sizes), groups, [UNSCALED], None)
        columns, ranking = _highest("vst", scaled, values.variances(ddof=0)[0], columns, count)
    return job.finish(_copied(counts, columns), columns, method, sizes, totals, ranking)


def _largest_residuals(job: _Job, count: int, clip: float) -> tuple[Source, Array, Array, Ranking | None]:
    """Copy the genes whose residuals vary most, without computing those of all genes.

    The Poisson chi-square bounds a gene's variance from above. Genes whose bound is below the least variance
    among the chosen cannot belong with them, so only if another gene's bound is above is there a third pass.
    """
    totals, [moments] = job.survey(_CHI_SQUARE)
    sums, shares = moments.sums[0], moments.sums / moments.sums.sum()
    bounds = ((moments.squares[0] / nonzero(shares[0]) - sums) / moments.n_rows[0])[job.columns]
    common = np.sort(bounds[sums[job.columns] >= _RARE])
    least = common[-_CANDIDATES * count] if len(common) > _CANDIDATES * count else -np.inf
    while True:
        candidates = job.columns[bounds >= least]
        counts = _copied(job.source, candidates)
        [variances] = residual_variances(counts, job.groups, totals, shares[:, candidates], clip)
        chosen = _largest(variances, count)
        if not (bounds[bounds < least] > variances[chosen].min()).any():
            scores = np.full(len(bounds), np.nan)  # Only the candidates have one.
            scores[bounds >= least] = variances
            means = moments.means[0, job.columns]
            ranking = Ranking.of("pearson_residuals", job.columns, means, bounds * means, scores)
            return _copied(counts, chosen), candidates[chosen], totals, ranking
        least = variances[chosen].min()


def _gather_and_measure(
    source: Source, columns: Array, size: Callable[[Any, Array], Array] = lambda _, totals: totals
) -> tuple[Source, Array, Array]:
    """Check the counts, and take each cell's total and size, in the pass that copies the columns."""

    def measure(block: Any) -> Array:
        totals = checked_totals(block, checks.require_count_row)
        return np.column_stack([totals, size(block, totals)])

    counts, facts = gather(source, columns, measure)
    return counts, facts[:, 0].copy(), facts[:, 1].copy()


def _copied(source: Source, columns: Array) -> Source:
    return gather(source, columns, lambda _: np.empty(0))[0]


def _most_dispersed(moments: Moments, factor: float, columns: Array, count: int) -> tuple[Array, Ranking]:
    means, variances = moments.means[0, columns], moments.variances()[0, columns]
    table = by_dispersion(factor * means, factor**2 * variances, count)
    if not table["highly_variable"].any():
        raise ValueError("No gene varies, so none can be chosen. Check `layer`, `mask_var` and `mask_obs`.")
    return columns[table.pop("highly_variable").to_numpy()], Ranking("seurat", table.set_axis(columns))


def _highest(
    flavor: str, moments: Moments, scores: Array, columns: Array, count: int
) -> tuple[Array, Ranking]:
    means, variances, scores = (
        moments.means[0, columns],
        moments.variances(ddof=0)[0, columns],
        scores[columns],
    )
    return columns[_largest(scores, count)], Ranking.of(flavor, columns, means, variances, scores)


def _largest(values: Array, count: int) -> Array:
    return np.sort(np.argsort(-values, kind="stable")[:count])
