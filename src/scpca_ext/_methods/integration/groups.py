"""Who is compared with whom: a group is one batch's cells in one protected level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

_BLOCK_CELLS = 2048  # Their memberships stay in the cache.


@dataclass(frozen=True)
class Groups:
    """The batch and the level of each group. A group is compared only with its peers, those of the same level."""

    batch: Array
    level: Array
    is_anchored: bool = False
    """Batch 0 is a reference that must not move."""

    @classmethod
    def of_cells(cls, batch: Array, level: Array, *, is_anchored: bool = False) -> tuple["Groups", Array]:
        """Return the groups, and each cell's group. All is numbered by first appearance, so names cannot matter."""
        n_levels = int(level.max()) + 1
        codes, pairs = pd.factorize(batch.astype(np.int64) * n_levels + level)
        return cls(pd.factorize(pairs // n_levels)[0], pd.factorize(pairs % n_levels)[0], is_anchored), codes

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def is_anchor(self) -> Array:
        return self.is_anchored & (self.batch == 0)

    @cached_property
    def by_level(self) -> list[Array]:
        return [np.flatnonzero(self.level == level) for level in np.unique(self.level)]

    def over_peers(self, values: Array) -> Array:
        """Give each group the sum over its level."""
        if len(self.by_level) == 1:
            return values.sum(axis=0, keepdims=True)
        return _totals(values, self.level)[self.level]

    def over_batches(self, values: Array) -> Array:
        """Give each batch the sum over its groups."""
        return _totals(values, self.batch)

    def others(self, weights: Array) -> Array:
        """Return the share of a level's weight that lies outside each group."""
        return np.maximum(1 - weights / nonzero(self.over_peers(weights)), 1e-4)

    def centred(self, means: Array, weights: Array) -> Array:
        """Subtract from each group's means the weighted mean of its level."""
        shares = weights / nonzero(self.over_peers(weights))
        return means - self.over_peers(shares[..., None] * means)

    def contrasts(self, means: Array, weights: Array) -> Array:
        """Subtract from each group's means the weighted mean of its peers, without itself."""
        return self.centred(means, weights) / self.others(weights)[..., None]

    def from_anchor(self, offsets: Array) -> Array:
        """Measure offsets from those of the reference's group in the same level, where there is one."""
        if not self.is_anchored:
            return offsets
        return offsets - self.over_peers((offsets.T * self.is_anchor).T)


def _totals(values: Array, codes: Array) -> Array:
    members = sparse.csc_array((np.ones(len(codes), values.dtype), codes, np.arange(len(codes) + 1)))
    return (members @ values.reshape(len(codes), -1)).reshape(-1, *values.shape[1:])


@dataclass(frozen=True)
class Block:
    """Some cells of one group."""

    group: int
    rows: Array


def split(cells: Array, group: Array) -> list[Block]:
    """Cut the cells at these positions into blocks, by the data alone."""
    return [
        Block(index, rows[span])
        for index, rows in enumerate(_by_group(cells, group))
        if len(rows)
        for span in parallel.spans(len(rows), _BLOCK_CELLS)
    ]


def even_sample(cells: Array, group: Array, size: int, random: np.random.Generator) -> Array:
    """Draw about `size` of the cells: small groups whole, and equally many of each of the others."""
    if len(cells) <= size:
        return cells
    parts = _by_group(cells, group)
    sizes = np.sort([len(rows) for rows in parts])
    most = int(np.ceil(((size - np.cumsum(sizes) + sizes) / np.arange(len(sizes), 0, -1)).max()))
    drawn = [random.choice(rows, min(most, len(rows)), replace=False, shuffle=False) for rows in parts]
    return np.sort(np.concatenate(drawn))


def _by_group(cells: Array, group: Array) -> list[Array]:
    codes = group[cells].astype(np.min_scalar_type(group.max()))  # NumPy sorts narrow integers by radix.
    return np.split(cells[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
