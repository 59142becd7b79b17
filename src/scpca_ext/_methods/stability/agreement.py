"""How well the halves' components agree with the whole's, alone and in groups that mix."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from scpca_ext._matrix import Recipe, Source
from scpca_ext._methods.pca.fit import fit_pca
from scpca_ext._util.types import Array

from .halves import Halves, loadings_of_halves

# Two independent halves agree with a cosine of about 2c² − 1: 0.62 at the first of these, and 0.28 at the second.
STABLE, WEAK = 0.9, 0.8
_SUBSPACE = 0.85  # Above WEAK, because a group catches more by chance than one component does.
# Turning by θ mixes two components by sin²(2θ) / 2. Equal true variances mix by more in 19 of 20 studies.
_MIXED = 0.06
# Further components are fitted, with which the last ones may mix. More find larger groups, and take longer.
_BEYOND, _LEAST_FITTED = 5, 25
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Stability:
    """An entry for each component, with some beyond those that were asked for."""

    cosines: Array
    subspace_cosines: Array
    groups: Array
    """Equal for components that mix."""
    verdicts: Array
    margins: Array
    """Features x components: half the width of each loading's interval."""


def stability(
    source: Source, recipe: Recipe, n_comps: int, units: Array, n_resamples: int, random: np.random.Generator
) -> Stability:
    """Compare a PCA with those of halves of its units."""
    halves = Halves.draw(units, n_resamples, random)
    count = min(max(n_comps + _BEYOND, _LEAST_FITTED), *source.shape)
    whole = fit_pca(source, recipe, count, rng=random)
    loadings = whole.loadings.astype(np.float32)
    refits = loadings_of_halves(source, recipe, whole.matrix, halves, count, random)
    overlaps = np.array([loadings.T @ refit for refit in refits], np.float64)

    groups = _mixing_groups(overlaps**2)
    cosines, spans, squares = np.zeros(count), np.zeros(count), np.zeros(loadings.shape)
    for refit, overlap, odds in zip(refits, overlaps, halves.odds, strict=True):
        partners = _partners(overlap**2, groups)
        paired = overlap[:, partners]
        cosines += np.abs(paired.diagonal())
        spans += np.sqrt((paired**2 * (groups == groups[:, None])).sum(axis=1))
        squares += odds * (refit[:, partners] * np.copysign(1, paired.diagonal()) - loadings) ** 2
    cosines, spans = (np.minimum(total / len(refits), 1) for total in (cosines, spans))
    margins = stdtrit(halves.degrees_of_freedom, (1 + _CONFIDENCE) / 2) * np.sqrt(squares / len(refits))
    return Stability(cosines, spans, groups, _verdicts(cosines, spans, groups), margins)


def _mixing_groups(shares: Array) -> Array:
    """Join components that a half's components are blends of. A mere change of order joins none."""
    mixing = (shares @ shares.transpose(0, 2, 1)).mean(axis=0)
    return connected_components(mixing >= _MIXED, directed=False)[1]


def _partners(shares: Array, groups: Array) -> Array:
    """Give each group the half's components that hold most of it, in their order, or else those of the same rank."""
    partners = np.arange(len(groups))
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups == group)
        held = shares[members].sum(axis=0)
        best = np.argsort(-held, kind="stable")[: len(members)]
        if held[best].mean() > 0.5:  # The best of many poor matches would flatter noise.
            partners[members] = np.sort(best)
    return partners


def _verdicts(cosines: Array, spans: Array, groups: Array) -> Array:
    sizes = np.bincount(groups)
    holds = np.bincount(groups, spans) / sizes >= _SUBSPACE
    # What is left once all else is taken out always spans the same space, even if it is noise.
    is_remainder = groups == groups[-1]
    rotates = (holds & (sizes > 1))[groups] & ~is_remainder
    return np.select([rotates, cosines >= STABLE, cosines >= WEAK], ["rotates", "stable", "weak"], "noise")
