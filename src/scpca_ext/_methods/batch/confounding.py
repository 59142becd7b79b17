"""How batch and biology are laid out against each other."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scpca_ext._methods.stats.association import associate
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._methods.stats.permutation import value_per_sample
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

BALANCED = 0.2  # Cramér's V, or the correlation ratio, below which a complete design counts as crossed.
_MILD = 0.4
_NAMED = 4


@dataclass(frozen=True)
class Layout:
    """A design's class, and in words what is wrong with it."""

    design: str
    is_confounded: bool = False
    """Whether batch determines biology."""
    remark: str = ""
    is_mild: bool = False


def classify(batch: Covariate, biology: Covariate) -> Layout:
    """Classify complete covariates as crossed, unbalanced, nested or aliased."""
    if (per_batch := value_per_sample(biology, batch)) is not None:
        design = "aliased" if len(np.unique(per_batch.values)) == batch.n_levels else "nested"
        return Layout(design, True, f"Each level of {batch.name!r} holds a single value of {biology.name!r}")
    if biology.levels is None:
        r2 = associate(biology.values[:, None], [batch])[0].r2[0]
        if r2 < BALANCED**2:
            return Layout("crossed")
        return Layout(
            "unbalanced", remark=f"{batch.name!r} explains {r2:.0%} of the variance of {biology.name!r}"
        )
    if value_per_sample(batch, biology) is not None:
        remark = (
            f"each level of {biology.name!r} ({listing(biology.levels, _NAMED)}) occurs in one batch only, so "
            "levels from different batches cannot be compared"
        )
        return Layout("nested", remark=remark)
    counts = sparse.csr_array(batch.indicators().T @ biology.indicators()).toarray()
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    cramers_v = np.sqrt(((counts - expected) ** 2 / expected).sum() / counts.sum() / (min(counts.shape) - 1))
    if counts.all() and cramers_v < BALANCED:
        return Layout("crossed")
    remarks = (
        _gaps(batch, biology, counts > 0) if cramers_v >= BALANCED or expected[counts == 0].max() >= 5 else []
    )
    if not remarks and cramers_v >= BALANCED:
        row, column = np.unravel_index(np.argmax((counts - expected) ** 2 / expected), counts.shape)
        remarks = [
            f"batch {_names(batch, [row])} is {counts[row, column] / counts[row].sum():.0%} "
            f"{_names(biology, [column])}, against {counts[:, column].sum() / counts.sum():.0%} overall"
        ]
    return Layout("unbalanced", remark="; ".join(remarks), is_mild=counts.all() and cramers_v < _MILD)


def _gaps(batch: Covariate, biology: Covariate, present: Array) -> list[str]:
    remarks = []
    if len(pure := np.flatnonzero(present.sum(axis=1) == 1)):
        held = (
            f"{_names(batch, [row])} ({_names(biology, [present[row].argmax()])})" for row in pure[:_NAMED]
        )
        more = f" and {len(pure) - _NAMED} more" * (len(pure) > _NAMED)
        verb = "holds" if len(pure) == 1 else "each hold"
        remarks.append(
            f"batch{'es' * (len(pure) > 1)} {', '.join(held)}{more} {verb} a single level of {biology.name!r}"
        )
    # Where a batch holds one level, it goes without saying that it lacks the others.
    lacking = ~present[present.sum(axis=1) > 1].all(axis=0) if not len(pure) else present.sum(axis=0) == 1
    if len(levels := np.flatnonzero(lacking)):
        where = "only one batch" if present[:, levels].sum(axis=0).max() == 1 else "only some batches"
        remarks.append(f"{_names(biology, levels)} occur{'s' * (len(levels) == 1)} in {where}")
    return remarks


def _names(factor: Covariate, codes: Array | list[np.intp]) -> str:
    return listing(((factor.levels or ())[code] for code in codes), _NAMED)
