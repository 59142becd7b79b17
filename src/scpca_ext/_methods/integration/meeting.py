"""Compare a group's shape with that of the cells that it was laid on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero, squares
from scpca_ext._util.types import Array

from .clusters import Regions
from .groups import Block
from .matching import Matching
from .shapes import likeness

_ENOUGH_CELLS = 4_000  # To show a shape. The limit keeps hundreds of sorted batches cheap.
_NEGLIGIBLE = 1e-3  # Of the greatest weight.


@dataclass(frozen=True)
class Meeting:
    """The cells that the groups were matched on."""

    matching: Matching
    blocks: Sequence[Block]
    points: Sequence[Array]
    regions: Regions

    def likenesses(self, groups: Array) -> Array:
        """Compare each of these groups with its peers, with weights that give both sides about one make-up."""
        if not len(groups):
            return np.empty(0)
        census, points = self.regions.census, np.vstack(self.points)
        memberships = np.vstack(parallel.run(self._memberships, range(len(self.blocks))))
        group_of = np.repeat([block.group for block in self.blocks], [len(part) for part in self.points])

        def shape(side: Array, relevance: Array) -> tuple[Array, Array]:
            weights, cells = memberships @ relevance * side[group_of], census.cells * relevance
            rows = np.flatnonzero(weights >= _NEGLIGIBLE * weights.max())
            rows = rows[:: -(-len(rows) // _ENOUGH_CELLS)]
            # Unmoved cells, since the deviations force one shape on both sides.
            centres = np.einsum("gk,gkd->gd", cells, census.means) / nonzero(cells.sum(axis=1))[:, None]
            return _scatter_of_directions(points[rows] - centres[group_of[rows]], weights[rows])

        def compare(group: int) -> float:
            is_own = np.arange(len(census.groups)) == group
            sides = np.stack([is_own, (census.groups.level == census.groups.level[group]) & ~is_own])
            shares = sides @ census.cells @ self.regions.near / nonzero(sides @ census.group_sizes)[:, None]
            (own, n_own), (theirs, n_theirs) = map(shape, sides, shares[::-1] / shares.sum(axis=0))
            return float(likeness(own[None], theirs[None], n_own, n_theirs)[0])

        return np.array(parallel.run(compare, groups))

    def _memberships(self, index: int) -> Array:
        group = self.blocks[index].group
        return self.matching.memberships(self.matching.place(self.points[index], group), group)


def _scatter_of_directions(vectors: Array, weights: Array) -> tuple[Array, Array]:
    """Also return the effective number of vectors. With their lengths, a few stray cells would outweigh the rest."""
    shares = weights / nonzero(weights.sum())
    return (vectors.T * (shares / nonzero(squares(vectors)))) @ vectors, 1 / nonzero(shares @ shares)
