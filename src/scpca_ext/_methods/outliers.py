"""Samples that lie far along robust principal components, or far from them.

The two distances are those of ROBPCA (Hubert, Rousseeuw and Vanden Branden 2005). Here each sample is measured
against a PCA of ordinary samples other than itself, so it cannot pull a component its way. All is computed
from the samples' inner products.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from scpca_ext._util import parallel
from scpca_ext._util.types import Array

FEWEST_SAMPLES, MOST_SAMPLES = 5, 5000
_PAIRS_UP_TO = 12  # In a study this small, two samples can be a whole condition.
# For the whole study. Trimming narrows the components, and the rest of 5% is left for that and for long tails.
_SCORE_LEVEL, _RESIDUAL_LEVEL = 0.004, 0.02
# Real samples have longer tails than normal ones, however many there are; most of all in their noise, which
# rises steeply in the shallower libraries. Fewer df raise fewer false alarms, and miss more mild failures.
_SCORE_DF, _RESIDUAL_DF = 20, 8
# A few samples say little of how much their noise varies, so this spread of log distances counts as 4 more df.
_PRIOR_SPREAD, _PRIOR_DF = 0.16, 4
_MAD_EFFICIENCY = 0.37
# With thousands of features, a sample that is 5% noisier stands out, and has not failed. One that is three
# times as far as is typical has, however much the rest vary, unless few features make that a matter of chance.
_LEAST_RATIO, _MOST_RATIO, _MANY_FEATURES = 1.4, 3.0, 50
_MOST_COMPONENTS = 10
_ABOVE_NOISE = 2.0  # Times the edge of the noise. A weaker component counts towards the orthogonal distance.
# Each fold costs an eigendecomposition, so larger studies get fewer of them, on a part of the samples.
_EACH_ALONE_UP_TO, _FOLDS, _MOST_FITTED = 16, 5, 250
# A squared score distance. Beyond, a failure along a component would excuse its own noise.
_MOST_EXCUSED = 16
# Allows for a component that few samples fail to show. More would lower the false alarms among 6 to 8 samples, and
# miss more failures there.
_UNSEEN = 12.0
_ROUNDS = 4  # Of judging all samples by the ordinary ones. It stops sooner once that set is unchanged.
_NEARER = 0.85  # A group's members are at most this far apart, relative to the nearest ordinary sample.
_AS_NEAR = 1.15  # Times a sample's distance to its own neighbours.
# Of the cut-off. With more, the ordinary samples at the edge would pass for members of a group.
_NEAR_ALONG = 0.4
_ROUNDING = 1e-9  # Of the typical squared distance.


@dataclass(frozen=True)
class Outliers:
    """Each sample's distances, as multiples of their cut-offs."""

    along: Array
    away: Array
    is_in_group: Array
    """Beyond a cut-off, but together with other samples."""
    n_components: int

    @property
    def is_outlier(self) -> Array:
        """Beyond a cut-off, and alone."""
        return (np.maximum(self.along, self.away) > 1) & ~self.is_in_group


def default_group(n_samples: int) -> int:
    """Give the fewest samples that make a group."""
    return 2 if n_samples <= _PAIRS_UP_TO else 3


def find_outliers(products: Array, n_features: int, min_group: int) -> Outliers:
    """Start from the two thirds of samples with the nearest neighbours, and take in all that prove ordinary."""
    n = len(products)
    squares = np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)
    tiny = _ROUNDING * (np.median(squares) or squares.max())
    np.fill_diagonal(squares, np.inf)
    n_others = min(min_group, n) - 1
    isolation = np.partition(squares, n_others - 1, axis=1)[:, n_others - 1]
    order = np.lexsort((products.diagonal(), isolation))  # So that the order of the rows does not matter.
    is_ordinary = np.isin(np.arange(n), order[: n - n // 3])
    for _ in range(_ROUNDS):
        fit = _HeldOut.of(products, n_features, order, is_ordinary, tiny)
        is_within = np.maximum(fit.along, fit.away) <= 1
        if (is_within == is_ordinary).all() or is_within.sum() <= n / 2:
            break
        is_ordinary = is_within

    is_in_group = np.zeros(n, bool)
    for row in np.flatnonzero(~is_within).tolist():
        is_neighbour = squares[row] <= _AS_NEAR**2 * isolation
        is_alike = fit.is_alike(row, squares[row], is_within)
        is_in_group[row] = np.count_nonzero(is_neighbour | is_alike) >= min_group - 1
    return Outliers(fit.along, fit.away, is_in_group, fit.whitened.shape[2])


@dataclass(frozen=True)
class _HeldOut:
    """All samples in the PCA of each fold, of which a sample's own is the one that left it out."""

    along: Array
    away: Array
    folds: Array
    scores: Array
    """Folds x samples x components."""
    whitened: Array
    """The scores, scaled so that the cut-off is a length of 1."""
    residuals: Array
    """Folds x samples, squared."""
    typical: float
    cutoff: float
    """Like `typical`, of a held-out sample's squared residual."""

    @classmethod
    def of(
        cls, products: Array, n_features: int, order: Array, is_ordinary: Array, tiny: float
    ) -> "_HeldOut":
        n, core = len(order), order[is_ordinary[order]]
        n_folds = len(core) if n <= _EACH_ALONE_UP_TO else _FOLDS
        folds = np.empty(n, int)
        folds[np.concatenate([core, order[~is_ordinary[order]]])] = np.arange(n) % n_folds
        core = core[np.unique(np.linspace(0, len(core) - 1, _MOST_FITTED, dtype=int))]
        count = _n_components(products[np.ix_(core, core)], n_features, tiny)
        fitted = [core[folds[core] != fold] for fold in range(n_folds)]
        fits = parallel.run(lambda rows: _project(products, rows, count, tiny), fitted)
        scores, variances, residuals = (np.array(part) for part in zip(*fits, strict=True))
        sizes, own = np.array([len(rows) for rows in fitted]), (folds, np.arange(n))
        standard = scores / np.sqrt(variances)[:, None]
        hotelling, limit = (standard[own] ** 2).sum(axis=1), _score_cutoff(count, sizes.min(), n)
        # As in a regression, the error of the fitted components adds most to samples that lie far out on them.
        excused = np.where(hotelling > limit, hotelling, np.minimum(hotelling, _MOST_EXCUSED))
        leverage = 1 / sizes[folds] + excused / (sizes[folds] - 1)
        noise = residuals[own] / (1 + leverage)
        # Few samples can miss a component altogether, which would be weaker than those that they show.
        unseen = _UNSEEN * np.median(variances[:, 0]) / (sizes.min() - count) ** 3
        typical, cutoff = _residual_cutoff(noise, _MOST_RATIO if n_features >= _MANY_FEATURES else np.inf)
        along, away = np.sqrt(hotelling / limit), np.sqrt(noise / (cutoff + min(unseen, cutoff)))
        return cls(along, away, folds, scores, standard / np.sqrt(limit), residuals, typical, cutoff)

    def is_alike(self, row: int, squares: Array, is_within: Array) -> Array:
        """Mark the samples that depart from the components as a row does, given its squared distances to them."""
        fold = self.folds[row]
        scores, whitened, residuals = self.scores[fold], self.whitened[fold], self.residuals[fold]
        outside = squares - ((scores - scores[row]) ** 2).sum(axis=1)  # What the components leave of them.
        own_noise = outside - np.minimum(residuals, self.typical)
        is_alike = own_noise <= (self.typical + self.cutoff) / 2
        # Or they are a looser group: nearer to each other than to any ordinary sample, and equally noisy.
        is_nearer = ~is_within & (outside < _NEARER**2 * outside[is_within].min(initial=np.inf))
        is_alike |= is_nearer & (residuals[row] - residuals <= _NEARER**2 * outside)
        reach = 1 if self.along[row] <= 1 else _NEAR_ALONG
        return is_alike & (np.linalg.norm(whitened - whitened[row], axis=1) <= reach)


def _centred(products: Array) -> Array:
    means = products.mean(axis=0)
    return products - means - means[:, None] + means.mean()


def _n_components(products: Array, n_features: int, tiny: float) -> int:
    """Count the eigenvalues that are clearly above Marchenko and Pastur's edge, as far as the samples allow."""
    values = np.linalg.eigvalsh(_centred(products))[1:]
    if not len(values := values[values > tiny * len(values)]):
        return 1
    shape = min(len(products), n_features) / max(len(products), n_features)
    edge = np.quantile(values, 0.4, method="lower") * (1 + np.sqrt(shape)) ** 2
    n_clear = int(np.count_nonzero(values > _ABOVE_NOISE * edge))
    return max(1, min(n_clear, _MOST_COMPONENTS, (len(products) - 1) // 2))


def _project(products: Array, fitted: Array, count: int, tiny: float) -> tuple[Array, Array, Array]:
    """Return all samples' scores in a PCA of some, its variances, and their squared residuals."""
    cross, size = products[:, fitted], len(fitted)
    values, vectors = linalg.eigh(_centred(cross[fitted]), subset_by_index=(size - count, size - 1))
    values, to_mean = np.maximum(values, tiny), cross.mean(axis=1)
    scores = (cross - cross[fitted].mean(axis=0)) @ (vectors - vectors.mean(axis=0)) / np.sqrt(values)
    squares = products.diagonal() - 2 * to_mean + to_mean[fitted].mean()
    return scores, values / (size - 1), np.maximum(squares - (scores**2).sum(axis=1), tiny)


def _score_cutoff(count: int, n_fitted: int, n_tests: int) -> float:
    """Bound Hotelling's T² of a new sample."""
    df = n_fitted - count
    quantile = special.fdtri(count, min(df, _SCORE_DF), 1 - _SCORE_LEVEL / n_tests)
    return count * (n_fitted**2 - 1) / (n_fitted * df) * quantile


def _residual_cutoff(squares: Array, most_ratio: float) -> tuple[float, float]:
    """Give the median and the bound, taking the logarithms of the distances to follow Student's t."""
    logs, n = np.log(squares) / 2, len(squares)
    median, upper = np.quantile(logs, [0.5, 0.75], method="lower")
    # The upper quartile allows for a skew, and for a kind of samples that is noisier than the rest.
    spread = max(np.median(np.abs(logs - np.median(logs))), upper - median) / special.ndtri(0.75)
    df = _MAD_EFFICIENCY * (n - 1)
    spread = np.sqrt((df * spread**2 + _PRIOR_DF * _PRIOR_SPREAD**2) / (df + _PRIOR_DF))
    excess = spread * special.stdtrit(min(df + _PRIOR_DF, _RESIDUAL_DF), 1 - _RESIDUAL_LEVEL / n)
    typical = float(np.median(squares))
    return typical, typical * float(np.clip(np.exp(excess), _LEAST_RATIO, most_ratio)) ** 2
