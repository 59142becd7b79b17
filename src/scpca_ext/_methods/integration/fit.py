"""Match the batches' cell states on a sample, judge the offsets that this takes, and remove the trusted ones."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from scpca_ext._util import parallel
from scpca_ext._util.arrays import squares
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .clusters import Census, Regions, weighted_sums
from .groups import Block, Groups, even_sample, split
from .matching import match
from .meeting import Meeting
from .offsets import beyond_composition, fit_deviations, fit_shifts
from .trust import trust_in_offsets

_MOST_GROUPS = 5_000  # The shifts take the cube of the number of batches.
_BYTES_A_COVARIANCE = 64  # For each entry of each group's, with the copies that comparing them takes.
_LEAST_SAMPLE, _MOST_SAMPLE, _SAMPLED_SHARE = 16_000, 100_000, 0.06
_LEAST_POPULATION = 10  # Cells. Fewer are not reported as left apart.
_SCARCE = 0.1  # Cells count as absent from a place that has less than this part of their fair share.


@dataclass(frozen=True)
class Integration:
    """The moved scores, and what was done to them."""

    scores: Array
    moved: Array
    """How far each cell went."""
    shifts: Array
    """Batches × components: the mean of what was subtracted from a batch's cells."""
    apart: Array
    """For each cell, the number of its population if that was left apart from the other batches, or else −1."""


def integrate(
    scores: Array,
    batch: Array,
    level: Array | None = None,
    learn_from: Array | None = None,
    *,
    random: np.random.Generator,
    is_anchored: bool = False,
    are_alike: bool = False,
) -> Integration:
    """Remove the batches' offsets from all cells.

    `batch` and `level` are codes from 0, and cells are compared only within a level. The offsets come from the cells
    of the mask `learn_from`, whose shapes are not questioned if they `are_alike`. If `is_anchored`, the first cell's
    batch stays where it is.
    """
    groups, group = Groups.of_cells(
        batch, np.zeros_like(batch) if level is None else level, is_anchored=is_anchored
    )
    if len(groups) > _MOST_GROUPS:
        raise ValueError(
            f"There are {len(groups):,} batches, counting each once for every level of `keep` that it holds, and at "
            f"most {_MOST_GROUPS:,} can be integrated. Use coarser columns, such as the sample or the study."
        )
    what = f"Comparing {len(groups):,} batches on {scores.shape[1]:,} components"
    require_memory(_BYTES_A_COVARIANCE * len(groups) * scores.shape[1] ** 2, what, "Pass a lower `n_pcs`.")
    cells = np.arange(len(scores))
    teachers = cells if learn_from is None else cells[learn_from]
    size = int(np.clip(_SAMPLED_SHARE * len(teachers), _LEAST_SAMPLE, _MOST_SAMPLE))
    sample = even_sample(teachers, group, size, random)
    known = scores[sample[batch[sample] == batch[0]] if is_anchored else sample]
    origin = known.mean(axis=0, dtype=np.float64).astype(scores.dtype)
    unit = float(np.sqrt(np.square(known - origin, dtype=np.float64).mean())) or 1.0

    def standardized(block: Block) -> Array:
        points = scores.take(block.rows, axis=0)
        points -= origin
        points /= unit
        return points.astype(np.float32, copy=False)

    sampled = split(sample, group)
    sampled_points = parallel.run(standardized, sampled)
    matching = match(groups, sampled, sampled_points, random, are_alike=are_alike)

    # `result` holds the matched positions until the last pass, so that no memberships need to be kept.
    blocks, result = split(cells, group), np.empty(scores.shape, scores.dtype)

    def place_and_count(block: Block) -> Array:
        points = standardized(block)
        result[block.rows] = placed = matching.place(points, block.group)
        rows = slice(None) if learn_from is None else learn_from[block.rows]
        return weighted_sums(points[rows], matching.memberships(placed[rows], block.group))

    census = Census.of_blocks(groups, blocks, parallel.run(place_and_count, blocks))
    regions = Regions(census, matching.centres)
    meeting = Meeting(matching, sampled, sampled_points, regions)
    trust = trust_in_offsets(meeting, has_labels=level is not None, are_alike=are_alike)
    shifts, real = fit_shifts(census, census.cells * trust)
    offsets = (shifts * real)[groups.batch, None] + fit_deviations(census, shifts, trust)
    if is_anchored:  # A sorted query would else take the labels of whatever lies densest nearby.
        evidence = np.maximum(matching.alike, beyond_composition(census, offsets, matching.within))
        offsets *= np.minimum(groups.over_batches(evidence), 1)[groups.batch, None, None]
    moved, cluster = np.empty(len(scores), scores.dtype), np.empty(len(scores), np.uint8)

    def move(block: Block) -> Array:
        weights = matching.memberships(
            result.take(block.rows, axis=0).astype(np.float32, copy=False), block.group
        )
        steps = weights @ offsets[block.group]
        result[block.rows] = scores.take(block.rows, axis=0) - np.multiply(steps, unit, dtype=scores.dtype)
        moved[block.rows], cluster[block.rows] = np.sqrt(squares(steps)), weights.argmax(axis=1)
        return weights.sum(axis=0) @ offsets[block.group]

    totals = np.zeros((batch.max() + 1, scores.shape[1]))
    np.add.at(totals, [batch[block.rows[0]] for block in blocks], parallel.run(move, blocks))
    mean_steps = unit * totals / np.maximum(np.bincount(batch), 1)[:, None]
    return Integration(result, unit * moved, mean_steps, _left_apart(regions, trust, group, cluster))


def _left_apart(regions: Regions, trust: Array, group: Array, cluster: Array) -> Array:
    """Give the populations numbers, largest first: a group's adjoining clusters that are distrusted, or its own."""
    census = regions.census
    level_cells = census.groups.over_peers(census.cells)
    fair_share = level_cells - census.expected
    is_apart = (trust < 0.5) | (level_cells - census.cells < _SCARCE * fair_share - 1)
    counts = np.bincount(group * len(regions.near) + cluster, minlength=trust.size).reshape(trust.shape)
    is_apart &= counts > 0
    found = []
    for index in np.flatnonzero((counts * is_apart).sum(axis=1) >= _LEAST_POPULATION):
        clusters = np.flatnonzero(is_apart[index])
        n_parts, part = connected_components(regions.far[np.ix_(clusters, clusters)] < 0.1)
        found += [(index, clusters[part == number]) for number in range(n_parts)]
    numbers = np.full(trust.shape, -1, np.int32)
    for number, place in enumerate(sorted(found, key=lambda place: -counts[place].sum())):
        numbers[place] = number if counts[place].sum() >= _LEAST_POPULATION else -1
    return numbers[group, cluster]
