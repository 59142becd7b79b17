"""The verdict on batch effects in an embedding, from what batch explains beyond biology and from mixing."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._util.types import Array

from .confounding import Layout, classify
from .effects import DOMINATES, SIZEABLE, Effects, batch_effects
from .separation import MIXED_IN_GROUP, Separation, measure_separation

VERDICTS = (
    "confounded",
    "batch dominates",
    "batch present",
    "inconclusive",
    "composition differs",
    "no batch effect",
)
_COMPARABLE = 0.5  # Least share of cells in types that two batches have, for a clean verdict to mean much.


@dataclass(frozen=True)
class BatchCheck:
    """All the evidence."""

    batch: Covariate
    biology: Covariate | None
    layout: Layout
    effects: Effects
    separation: Separation

    @property
    def verdict(self) -> str:
        """The first of `VERDICTS` that applies."""
        if self.layout.is_confounded:
            return "confounded"
        if self.is_comparable and (self.effects.is_found.any() or self.separation.is_found):
            return "batch dominates" if self._dominates else "batch present"
        if self._is_open:
            return "inconclusive"
        return "composition differs" if self._differs_in_composition else "no batch effect"

    @property
    def is_comparable(self) -> bool:
        """Whether any biology occurs in two batches."""
        return self.separation.comparable > 0

    @property
    def is_mostly_comparable(self) -> bool:
        """Whether most does."""
        return self.separation.comparable >= _COMPARABLE

    @property
    def cited_components(self) -> Array:
        """The positions of the components that the verdict rests on, strongest first."""
        effects = self.effects
        cited = np.flatnonzero(effects.is_sizeable if self.verdict == "inconclusive" else effects.is_found)
        cited = cited[np.argsort(-effects.sizes[cited], kind="stable")]
        if self.verdict == "batch dominates":
            cited = np.r_[effects.main, cited[cited != effects.main]]
        return cited[:3]

    @property
    def _dominates(self) -> bool:
        main = {name: column[self.effects.main] for name, column in self.effects.columns.items()}
        # On an uneven design much of the share is common to both, and goes to the one with more of its own.
        leads = main["batch_adj_r2"] >= DOMINATES and main["batch_effect"] > main.get("biology_only", 0)
        return bool(
            main["batch_effect"] >= DOMINATES
            or (leads and self.effects.is_found[self.effects.main] and self.separation.is_low)
        )

    @property
    def _is_open(self) -> bool:
        if not self.is_mostly_comparable:
            return True
        if self.effects.permuted:
            return bool(self.effects.is_sizeable.any() or self.separation.is_low)
        return self.effects.is_too_small or not self.separation.mixing.overall >= MIXED_IN_GROUP

    @property
    def _differs_in_composition(self) -> bool:
        columns = self.effects.columns
        is_seen = columns["matters"] & (columns["batch_adj_r2"] - self.effects.sizes >= SIZEABLE)
        return self.layout.is_uneven or (self.layout.is_significant and bool(is_seen.any()))


def check_batch(
    scores: Array,
    variances: Array,
    batch: Covariate,
    biology: Covariate | None,
    samples: Covariate | None,
    n_permutations: int,
    random: np.random.Generator,
) -> BatchCheck:
    """Gather the evidence on one batch variable."""
    effects = batch_effects(scores, variances, batch, biology, samples, n_permutations, random)
    layout = Layout("batch only") if biology is None else classify(batch, biology)
    if not (known := batch.known).all():
        scores, batch = scores[known], batch.take(known)
        biology, samples = biology and biology.take(known), samples and samples.take(known)
    permuted = samples.complete() if samples and effects.permuted else None
    separation = measure_separation(scores, batch, biology, permuted, random)
    return BatchCheck(batch, biology, layout, effects, separation)
