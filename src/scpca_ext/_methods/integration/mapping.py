"""Move new samples onto a reference that stays where it is."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._util.types import Array

from .fit import integrate
from .groups import even_sample

_LANDMARKS = 5_000  # Enough for the mean of a state with 1% of the cells, in a megabyte.


@dataclass(frozen=True)
class Mapped:
    """A query's scores in the reference's space."""

    scores: Array
    moved: Array
    shifts: Array
    """As in `Integration`."""


def map_query(
    reference: Array, scores: Array, batch: Array | None = None, levels: tuple[Array, Array] | None = None
) -> Mapped:
    """Integrate the query's batches with a sample of the reference, which counts as one batch and does not move.

    `levels` are the codes of the protected levels in the reference and in the query, with higher ones for levels that
    the reference lacks.
    """
    known, own = levels or (np.zeros(len(reference), np.int32), None)
    kept = even_sample(np.arange(len(reference)), known, _LANDMARKS, np.random.default_rng(0))
    batch = np.zeros(len(scores), int) if batch is None else batch
    joint = integrate(
        np.vstack([reference[kept].astype(scores.dtype), scores]),
        np.concatenate([np.zeros(len(kept), int), batch.astype(int) + 1]),
        None if own is None else np.concatenate([known[kept], own]),
        random=np.random.default_rng(0),
        is_anchored=True,
    )
    return Mapped(joint.scores[len(kept) :], joint.moved[len(kept) :], joint.shifts[1:])
