"""Bring the batches' cell states together as far as they will go. What is biology is decided afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .clusters import Census, Regions, bearings, first_centres, memberships, weighted_sums
from .groups import Block, Groups
from .offsets import first_shifts, fit_deviations, fit_shifts, smooth_deviations
from .overlay import Overlay
from .shapes import Shapes, moments

_MOST_CLUSTERS, _CELLS_A_CLUSTER = 64, 30  # More clusters take longer, and mix no better.
# Soft clusters find distant matches, and sharp ones keep related types apart. Groups that are all alike can afford
# a softer start than those that may have no match.
_SOFTEST, _SOFT, _SHARP = 7, 15, 31
_RISING_ROUNDS = 5
# The reach of smooth deviations, in spreads: in the rising rounds, and in each of the sharp ones that follow.
_WIDE, _NARROWING = 4.0, (2.0, 2.0, 1.0)
_UNEVEN = 0.25  # A group's unevenness from which its deviations are wholly smooth.
_DIVERSITY = 1  # Harmony's theta. Kept up to the end, it would blur types whose shares differ among batches.
_AGREEMENT = 0.45  # Mixtures of the same types mostly reach over 0.5, and a type laid on others under 0.4.


@dataclass(frozen=True)
class Matching:
    """Clusters that all batches share, and how each group is moved into them."""

    centres: Array
    appeal: Array
    shifts: Array
    deviations: Array
    alike: Array
    """From 0 to 1, whether a group has the shape of its peers."""
    within: Array
    """The covariance within the groups."""
    overlay: Overlay

    @cached_property
    def agrees(self) -> Array:
        """Whether several of a group's populations lie on its peers', which vouches for its shift."""
        return self.overlay.agreement > _AGREEMENT

    @property
    def shares_types(self) -> Array:
        """From 0 to 1, whether a group holds the same kinds of cells as its peers, in any proportions."""
        return np.maximum(self.alike, self.agrees)

    def place(self, points: Array, group: int) -> Array:
        """Move any cells of a group, by the clusters as they lie in that group."""
        shifted, deviations = points - self.shifts[group], self.deviations[group]
        weights = memberships(shifted, _SHARP * bearings(self.centres + deviations), self.appeal[group])
        return shifted - weights @ deviations

    def memberships(self, placed: Array, group: int) -> Array:
        return memberships(placed, self._pulls, self.appeal[group])

    @cached_property
    def _pulls(self) -> Array:
        return _SHARP * bearings(self.centres)


def match(
    groups: Groups,
    blocks: Sequence[Block],
    points: Sequence[Array],
    random: np.random.Generator,
    *,
    are_alike: bool,
) -> Matching:
    """Match the groups. One of another shape than its peers is tried both ways: only its make-up may differ."""
    shapes = Shapes.of_parts(len(groups), [block.group for block in blocks], parallel.run(moments, points))
    alike = shapes.alike_peers(groups)
    settle = partial(_settle, groups, blocks, points, shapes, alike, random)
    wary = settle(alike)
    # A batch has one shift, which any of its groups can find.
    has_peers = np.bincount(groups.level)[groups.level] > 1
    if not (is_doubted := has_peers & (groups.over_batches(alike)[groups.batch] < 0.5)).any():
        return wary
    bold = settle(np.where(is_doubted, 1, alike))
    is_cleared = is_doubted & (are_alike | (bold.shares_types == 1))
    before, after = (one.overlay.misfit[is_cleared & ~groups.is_anchor] for one in (wary, bold))
    if ((before - after) / nonzero(before + after)).sum() <= 0:
        return wary
    return bold if (is_cleared == is_doubted).all() else settle(np.where(is_cleared, 1, alike))


def _settle(
    groups: Groups,
    blocks: Sequence[Block],
    points: Sequence[Array],
    shapes: Shapes,
    alike: Array,
    random: np.random.Generator,
    shares_types: Array,
) -> Matching:
    """Alternate between the memberships of the moved cells and the offsets that those memberships give."""
    group_of = [block.group for block in blocks]
    within = shapes.scatters.sum(axis=0)
    shifts = first_shifts(groups, shapes.sizes, shapes.means, within, shares_types)
    placed = [part - shifts[groups.batch[group]] for group, part in zip(group_of, points, strict=True)]
    n_clusters = int(np.clip(shapes.sizes.sum() // _CELLS_A_CLUSTER, 2, _MOST_CLUSTERS))
    centres = first_centres(np.vstack(placed), n_clusters, random)
    appeal = np.ones((len(groups), len(centres)), np.float32)
    weights: list[Array] = [appeal] * len(blocks)

    def count(pulls: Array, offsets: Array | None, index: int) -> Array:
        group, part = group_of[index], points[index]
        moved = placed[index] if offsets is None else part - weights[index] @ offsets[group]
        weights[index] = memberships(moved, pulls, appeal[group])
        return weighted_sums(part, weights[index])

    offsets = None
    for sharpness, diversity, reach in _rounds(alike, shares_types):
        sums = parallel.run(partial(count, sharpness * bearings(centres), offsets), range(len(blocks)))
        census = Census.of_blocks(groups, blocks, sums)
        shifts, real = fit_shifts(census, census.cells, shifts)
        deviations = _deviations(Regions(census, centres), shifts, reach)
        offsets = (shifts * real)[groups.batch, None] + deviations
        centres, appeal = census.centres(offsets), census.next_appeal(appeal, diversity)
    overlay, covariance = Overlay(census, shifts), within / shapes.sizes.sum()
    return Matching(centres, appeal, (shifts * real)[groups.batch], deviations, alike, covariance, overlay)


def _deviations(regions: Regions, shifts: Array, reach: float) -> Array:
    """Let a group deviate in each cluster as far as it has its peers' make-up, and else only over whole regions.

    Free deviations mix best. But they let a type that is common in one batch creep onto a related type that is common
    in another.
    """
    census = regions.census
    free = fit_deviations(census, shifts, np.ones_like(census.cells))
    smooth = smooth_deviations(census, shifts, regions.within(reach))
    return free + np.minimum(regions.unevenness / _UNEVEN, 1)[:, None, None] ** 2 * (smooth - free)


def _rounds(alike: Array, shares_types: Array) -> list[tuple[float, Array, float]]:
    """Give each round's sharpness, how hard it pushes each group to mix, and the reach of its deviations.

    Only a group of its peers' shape is pushed, and only at first. At −1, a group is drawn to the clusters that it
    fills, as in a mixture with shares of its own.
    """
    rising = np.geomspace(_SOFT + (_SOFTEST - _SOFT) * float(alike.min()), _SHARP, _RISING_ROUNDS)
    pushed, drawn = _DIVERSITY * alike - (1 - shares_types), -np.ones_like(alike)
    return [(float(step), pushed, _WIDE) for step in rising] + [(_SHARP, drawn, step) for step in _NARROWING]
