"""Folds for cross-validation."""

import numpy as np

from scpca_ext._util.types import Array

from .covariates import Covariate


def deal_folds(
    classes: Covariate, samples: Covariate | None, n_folds: int, random: np.random.Generator
) -> Array:
    """Deal rows, or whole samples, to the folds class by class, so that every fold has its share."""
    unit_classes = classes.values
    if samples is not None:
        unit_classes = np.ravel((samples.indicators().T @ classes.indicators()).argmax(axis=1))
    shuffled = random.permutation(len(unit_classes))
    by_class = np.argsort(unit_classes.astype(np.min_scalar_type(classes.n_levels))[shuffled], kind="stable")
    folds = np.empty(len(shuffled), np.int16)
    folds[shuffled[by_class]] = np.arange(len(folds)) % n_folds
    return folds if samples is None else folds[samples.values]
