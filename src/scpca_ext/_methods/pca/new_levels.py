"""Offsets for groups of new samples, such as donors, of a column that the fit regressed out."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from scpca_ext._matrix import Design, Operator, Scaling, Source, dense, explaining_nonfinite
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._util.types import Array

from .transfer import Reference, some_rows

_MANY_ROWS = 30  # Fewer could be moved to fit any part of the reference.
_MATCHED_ROWS, _STEPS = 300, 8  # More of either settle a shift more exactly, and take longer.
_CLEARLY_CLOSER = 0.9  # Below this share of the distance, matching overrules the group's own mean.


@dataclass(frozen=True)
class NewLevels:
    """The groups of samples that have an unseen level; other samples are in none."""

    groups: Covariate
    scaling: Scaling
    design: Design
    """The fit's columns, and then one for each group."""

    @classmethod
    def fit(cls, source: Source, scaling: Scaling, design: Design, groups: Covariate) -> "NewLevels":
        """Take each group's mean residual as its offset, as the fit did. `design` codes it as an average level."""
        indicators, n_features = groups.indicators(), source.shape[1]
        by_group = Design(design.n_rows, indicators)
        with explaining_nonfinite(source):
            zeros = np.zeros((groups.n_levels, n_features))
            sums = Operator(source, by_group, zeros, np.ones(n_features), np.float64).sums.cross
        fitted_sums = dense(indicators.T @ design[:]) @ scaling.coefficients
        offsets = (sums - fitted_sums) / indicators.sum(axis=0)[:, None]
        return cls(
            groups,
            replace(scaling, coefficients=np.vstack([scaling.coefficients, offsets])),
            Design(design.n_rows, sparse.hstack([design[:], indicators], "csr")),
        )

    def aligned(self, scores: Array, loadings: Array, reference: Reference) -> Array:
        """Shift each group onto its nearest reference samples, where that is clearly better than its own mean.

        The mean of a group with other proportions of cell types holds biology, which must be put back.
        """
        offsets = self.scaling.coefficients[-self.groups.n_levels :]
        removed, scores = (offsets * self.scaling.varies / self.scaling.scale) @ loadings, scores.copy()
        for group, shift in enumerate(removed):
            if len(members := np.flatnonzero(self.groups.values == group)) >= _MANY_ROWS:
                matched = members[some_rows(len(members), _MATCHED_ROWS)]
                scores[members] += _best_shift(scores[matched], shift, reference)
        return scores


def _best_shift(scores: Array, removed: Array, reference: Reference) -> Array:
    """Iterate closest points (Besl and McKay 1992), from the centred and from the uncorrected scores."""

    def offsets(shift: Array) -> Array:
        return reference.neighbors(scores + shift).offsets()

    def distance(shift: Array) -> float:
        return float(np.median(np.linalg.norm(offsets(shift), axis=1)))

    def settled(shift: Array) -> Array:
        for _ in range(_STEPS):
            shift = shift - np.median(offsets(shift), axis=0) / reference.weights
        return shift

    none = np.zeros_like(removed)
    best = min(settled(none), settled(removed), key=distance)
    return best if distance(best) < _CLEARLY_CLOSER * distance(none) else none
