"""Islands: cells that have hardly a neighbour from another batch, and nor do their neighbours.

A population that is split by batch makes little difference to a mean, if it has no label of its own.
"""

import numpy as np
from scipy import special

from scpca_ext._util.types import Array

from .mixing import NEIGHBORS, Mixing

_RARE = 1e-3  # A cell counts as isolated only if chance would isolate it less often than this.
_ISLAND = 0.2  # The mixing of an isolated cell's neighbours. On the fringe of a mixed cloud it is higher.
_MOST_FOLLOWED = 200  # Isolated cells whose neighbours are searched in turn; they estimate a share.


def cells_on_islands(mixing: Mixing) -> Array:
    """Estimate each group's cells on islands. Too few to fill a neighbourhood count as none."""
    codes, chance, sizes = mixing.sampled.of_row, mixing.sampled.chance, mixing.groups.sizes
    own, n_foreign = codes[mixing.queries], np.rint(mixing.foreign_shares(codes) * NEIGHBORS)
    is_surprising = special.bdtr(n_foreign, NEIGHBORS, chance[own]) < _RARE
    isolated = np.flatnonzero(mixing.is_neighbor[:, -1] & (n_foreign <= 1) & is_surprising)
    step = 1 + len(isolated) // _MOST_FOLLOWED
    followed = isolated[::step]
    # Every third neighbour stands for the others.
    middle, places = np.unique(mixing.neighbors[followed, 2::3], return_inverse=True)
    beyond = mixing.neighbors_of(middle)[places.reshape(len(followed), NEIGHBORS // 3)]
    foreign = (codes[beyond] != own[followed, None, None]).sum(axis=(1, 2)) / (NEIGHBORS // 3 * NEIGHBORS)
    is_island = foreign <= _ISLAND * chance[own[followed]]
    counts = np.minimum(
        np.bincount(own[followed], is_island * mixing.weights[followed] * step, len(sizes)), sizes
    )
    return counts * (counts.sum() > NEIGHBORS)
