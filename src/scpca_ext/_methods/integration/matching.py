"""Bring the batches' cell states together as far as they will go. What is biology is decided afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from scpca_ext._methods.stats.kmeans import kmeans
from scpca_ext._util import parallel
from scpca_ext._util.types import Array

from .clusters import Census, directions, memberships, weighted_sums
from .groups import Block, Groups
from .offsets import first_shifts, fit_deviations, fit_shifts
from .shapes import Shapes, moments

_MOST_CLUSTERS, _CELLS_A_CLUSTER = 64, 30  # More clusters take longer, and mix no better.
# One value for each round. Soft clusters find distant matches, and sharp ones keep related types apart.
_SHARPNESS = (14, 17, 20, 22, 25, 28, 28, 28)
_DIVERSITY = 0.75  # Harmony's theta. More mixes more, and blurs types whose shares differ among batches.
_FOOTHOLD = (
    1.0  # The cells that a group needs in a cluster to be drawn there. Fewer let types creep together.
)


@dataclass(frozen=True)
class Matching:
    """Clusters that all batches share, and how each group is moved into them."""

    centres: Array
    appeal: Array
    shifts: Array
    deviations: Array
    alike: Array
    """From 0 to 1, whether a group holds the same kinds of cells as its peers."""

    def place(self, points: Array, group: int) -> Array:
        """Move any cells of a group, by the clusters as they lie in that group."""
        shifted, deviations = points - self.shifts[group], self.deviations[group]
        weights = memberships(shifted, self.centres + deviations, self.appeal[group], _SHARPNESS[-1])
        return shifted - weights @ deviations

    def memberships(self, placed: Array, group: int) -> Array:
        return memberships(placed, self.centres, self.appeal[group], _SHARPNESS[-1])


def match(
    groups: Groups, blocks: Sequence[Block], points: Sequence[Array], random: np.random.Generator
) -> Matching:
    """Alternate between the memberships of the moved cells and the offsets that those memberships give."""
    group_of = [block.group for block in blocks]
    shapes = Shapes.of_parts(len(groups), group_of, parallel.run(moments, points))
    alike = shapes.alike_peers(groups)
    shifts = first_shifts(groups, shapes.sizes, shapes.means, shapes.scatters.sum(axis=0), alike)
    placed = [part - shifts[groups.batch[group]] for group, part in zip(group_of, points, strict=True)]
    n_clusters = int(np.clip(shapes.sizes.sum() // _CELLS_A_CLUSTER, 2, _MOST_CLUSTERS))
    centres = kmeans(directions(np.vstack(placed)), n_clusters, random, n_steps=4)
    appeal = np.ones((len(groups), len(centres)), np.float32)
    weights: list[Array] = [appeal] * len(blocks)

    def count(sharpness: float, offsets: Array | None, index: int) -> Array:
        group, part = group_of[index], points[index]
        moved = placed[index] if offsets is None else part - weights[index] @ offsets[group]
        weights[index] = memberships(moved, centres, appeal[group], sharpness)
        return weighted_sums(part, weights[index])

    # A group of other cell types is not pushed to mix, but drawn to the clusters that it fills, as in a mixture model.
    offsets, diversity = None, _DIVERSITY * alike - (1 - alike)
    for sharpness in _SHARPNESS:
        sums = parallel.run(partial(count, sharpness, offsets), range(len(blocks)))
        census = Census.of_blocks(groups, blocks, sums)
        shifts, real = fit_shifts(census, census.cells, shifts)
        deviations = fit_deviations(census, shifts, np.ones_like(appeal), _FOOTHOLD)
        offsets = (shifts * real)[groups.batch, None] + deviations
        centres, appeal = census.centres(offsets), census.next_appeal(appeal, diversity)
    return Matching(centres, appeal, (shifts * real)[groups.batch], deviations, alike)
