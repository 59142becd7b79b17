"""Soft clusters of cell states, as in Harmony (Korsunsky et al. 2019), and what each group holds in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scpca_ext._methods.stats.kmeans import kmeans
from scpca_ext._util.arrays import squares
from scpca_ext._util.types import Array

from .groups import Block, Groups

_FEW = 1e-6  # Cells that every group is given in every cluster, so that its mean exists.
_HEIGHT = 0.35  # Of the cells' usual distance from the centre. More lets related types drift together.
CHANCE = 2  # A size counts for nothing up to this multiple of what sampling alone gives.


def over(ratio: Array) -> Array:
    """Say how clearly a ratio exceeds 1: from 0 at 2/3 to 1 at 3/2, so that no decision flips on a small change."""
    return np.clip(0.5 + np.log(np.maximum(ratio, 0.5)) / np.log(2.25), 0, 1).astype(np.float32)


def bearings(points: Array) -> Array:
    """Return the directions of the points, as seen from a little above their centre.

    Seen from the centre itself, a population that lies there would have every direction, and join every cluster.
    """
    lifted = np.empty((len(points), points.shape[1] + 1), points.dtype)
    lifted[:, :-1], lifted[:, -1] = points, _HEIGHT * points.shape[1] ** 0.5
    lifted /= np.sqrt(squares(lifted))[:, None]
    return lifted


def first_centres(points: Array, n_clusters: int, random: np.random.Generator) -> Array:
    """Cluster the bearings, and return the points that the clusters' own bearings lead to."""
    seen = kmeans(bearings(points), n_clusters, random, n_steps=4)
    return seen[:, :-1] / seen[:, -1:] * (_HEIGHT * points.shape[1] ** 0.5)


def memberships(points: Array, pulls: Array, appeal: Array) -> Array:
    """Share each point among the clusters, in proportion to appeal × exp(sharpness × cosine of the bearings).

    `pulls` are the clusters' bearings times the sharpness.
    """
    weights = bearings(points) @ pulls.T
    np.exp(weights, out=weights)
    weights *= appeal
    weights /= (weights @ np.ones_like(appeal))[:, None]
    return weights


def weighted_sums(points: Array, weights: Array) -> Array:
    """For each cluster: the sums of the points, of their squared lengths, of the weights and of their squares."""
    extras = weights.T @ np.column_stack([squares(points), np.ones(len(points), points.dtype)])
    return np.column_stack([weights.T @ points, extras, np.einsum("ik,ik->k", weights, weights)])


@dataclass(frozen=True)
class Census:
    """All that the model needs of the cells. Arrays are groups × clusters, or × components as well."""

    groups: Groups
    cells: Array
    means: Array
    """Of the uncorrected scores."""
    effective: Array
    """The number of cells whose plain mean would be as precise."""
    spread: Array
    """For each cluster, the mean squared distance of its cells from their own group's mean."""

    @classmethod
    def of_blocks(cls, groups: Groups, blocks: Sequence[Block], sums: Sequence[Array]) -> "Census":
        """Add up the blocks' :func:`weighted_sums`, in order."""
        totals = np.zeros((len(groups), *sums[0].shape), np.float32)
        for block, part in zip(blocks, sums, strict=True):
            totals[block.group] += part
        totals[..., -2:] += _FEW, _FEW**2
        lengths, cells, squared_weights = np.moveaxis(totals[..., -3:], -1, 0)
        means = totals[..., :-3] / cells[..., None]
        effective = cells**2 / squared_weights
        scatter = np.maximum(lengths - cells * squares(means), 0).sum(axis=0)
        freedom = np.maximum(cells - squared_weights / cells, 0).sum(axis=0)
        # The scores have unit variance. A cluster that cannot tell its own spread is given all of that.
        spread = (scatter + 0.01 * means.shape[2]) / (freedom + 0.01)
        return cls(groups, cells, means, effective, spread)

    @cached_property
    def group_sizes(self) -> Array:
        return self.cells.sum(axis=1)

    @cached_property
    def cluster_sizes(self) -> Array:
        return self.cells.sum(axis=0)

    @cached_property
    def expected(self) -> Array:
        """The cells if all groups of a level had one composition."""
        shares = self.group_sizes / self.groups.over_peers(self.group_sizes)
        return shares[:, None] * self.groups.over_peers(self.cells)

    @cached_property
    def shared(self) -> Array:
        """The cells, less the part that has no other batch to be compared with."""
        return self.cells * self.groups.others(self.cells)

    def centres(self, offsets: Array) -> Array:
        """Where the clusters lie once the offsets are removed."""
        return np.einsum("gk,gkd->kd", self.cells / self.cluster_sizes, self.means - offsets)

    def next_appeal(self, appeal: Array, diversity: Array) -> Array:
        """Draw each group towards the clusters where it is scarce: half a step towards Harmony's penalty."""
        scarcity = (2 * self.expected + 1) / (self.cells + self.expected + 1)
        return np.sqrt(appeal * scarcity ** diversity[:, None])


@dataclass(frozen=True)
class Regions:
    """A cluster with those around it. Offsets are judged by region, which has less noise than one cluster."""

    census: Census
    centres: Array

    @cached_property
    def gaps(self) -> Array:
        """Squared distances between clusters, in spreads of the tighter one."""
        spread = self.census.spread
        return squares(self.centres[:, None] - self.centres) / np.minimum(spread, spread[:, None])

    @cached_property
    def near(self) -> Array:
        return self.within(0.5)

    def within(self, reach: float) -> Array:
        """Weigh the pairs of clusters by a bell curve of their distance."""
        return np.exp(-np.minimum(self.gaps / reach, 30))

    @cached_property
    def far(self) -> Array:
        return (1 - np.exp(-self.gaps / 2)) ** 4

    @cached_property
    def sizes(self) -> Array:
        return self.near @ self.census.cluster_sizes

    @cached_property
    def spread(self) -> Array:
        return self.near @ (self.census.cluster_sizes * self.census.spread) / self.sizes

    @property
    def unevenness(self) -> Array:
        """The share of each group's cells that would have to change their region for it to have its peers' make-up."""
        sizes = self.census.group_sizes
        gaps = self.census.groups.contrasts(self.census.cells / sizes[:, None], sizes)
        return abs(gaps @ (self.near / self.near.sum(axis=1, keepdims=True))).sum(axis=1) / 2

    def average(self, vectors: Array, cells: Array) -> tuple[Array, Array]:
        """Average each group's vectors over each region. Also return the size that sampling alone gives them."""
        around = cells @ self.near
        means = self.near @ (cells[..., None] * vectors) / around[..., None]
        return means, (cells * self.census.spread) @ self.near**2 / around**2
