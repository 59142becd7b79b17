"""How batch and biology are laid out against each other."""

from dataclasses import dataclass

import numpy as np

from scpca_ext._methods.stats.association import associate
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._methods.stats.permutation import value_per_sample
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from .mixing import APART, FAIR_SIZE, Groups

BALANCED = 0.2  # Cramér's V, or the correlation ratio, below which a complete design counts as crossed.
_MILD = 0.4  # Below this, a design with no empty cell is called uneven, and not partly confounded.
_SIGNIFICANT = 0.01
_EXPECTED = 5  # An empty cell of the table is worth naming if chance would have put this many there.
_NAMED = 4
_PURE = 0.95  # A label with this share of its cells in one batch cannot be compared with the others.
FOLLOWING = 0.1  # With more of the cells in such labels, the labels follow batch, as clusters of uncorrected cells do.


@dataclass(frozen=True)
class Overlap:
    """A design's class, and in words what is wrong with it."""

    design: str
    is_confounded: bool = False
    """Whether batch determines biology."""
    remark: str = ""
    is_mild: bool = False
    is_uneven: bool = False
    """Whether biology is spread over the batches less evenly than by chance, and by enough to show in a plot."""


def classify(batch: Covariate, biology: Covariate) -> Overlap:
    """Classify the rows that have both values as crossed, unbalanced, nested or aliased."""
    if not (both := batch.known & biology.known).all():
        batch, biology = batch.take(both), biology.take(both)
    if batch.n_levels < 2 or biology.values.min() == biology.values.max():
        return Overlap("unbalanced", remark=f"{biology.name!r} is known for only a part of the design")
    if (per_batch := value_per_sample(biology, batch)) is not None:
        design = "aliased" if len(np.unique(per_batch.values)) == batch.n_levels else "nested"
        return Overlap(design, True, f"Each level of {batch.name!r} holds a single value of {biology.name!r}")
    if biology.levels is None:
        [effect] = associate(biology.values[:, None], [batch])
        if effect.r2[0] < BALANCED**2:
            return Overlap("crossed")
        remark = f"{batch.name!r} explains {effect.r2[0]:.0%} of the variance of {biology.name!r}"
        return Overlap("unbalanced", remark=remark, is_uneven=bool(effect.pvalues[0] <= _SIGNIFICANT))
    if value_per_sample(batch, biology) is not None:
        remark = (
            f"each level of {biology.name!r} ({listing(biology.levels, _NAMED)}) occurs in one batch only, so "
            "levels from different batches cannot be compared"
        )
        return Overlap("nested", remark=remark)
    return _classify_table(batch, biology)


def one_batch_share(batch: Covariate, labels: Covariate | None) -> float:
    """Give the share of cells whose label is nearly all from one batch. Unlabelled cells count as one more label."""
    if labels is None or labels.levels is None:
        return 0.0
    groups = Groups.of(batch.values[batch.known], labels.values[batch.known] + 1)
    totals, in_batches = groups.sizes + groups.n_others, np.bincount(groups.batches, groups.sizes)
    # Where one batch holds nearly all cells, so it does of every label.
    by_chance = 1 - in_batches[groups.batches] / in_batches.sum()
    is_pure = groups.n_others <= totals * np.minimum(1 - _PURE, APART * by_chance)
    return float(totals[is_pure].sum() / in_batches.sum())


def _classify_table(batch: Covariate, biology: Covariate) -> Overlap:
    from scipy.stats import contingency

    cells = batch.values * biology.n_levels + biology.values
    counts = np.bincount(cells, minlength=batch.n_levels * biology.n_levels).reshape(batch.n_levels, -1)
    cramers_v = contingency.association(counts, method="cramer")
    if counts.all() and cramers_v < BALANCED:
        return Overlap("crossed")
    _, pvalue, _, expected = contingency.chi2_contingency(counts, correction=False)
    is_named = cramers_v >= BALANCED or expected[counts == 0].max() >= _EXPECTED
    remarks = _absences(batch, biology, counts > 0) if is_named else []
    if not remarks and cramers_v >= BALANCED:
        row, column = np.unravel_index(np.argmax((counts - expected) ** 2 / expected), counts.shape)
        remarks = [
            f"batch {_names(batch, [row])} is {counts[row, column] / counts[row].sum():.0%} "
            f"{_names(biology, [column])}, against {counts[:, column].sum() / counts.sum():.0%} overall"
        ]
    has_own_cluster = ((np.count_nonzero(counts, axis=0) == 1) & (counts.sum(axis=0) >= FAIR_SIZE)).any()
    return Overlap(
        "unbalanced",
        remark="; ".join(remarks),
        is_mild=bool(counts.all() and cramers_v < _MILD),
        is_uneven=bool(pvalue <= _SIGNIFICANT and (cramers_v >= BALANCED or has_own_cluster)),
    )


def _absences(batch: Covariate, biology: Covariate, present: Array) -> list[str]:
    remarks = []
    if len(pure := np.flatnonzero(present.sum(axis=1) == 1)):
        levels = present.argmax(axis=1)
        held = (f"{_names(batch, [row])} ({_names(biology, [levels[row]])})" for row in pure[:_NAMED])
        more = f" and {len(pure) - _NAMED} more" * (len(pure) > _NAMED)
        noun, verb = ("batch", "holds") if len(pure) == 1 else ("batches", "each hold")
        remarks.append(f"{noun} {', '.join(held)}{more} {verb} a single level of {biology.name!r}")
    # Where a batch holds one level, it goes without saying that it lacks the others.
    lacking = present.sum(axis=0) == 1 if len(pure) else ~present.all(axis=0)
    if len(levels := np.flatnonzero(lacking)):
        where = "only one batch" if present[:, levels].sum(axis=0).max() == 1 else "only some batches"
        remarks.append(f"{_names(biology, levels)} occur{'s' * (len(levels) == 1)} in {where}")
    return remarks


def _names(factor: Covariate, codes: Array | list[np.intp]) -> str:
    return listing(map(factor.label, codes), _NAMED)
