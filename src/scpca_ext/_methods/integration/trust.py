"""Tell the offsets that are a batch effect from those that are biology. Sizes are squared lengths throughout."""

import numpy as np

from scpca_ext._util.arrays import nonzero, squares
from scpca_ext._util.types import Array

from .clusters import CHANCE, Census, Regions, over
from .meeting import Meeting
from .offsets import fit_shifts

# The size allowed to the batches' differences in a population: by its spread, by their differences in the others, and
# by the part of its own that the others echo. Monocytes under interferon just pass, with an echo of 0.2.
_OF_SPREAD, _OF_ELSEWHERE, _OF_ECHO = 0.3, 2.5, 20
# The size allowed to a deviation, by the batch's median one, its shift, its variance along it, and the spread.
_BY_MEDIAN, _BY_SHIFT, _BY_DIRECTION, _BY_SPREAD = 2, 0.2, 3, 0.1
# The size allowed to a shift that no agreement vouches for, in variances within batches: to a group of another shape
# than its peers, and to one of theirs. A longer one must lay the group on cells of its own shape.
_TO_UNLIKE, _TO_ALIKE = 0.25, 1.5
# One type mostly has a likeness over this, and two types under. Without evidence it is about 0.75.
_SAME_SHAPE = 0.6
_FEW_CELLS = 2  # Of a group in a cluster: so many have little say.


def trust_in_offsets(meeting: Meeting, *, has_labels: bool, are_alike: bool) -> Array:
    """Return, for each group and cluster, how far its offset is taken for a batch effect: from 0 to 1."""
    regions = meeting.regions
    trust = np.tile(1 - _differs_alone(regions), (len(regions.census.groups), 1))
    if not are_alike:
        trust[_is_another_type(meeting, trust, has_labels=has_labels)] = 0
    # The outsized deviations bend the first estimate of the shifts and of what is usual.
    outsized = _is_outsized(regions, trust, trust)
    return trust * (1 - _is_outsized(regions, trust, trust * (1 - outsized)))


def _differs_alone(regions: Regions) -> Array:
    """Mark the clusters in which batches differ in a way that the other populations do not show, such as tumours.

    For each pair of regions, the batches' means in one are regressed on those in the other. A batch effect acts on
    all cells, and gives a positive slope. A treatment may be far stronger in one population, but has one direction.
    """
    census = regions.census
    means, noise = regions.average(census.means, census.cells)
    present = _presence(census.cells)
    cross, scatter, by_chance, freedom = np.zeros((4, *regions.near.shape))
    covariances = np.zeros((len(regions.near), means.shape[2], means.shape[2]))
    for peers in census.groups.by_level:
        # In the pair (k, j), a group has the weight say[k] × say[j].
        say, own = present[peers], means[peers].astype(np.float64)
        both, weighted = say.T @ say + 1e-30, say[..., None] * own
        sums = np.tensordot(weighted, say, (0, 0))
        cross += (
            np.tensordot(weighted, weighted, ([0, 2], [0, 2])) - np.einsum("kdj,jdk->kj", sums, sums) / both
        )
        scatter += (say * squares(own)).T @ say - (sums**2).sum(axis=1) / both
        by_chance += (say * noise[peers]).T @ say - (say**2 * noise[peers]).T @ say**2 / both
        freedom += both - (say**2).T @ say**2 / both
        centred = own - weighted.sum(axis=0) / say.sum(axis=0)[:, None]
        covariances += (say[..., None] * centred).transpose(1, 2, 0) @ centred.transpose(1, 0, 2)
    # Each population has about one vote, however many cells and clusters it has.
    votes = census.cluster_sizes / regions.sizes * regions.far * np.clip(freedom, 0, 1)
    echo = _weighted_medians(cross / nonzero(scatter), votes)
    scatter, by_chance = (2 * part / np.maximum(freedom, 0.01) for part in (scatter, by_chance))
    own = np.maximum(np.diag(scatter - by_chance), 0)
    elsewhere = _weighted_medians(np.maximum(scatter - CHANCE * by_chance, 0).T, votes)
    # One over the number of directions in which the batches differ. A batch that lacks the population adds one.
    focus = squares(covariances).sum(axis=1) / nonzero(np.trace(covariances, axis1=1, axis2=2) ** 2)
    due, found = (_presence(cells @ regions.near) for cells in (census.expected, census.cells))
    focus /= 1 + focus * np.maximum(due - found, 0).sum(axis=0)
    echoed = np.maximum(_OF_ECHO * focus, _OF_ELSEWHERE) * np.maximum(echo, 0) ** 2 * own
    allowed = _OF_SPREAD * regions.spread + _OF_ELSEWHERE * elsewhere + echoed
    has_witnesses = over(10 * votes.sum(axis=1))
    return over(own / allowed) * has_witnesses


def _is_another_type(meeting: Meeting, trust: Array, *, has_labels: bool) -> Array:
    """Mark the groups, such as sorted cells, that only a long shift lays on cells of another shape.

    If the groups are cells of one label, the user has said which are comparable, and a rough likeness is enough.
    """
    matching, regions, census = meeting.matching, meeting.regions, meeting.regions.census
    is_sound = matching.shares_types >= 0.5 if has_labels else matching.agrees
    sizes = squares(_shift_contrasts(census, fit_shifts(census, census.cells * trust)[0]))
    usual = sizes[is_sound].mean() if is_sound.sum() > 1 else 0
    variance = np.average(census.spread + squares(regions.centres), weights=census.cluster_sizes)
    allowed = usual + np.interp(matching.alike, [0, 1], [_TO_UNLIKE, _TO_ALIKE]) * variance
    marks = ~is_sound & ~census.groups.is_anchor & (sizes > allowed)
    marks[marks] = meeting.likenesses(np.flatnonzero(marks)) < _SAME_SHAPE
    return marks


def _is_outsized(regions: Regions, possible: Array, trust: Array) -> Array:
    """Mark the deviations that are far above their batch's usual one, in a direction that few of its cells take."""
    census, groups = regions.census, regions.census.groups
    shifts = fit_shifts(census, census.cells * trust * np.sqrt(regions.sizes.mean() / regions.sizes))[0]
    gaps = groups.contrasts(census.means - shifts[groups.batch, None], census.cells * (trust + 0.01))
    gaps, noise = regions.average(gaps, census.shared)
    sizes = squares(gaps)
    excess = np.maximum(sizes - noise, 0)
    votes = census.shared / (census.shared @ regions.near + _FEW_CELLS) * (trust + 1e-3)
    shares = census.shared * possible / census.shared.sum(axis=1, keepdims=True)
    along = np.einsum("gkj,gj->gk", (gaps @ gaps.transpose(0, 2, 1)) ** 2, shares) / nonzero(sizes)
    shifts = _shift_contrasts(census, shifts)
    distant = (
        shifts[:, None] + regions.far @ (votes[..., None] * gaps) / nonzero(votes @ regions.far)[..., None]
    )
    echoed = _OF_ECHO * np.maximum(np.einsum("gkd,gkd->gk", gaps, distant), 0) ** 2 / nonzero(sizes)
    usual = _BY_MEDIAN * _weighted_medians(excess, votes) + _BY_SHIFT * squares(shifts)
    return over(
        excess / (usual[:, None] + echoed + _BY_DIRECTION * along + _BY_SPREAD * regions.spread + noise)
    )


def _presence(cells: Array) -> Array:
    return (cells / (cells + _FEW_CELLS)).astype(np.float64) ** 2


def _shift_contrasts(census: Census, shifts: Array) -> Array:
    return census.groups.contrasts(shifts[census.groups.batch], census.group_sizes)


def _weighted_medians(values: Array, weights: Array) -> Array:
    order, rows = np.argsort(values, axis=1, kind="stable"), np.arange(len(values))
    running = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    return values[rows, order[rows, (running < running[:, -1:] / 2).sum(axis=1)]]
