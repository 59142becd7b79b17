"""Highly variable genes from counts, with the definitions and columns of Scanpy's flavours."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from scpca_ext._matrix import Moments, Source, capped_moments, depth_moments, residual_variances
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .checks import require_any_counts, require_count_row

UNSCALED, PROPORTIONS = (0, 0), (1, 2)
"""Exponents of a cell's total, for the moments of the counts and of their proportions."""

_OF_BATCHES = ["highly_variable_nbatches", "highly_variable_intersection"]
_N_BINS = 20  # Scanpy's defaults, as is the span.
_SPAN = 0.3
_LEAST_MEAN = 1e-12  # Scanpy's stand-in for a mean of zero.
_ROUNDING = 1e-12  # Log dispersions that differ by less are equal.
_LEAST_FOR_LOESS = 20  # With fewer genes, a local parabola has too few points, and the library can crash.


def median_total(totals: Array) -> float:
    """Return Scanpy's default `target_sum`: the median over the cells that are not empty."""
    require_any_counts(totals)
    return float(np.median(totals[totals > 0]))


def variable_genes(
    source: Source, groups: Array, flavor: str, count: int, target_sum: float | None, *, is_batched: bool
) -> pd.DataFrame:
    """Tabulate a flavour's columns. `groups` codes the batches, with -1 for cells that are left out."""
    table = FLAVORS[flavor](source, groups, count, target_sum, is_batched)
    return table if is_batched else table.drop(columns=_OF_BATCHES, errors="ignore")


def by_dispersion(means: Array, variances: Array, count: int) -> pd.DataFrame:
    """Rank genes by their log dispersion among genes of similar mean (Satija et al. 2015)."""
    means = np.where(means == 0, _LEAST_MEAN, means)
    dispersions = np.log(np.where(variances > 0, variances / means, np.nan))
    means, is_known = np.log1p(means), variances > 0
    # As `pd.cut` makes them: of equal width, and closed on the right.
    bins = np.searchsorted(np.linspace(means.min(), means.max(), _N_BINS + 1)[1:-1], means)
    scores = np.full(len(means), np.nan)
    scores[is_known] = _z_scores(dispersions[is_known], bins[is_known])
    least = np.sort(scores[~np.isnan(scores)])[-count:].min(initial=np.inf)
    columns = {"dispersions": dispersions, "dispersions_norm": scores, "highly_variable": scores >= least}
    return pd.DataFrame({"means": means, **columns})


def _z_scores(values: Array, bins: Array) -> Array:
    """Standardise within bins. As in Scanpy, a value that is alone scores 1, and equal ones have no score."""
    sizes = np.bincount(bins)[bins]
    deviations = values - np.bincount(bins, values)[bins] / sizes
    spreads = np.sqrt(np.bincount(bins, deviations**2)[bins] / np.maximum(sizes - 1, 1))
    return np.where(sizes == 1, 1, deviations / np.where(spreads > _ROUNDING, spreads, np.nan))


def _seurat(
    source: Source, groups: Array, count: int, target_sum: float | None, is_batched: bool
) -> pd.DataFrame:
    totals, [moments] = depth_moments(source, groups, [PROPORTIONS], require_count_row)
    target = target_sum or median_total(totals[groups >= 0])
    pairs = list(zip(target * moments.means, target**2 * moments.variances(), strict=True))
    if not is_batched:
        return by_dispersion(*pairs[0], count)
    tables = []
    for means, variances in pairs:  # A gene that a batch lacks counts as zeros there.
        if not len(seen := np.flatnonzero(means)):
            raise ValueError("A batch has no counts at all. Leave its cells out with `mask_obs`.")
        own = by_dispersion(means[seen], variances[seen], count).astype(float).set_axis(seen)
        tables.append(own.reindex(range(len(means)), fill_value=0.0))
    genes = pd.concat(tables).groupby(level=0)
    table, n_batches = genes.mean(), genes["highly_variable"].sum().astype(int)
    return table.assign(
        highly_variable=_first(count, -n_batches, -table["dispersions_norm"]),
        highly_variable_nbatches=n_batches,
        highly_variable_intersection=n_batches == len(pairs),
    )


def _seurat_v3(
    source: Source, groups: Array, count: int, target_sum: float | None, is_batched: bool
) -> pd.DataFrame:
    """Rank genes by their capped variance over that of a trend (Stuart et al. 2019)."""
    try:
        from skmisc.loess import loess
    except ImportError as error:
        raise ImportError(
            "flavor='seurat_v3' needs scikit-misc. Run `pip install scikit-misc`, or use flavor='seurat'."
        ) from error
    _, [raw] = depth_moments(source, groups, [UNSCALED], require_count_row)
    means, variances = raw.means, raw.variances()
    expected = np.ones_like(means)
    for group, varies in enumerate(variances > 0):
        if varies.sum() < _LEAST_FOR_LOESS:
            raise ValueError(
                f"flavor='seurat_v3' fits a trend to at least {_LEAST_FOR_LOESS} genes that vary, and a batch has "
                f"{varies.sum()}. Use flavor='seurat'."
            )
        trend = loess(
            np.log10(means[group, varies]), np.log10(variances[group, varies]), span=_SPAN, degree=2
        )
        try:
            trend.fit()
        except ValueError as error:
            raise ValueError(
                f"flavor='seurat_v3' could not fit its trend ({error}). That happens when many genes are seen "
                "in very few cells of a batch: remove rare genes, or use flavor='seurat'."
            ) from error
        expected[group, varies] = 10**trend.outputs.fitted_values
    capped = capped_moments(source, groups, means + np.sqrt(expected * raw.n_rows))
    scores = (raw.n_rows * means**2 + capped.squares - 2 * capped.sums * means) / (raw.n_rows - 1) / expected
    table = _ranked(raw, scores, count).assign(variances_norm=scores.mean(axis=0))
    table["highly_variable"] = _first(
        count, table["highly_variable_rank"], -table["highly_variable_nbatches"]
    )
    return table


def _pearson(
    source: Source, groups: Array, count: int, target_sum: float | None, is_batched: bool
) -> pd.DataFrame:
    """Rank genes by the variance of their Pearson residuals (Lause, Berens and Kobak 2021)."""
    totals, [raw] = depth_moments(source, groups, [UNSCALED], require_count_row)
    shares = raw.sums / nonzero(raw.sums.sum(axis=1, keepdims=True))
    # Scanpy clips at the root of the first batch's size, which makes the genes depend on the batches' names.
    scores = residual_variances(source, groups, totals, shares, float(np.sqrt(raw.n_rows.mean())))
    table = _ranked(raw, scores, count).assign(residual_variances=scores.mean(axis=0))
    return table.assign(
        # `sc.pl.highly_variable_genes` draws these two for every flavour but 'seurat_v3'.
        dispersions=table["variances"] / nonzero(table["means"].to_numpy()),
        dispersions_norm=table["residual_variances"],
        highly_variable=_first(count, -table["highly_variable_nbatches"], table["highly_variable_rank"]),
        highly_variable_intersection=table["highly_variable_nbatches"] == len(scores),
    )


FLAVORS: dict[str, Callable[[Source, Array, int, float | None, bool], pd.DataFrame]] = {
    "seurat": _seurat,
    "seurat_v3": _seurat_v3,
    "pearson_residuals": _pearson,
}


def _ranked(raw: Moments, scores: Array, count: int) -> pd.DataFrame:
    """Give each gene the number of batches that choose it, and its median rank in those."""
    # The sort that Scanpy uses, for the same order of ties.
    ranks = np.argsort(np.argsort(-scores, axis=1), axis=1)
    chosen = np.ma.masked_greater_equal(ranks.astype(np.float32), count)
    pooled = raw.pooled()
    columns = {
        "means": pooled.means[0],
        "variances": pooled.variances()[0],
        "highly_variable_rank": np.ma.median(chosen, axis=0).filled(np.nan),
        "highly_variable_nbatches": chosen.count(axis=0),
    }
    return pd.DataFrame(columns)


def _first(count: int, *keys: pd.Series) -> Array:
    """Mark the genes that sort first by these keys, with NaN last."""
    is_chosen = np.zeros(len(keys[0]), bool)
    is_chosen[np.lexsort([key.to_numpy(float) for key in reversed(keys)])[:count]] = True
    return is_chosen
