"""Islands: cells that have hardly a neighbour from another batch, and nor do their neighbours.

A population that is split by batch makes little difference to a mean, if it has no label of its own.
"""

import numpy as np
from scipy import special

from scpca_ext._util.types import Array

from .mixing import NEIGHBORS, Mixing

_RARE = 1e-3  # A cell counts as isolated only if chance would isolate it less often than this.
_ISLAND = 0.2  # The mixing of an isolated cell's neighbours. On the fringe of a mixed cloud it is higher.
_CUT_OFF = 0.05  # Good integrations leave islands with a shore, and hardly any that mix less than this.
_MOST_FOLLOWED = 200  # Isolated cells whose neighbours are searched in turn; they estimate a share.


def cells_on_islands(mixing: Mixing) -> tuple[Array, float]:
    """Estimate each group's cells on islands, and how many of them all are cut off from other batches."""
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
    around, weights = foreign / chance[own[followed]], mixing.weights[followed] * step
    counts = np.minimum(np.bincount(own[followed], weights * (around <= _ISLAND), len(sizes)), sizes)
    if counts.sum() <= NEIGHBORS:  # Too few to fill a neighbourhood.
        return np.zeros(len(sizes)), 0.0
    return counts, float(weights @ (around <= _CUT_OFF))
