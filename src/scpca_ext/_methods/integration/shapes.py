"""Do two sets of cells vary in the same directions? A shift does not change that, and another cell type does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._util.arrays import nonzero, squares
from scpca_ext._util.types import Array

from .clusters import over
from .groups import Groups

_DOUBT = 3  # Shapes count as alike until their structure is this many times what sampling gives.
_ALIKE = 0.12  # Likeness × coverage: mostly over 0.15 for two mixtures, and under 0.1 for a sorted type and a mixture.


@dataclass(frozen=True)
class Shapes:
    """The weight, mean and scatter matrix of each of several sets of points."""

    sizes: Array
    means: Array
    scatters: Array

    @classmethod
    def of_parts(cls, n_sets: int, sets: Sequence[int], moments: Sequence[Array]) -> "Shapes":
        """Add up the parts' :func:`moments`, each in its set."""
        totals = np.zeros((n_sets, *moments[0].shape))
        for index, part in zip(sets, moments, strict=True):
            totals[index] += part
        sizes, sums = totals[:, -1, -1], totals[:, -1, :-1]
        means = sums / nonzero(sizes)[:, None]
        return cls(sizes, means, totals[:, :-1, :-1] - sums[:, :, None] * means[:, None])

    def alike_peers(self, groups: Groups) -> Array:
        """Say, from 0 to 1, whether each group holds the same kinds of cells as its peers.

        It must vary in their directions, and cover much of their variance along the main ones.
        """
        rest, n_rest = (groups.over_peers(part) - part for part in (self.scatters, self.sizes))
        variances, axes = np.linalg.eigh(rest / nonzero(n_rest)[:, None, None])
        own = (axes * (self.scatters @ axes)).sum(axis=1) / nonzero(self.sizes - 1)[:, None]
        coverage = (variances * np.minimum(own, variances)).sum(axis=1) / nonzero(squares(variances))
        resemblance = np.maximum(coverage * likeness(self.scatters, rest, self.sizes, n_rest), 0)
        alike = np.maximum(over((resemblance / _ALIKE) ** 2), groups.is_anchor)
        return np.clip(groups.over_peers(alike) - alike, 0, alike)


def moments(points: Array) -> Array:
    """Return the sums of products of the points, with a constant as their last coordinate."""
    rows = np.column_stack([points, np.ones(len(points), points.dtype)])
    return rows.T @ rows


def likeness(first: Array, second: Array, n_first: Array, n_second: Array) -> Array:
    """Return the cosines of pairs of scatter matrices, less their spherical parts. It is high without evidence."""
    n_dims = first.shape[-1]

    def structure(scatters: Array) -> Array:
        traces = np.trace(scatters, axis1=1, axis2=2)[:, None, None]
        return ((scatters - traces / n_dims * np.eye(n_dims)) / nonzero(traces)).reshape(len(scatters), -1)

    first, second = structure(first), structure(second)
    doubt = _DOUBT / np.sqrt(np.maximum(n_first * n_second, 1))
    return (np.einsum("si,si->s", first, second) + doubt) / (
        np.sqrt(squares(first) * squares(second)) + doubt
    )
