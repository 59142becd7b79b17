"""A group's mean in a cluster is the cluster's centre + its batch's shift + a deviation + sampling noise."""

import numpy as np
from scipy import linalg

from scpca_ext._util.arrays import nonzero, squares
from scpca_ext._util.types import Array

from .clusters import CHANCE, Census, over
from .groups import Groups

_INERTIA = 0.003  # A batch that shares a smaller part of its cells with the others hardly moves.
# How far a batch's mean may stray by its make-up alone, in variances within batches. Less joins patients' tumours,
# and more leaves strong batch effects unmatched.
_COMPOSITION = 6
_TRACE = 0.1  # Of a cell. More would leave small batches unmixed.


def first_shifts(groups: Groups, sizes: Array, means: Array, within: Array, alike: Array) -> Array:
    """Guess the shifts from the groups' means, so that cell states meet however strong the batch effect is.

    Means also differ by composition. So the guess is shrunk along the scatter `within` groups, and leaves out the
    groups that are not `alike` their peers.
    """
    gaps = groups.centred(means, sizes * (alike + 1e-3))
    between = (sizes * gaps.T) @ gaps
    gaps = alike[:, None] * groups.from_anchor(gaps) @ linalg.pinvh(between + _COMPOSITION * within) @ between
    shifts = groups.over_batches(sizes[:, None] * gaps) / nonzero(groups.over_batches(sizes))[:, None]
    return shifts.astype(np.float32)


def beyond_composition(census: Census, offsets: Array, within: Array) -> Array:
    """Say, from 0 to 1, whether each group's mean offset is more than a difference of cell states could be.

    A lone population has no other to show what its batch does. `within` is the covariance within the groups.
    """
    means = np.einsum("gk,gkd->gd", census.cells / census.group_sizes[:, None], offsets)
    gaps = census.groups.contrasts(means, census.group_sizes)
    return over(np.einsum("gd,gd->g", gaps @ linalg.pinvh(within), gaps) / _COMPOSITION)


def fit_shifts(census: Census, weights: Array, start: Array | None = None) -> tuple[Array, Array]:
    """Fit the shifts by weighted least squares. Also return the share of each that chance does not explain.

    A weak ridge holds the shifts at `start`, or at zero, as far as the data leave them free. It so keeps in place the
    mean of each set of batches that can be compared with each other.
    """
    groups, weights = census.groups, weights.astype(np.float64)
    normal = np.diag(groups.over_batches(weights).sum(axis=1))
    for peers in groups.by_level:
        part = weights[peers] / nonzero(np.sqrt(weights[peers].sum(axis=0)))
        normal[np.ix_(groups.batch[peers], groups.batch[peers])] -= part @ part.T
    single = weights.astype(np.float32)
    pull = groups.over_batches(np.einsum("gk,gkd->gd", single, groups.centred(census.means, single)))
    ridge = _INERTIA * groups.over_batches(census.group_sizes.astype(np.float64))
    ridge[0] *= 1e12 if groups.is_anchored else 1
    pull = pull if start is None else pull + ridge[:, None] * start
    shifts = linalg.cho_solve(linalg.cho_factor(normal + np.diag(ridge)), pull)

    # A batch is measured against the others, and takes its share of the difference.
    compared = weights * groups.others(weights)
    sizes = census.group_sizes
    part_taken = groups.over_batches(sizes * groups.others(sizes)) / groups.over_batches(sizes)
    by_chance = groups.over_batches((compared * weights / census.cells) @ census.spread)
    by_chance /= (groups.over_batches(compared.sum(axis=1)) + ridge) ** 2
    by_chance *= 1 if groups.is_anchored else part_taken**2
    real = np.maximum(1 - CHANCE * by_chance / nonzero(squares(shifts)), 0)
    return shifts.astype(np.float32), real[:, None].astype(np.float32)


def smooth_deviations(census: Census, shifts: Array, near: Array) -> Array:
    """Average what the shifts leave over the clusters that are `near` each other, so that related states move as one.

    It fades where a group shares less than a cell with its peers.
    """
    groups = census.groups
    gaps = groups.contrasts(census.means - shifts[groups.batch, None], census.cells)
    taken = groups.others(census.cells @ near) / (census.shared @ near + 1)
    return groups.from_anchor(near @ (census.shared[..., None] * gaps) * taken[..., None])


def fit_deviations(census: Census, shifts: Array, trust: Array) -> Array:
    """Return the trusted part of what the shifts leave, shrunk by its share of signal (empirical Bayes).

    The deviations' variance is one multiple of each cluster's spread, found by the method of moments. Where sampling
    explains them it is zero, and so are they. They fade in clusters of which a group has only a trace, since its
    mean there is that of distant cells.
    """
    groups, weights = census.groups, census.cells * (trust + 1e-3)
    gaps = groups.centred(census.means - shifts[groups.batch, None], weights)
    others, trusted = groups.others(weights), census.cells * trust
    excess = squares(gaps) / census.spread - others / census.effective
    variance = max(float((trusted * excess).sum() / nonzero((trusted * others).sum())), 0)
    presence = census.cells / (census.cells + _TRACE)
    gaps *= (trust * presence * variance / (variance + 1 / census.effective))[..., None]
    return groups.from_anchor(gaps)
