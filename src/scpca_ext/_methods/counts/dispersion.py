"""The trend of the negative binomial dispersion with the mean, fitted as in DESeq2 (Love, Huber and Anders 2014)."""

import numpy as np
from scipy import special

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

# DESeq2's `vst` uses this many genes, evenly spaced in rank, among those with a mean above 5.
_N_GENES, _LEAST_MEAN = 1000, 5
_FEWEST_GENES = 100  # With fewer abundant genes, the most abundant this many are used.
_LEAST_DISPERSION = 1e-6  # Genes at this bound vary no more than Poisson counts, and do not shape the trend.
_RATIOS_KEPT = (1e-4, 15)  # Of a gene's dispersion to the trend.
_HALVINGS = 14  # They leave 0.1% of error in a dispersion.
_LEAST_ASYMPTOTE = 1e-4  # The transform divides by it.
_ROUNDS, _CONVERGED = 50, 1e-4
_VALUES_PER_TASK = 20_000


def trend_genes(means: Array) -> Array:
    """Choose the genes to fit the trend on, from their mean normalised counts."""
    ranked = np.argsort(means, kind="stable")
    count = max(int((means > _LEAST_MEAN).sum()), min(_FEWEST_GENES, int((means > 0).sum())))
    places = np.linspace(len(means) - count, len(means) - 1, min(count, _N_GENES))
    return np.sort(ranked[np.rint(places).astype(int)])


def dispersion_trend(counts: Array, sizes: Array) -> tuple[float, float]:
    """Fit a and b of dispersion = a + b / mean to samples x genes, by a gamma regression that drops outlying genes."""
    from scipy.optimize import nnls

    scaled = counts / sizes[:, None]
    means, n = scaled.mean(axis=0), len(sizes)
    # DESeq2 starts from the lesser of two moment estimates, and stays at zero if that is not positive.
    is_overdispersed = n * scaled.var(axis=0) > means * max(n, (n - 1) * np.mean(1 / sizes))
    if n < 2 or not is_overdispersed.any():
        return _LEAST_ASYMPTOTE, 0.0
    counts, means = counts[:, is_overdispersed], means[is_overdispersed]
    spans = parallel.spans(len(means), _VALUES_PER_TASK // len(sizes))
    parts = parallel.run(lambda genes: _dispersions(counts[:, genes], np.outer(sizes, means[genes])), spans)
    found = np.concatenate(parts)
    design, trend = np.column_stack([np.ones(len(means)), 1 / means]), np.array([0.1, 1.0])
    for _ in range(_ROUNDS):
        fitted = design @ trend
        ratios = found / fitted
        used = (found > 2 * _LEAST_DISPERSION) & (ratios > _RATIOS_KEPT[0]) & (ratios < _RATIOS_KEPT[1])
        if not used.any():
            return max(float(np.median(found)), _LEAST_ASYMPTOTE), 0.0
        trend = np.maximum(nnls(design[used] / fitted[used, None], ratios[used])[0], [_LEAST_ASYMPTOTE, 0])
        if np.abs(design @ trend / fitted - 1).max() < _CONVERGED:
            break
    return float(trend[0]), float(trend[1])


def _dispersions(counts: Array, expected: Array) -> Array:
    """Maximise each gene's likelihood, with Cox and Reid's adjustment for its mean, by bisection on the slope."""
    low, high = np.log(_LEAST_DISPERSION), np.log(max(10, len(counts)))
    logs, step = np.full(counts.shape[1], (low + high) / 2), (high - low) / 2
    for _ in range(_HALVINGS):
        alpha, step = np.exp(logs), step / 2
        weights = expected / (1 + alpha * expected)
        terms = special.digamma(1 / alpha) - special.digamma(counts + 1 / alpha) + np.log1p(alpha * expected)
        terms += alpha * (counts - expected) / (1 + alpha * expected)
        slopes = terms.sum(axis=0) / alpha**2 + (weights**2).sum(axis=0) / (2 * weights.sum(axis=0))
        logs += np.where(slopes > 0, step, -step)
    return np.exp(logs)
