"""Move new samples onto a reference that stays where it is."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._util.types import Array

from .fit import integrate
from .groups import even_sample

_LANDMARKS = 5_000  # Enough for the mean of a state with 1% of the cells, in a megabyte.


@dataclass(frozen=True)
class Reference:
    """A sample of a reference's cells, which stands in for it as one batch."""

    scores: Array
    level: Array
    """Codes of the protected levels, which are all 0 if there are none."""


@dataclass(frozen=True)
class Mapped:
    """A query's scores in the reference's space."""

    scores: Array
    moved: Array
    shifts: Array
    """As in `Integration`."""


def freeze(scores: Array, level: Array | None = None) -> Reference:
    """Keep what :func:`map_query` needs of scores that are integrated, or have only one batch."""
    level = np.zeros(len(scores), np.int32) if level is None else level
    kept = even_sample(np.arange(len(scores)), level, _LANDMARKS, np.random.default_rng(0))
    return Reference(scores[kept], level[kept])


def map_query(
    reference: Reference, scores: Array, batch: Array | None = None, level: Array | None = None
) -> Mapped:
    """Integrate the query's batches with the reference, which does not move.

    `level` has the reference's codes, and higher ones for levels that it lacks. Without it, levels are ignored.
    """
    n_known, random = len(reference.scores), np.random.default_rng(0)
    batch = np.zeros(len(scores), int) if batch is None else batch
    joint = integrate(
        np.vstack([reference.scores.astype(scores.dtype), scores]),
        np.concatenate([np.zeros(n_known, int), batch.astype(int) + 1]),
        None if level is None else np.concatenate([reference.level, level]),
        random=random,
        is_anchored=True,
    )
    return Mapped(joint.scores[n_known:], joint.moved[n_known:], joint.shifts[1:])
