"""Balanced accuracy, measured within batches so that knowing the batch is of no help."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .covariates import Covariate


@dataclass(frozen=True)
class Accuracy:
    """How held-out predictions agree with the classes."""

    by_class: Array
    """NaN for a class that has no predictions, or shares no batch with another that has."""
    chance: float
    """What `mean` would be if, within each batch, the predictions had nothing to do with the classes."""
    confusion: Array
    """True classes in rows."""

    @property
    def mean(self) -> float:
        """Over the classes that have an accuracy, or NaN."""
        return np.nan if np.isnan(self.by_class).all() else float(np.nanmean(self.by_class))


def balanced_accuracy(classes: Covariate, predicted: Array, batches: Covariate | None) -> Accuracy:
    """Score the rows that have a class and a prediction.

    A batch has the same weight for all of its classes: that of Mantel and Haenszel, which its rarest classes set.
    """
    n_classes, n_batches = classes.n_levels, batches.n_levels if batches else 1
    size = n_batches * n_classes**2
    require_memory(8 * size, f"Scoring {n_classes:,} classes in {n_batches:,} batches", "Merge some classes.")
    entries = (classes.values + (batches.values * n_classes if batches else 0)) * n_classes + predicted
    scored = entries[classes.known & (predicted >= 0)]
    tables = np.bincount(scored, minlength=size).reshape(n_batches, n_classes, n_classes)
    counts, confusion = tables.sum(axis=2), tables.sum(axis=0)
    is_present = counts > 0
    harmonic = np.maximum(is_present.sum(axis=1) - 1, 0) / nonzero((is_present / nonzero(counts)).sum(axis=1))
    weights = is_present * harmonic[:, None]
    if not (is_scored := weights.any(axis=0)).any():
        return Accuracy(np.full(n_classes, np.nan), 1 / n_classes, confusion)
    weights /= nonzero(weights.sum(axis=0))
    by_class = (weights * tables.diagonal(axis1=1, axis2=2) / nonzero(counts)).sum(axis=0)
    guesses = tables.sum(axis=1) * is_scored
    chance = (weights * guesses / nonzero(guesses.sum(axis=1))[:, None]).sum() / is_scored.sum()
    return Accuracy(np.where(is_scored, by_class, np.nan), float(chance), confusion)
