"""The verdict on batch effects in an embedding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scpca_ext._matrix import least_squares
from scpca_ext._methods.stats.association import Association, associate
from scpca_ext._methods.stats.covariates import Covariate, Term, design_matrix
from scpca_ext._methods.stats.permutation import value_per_sample
from scpca_ext._methods.stats.sample_test import permute_samples
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .confounding import Layout, classify

DOMINATES = 0.5
PRESENT = 0.1
SIGNIFICANT = 0.05
_ALL_SHARED = 0.02
MATTERS = 0.01  # A component's share of the variance in all that are tested.


@dataclass(frozen=True)
class BatchCheck:
    """The verdict, in a word and in full, and its numbers as columns with one row per component."""

    verdict: str
    design: str
    message: str
    columns: dict[str, Array]
    min_pvalue: float
    is_conclusive: bool
    """False if an effect is sizeable, but not significant."""


def check_batch(
    scores: Array,
    variances: Array,
    names: Sequence[str],
    batch: Covariate,
    biology: Covariate | None,
    samples: Covariate | None,
    n_permutations: int,
    random: np.random.Generator,
) -> BatchCheck:
    """Measure batch on each component, test it, and weigh it against biology."""
    [effect] = associate(scores, [batch])
    pvalues, padj, min_pvalue, caveat = _test(scores, batch, effect, samples, n_permutations, random)
    columns = {
        "batch_r2": effect.r2,
        "batch_adj_r2": effect.adjusted_r2,
        "pvalue": pvalues,
        "padj": padj,
        "matters": variances >= MATTERS * variances.sum(),
    }
    layout = Layout("batch only")
    if biology is not None:
        columns["biology_r2"] = associate(scores, [biology])[0].r2
        if not (both := batch.known & biology.known).all():
            scores = scores[both]
            batch = batch.take(both)
            biology = biology.take(both)
        columns |= split_variance(scores, batch, biology)
        layout = classify(batch, biology)
    verdict, finding = _judge(columns, names, batch.name, min_pvalue)
    if verdict != "no batch effect" and biology is not None:
        alone = columns["batch_only"][columns["matters"]].max()
        if alone < _ALL_SHARED:
            finding += (
                f" It is nearly all shared with {biology.name!r}: batch alone explains at most {alone:.0%}."
            )
    if layout.is_confounded:
        verdict = "confounded"
        finding = f"{layout.remark}, so no correction can separate them: removing batch would remove that biology too."
    elif layout.remark:
        state = "unevenly matched" if layout.is_mild else "partly confounded"
        finding += f" Batch and biology are {state}: {layout.remark}."
    is_open = verdict == "no batch effect" and _is_large(columns).any()
    return BatchCheck(verdict, layout.design, f"{finding} {caveat}".strip(), columns, min_pvalue, not is_open)


def _test(
    scores: Array,
    batch: Covariate,
    effect: Association,
    samples: Covariate | None,
    n_permutations: int,
    random: np.random.Generator,
) -> tuple[Array, Array, float, str]:
    """Return p, p corrected for the number of components, the least p possible, and a word on the test."""
    by_rows = effect.pvalues, np.minimum(effect.pvalues * len(effect.r2), 1), 0.0
    if samples is None:
        return *by_rows, ""
    known_batch = batch.take(batch.known)
    known_samples = samples.complete().take(batch.known)
    if value_per_sample(known_samples, known_batch) is not None:
        return *by_rows, f"Each batch holds one {samples.name!r}, so rows were tested, not whole samples."
    test = permute_samples(scores, batch, samples, n_permutations, random)
    reach = f"the smallest p this design can reach is {test.min_pvalue:.2g}"
    pairs = known_samples.indicators().T @ known_batch.indicators()
    is_paired = pairs.nnz == known_samples.n_levels * known_batch.n_levels
    if is_paired and test.min_pvalue > SIGNIFICANT:
        # With every sample in every batch, differences between samples cannot pass for batch.
        return *by_rows[:2], test.min_pvalue, f"Tested by rows: by permuting {samples.name!r}, {reach}."
    return test.pvalues, test.familywise, test.min_pvalue, f"Tested by permuting {samples.name!r}; {reach}."


def _is_large(columns: dict[str, Array]) -> Array:
    return columns["matters"] & (columns["batch_adj_r2"] >= PRESENT)


def split_variance(scores: Array, batch: Covariate, biology: Covariate) -> dict[str, Array]:
    """Split each component's explained share into batch only, biology only and shared, which is signed."""
    by_batch, by_biology = associate(scores, [batch, biology])
    design = design_matrix([Term.of(batch), Term.of(biology)], [batch, biology], len(scores))
    centred = scores - scores.mean(axis=0, dtype=np.float64)
    cross = design[:].T @ centred
    total = np.einsum("ij,ij->j", centred, centred)
    explained = np.einsum("ij,ij->j", least_squares(design.gram(), cross), cross)
    joint = np.clip(explained / nonzero(total), np.maximum(by_batch.r2, by_biology.r2), 1)
    return {
        "batch_only": joint - by_biology.r2,
        "biology_only": joint - by_batch.r2,
        "shared": by_batch.r2 + by_biology.r2 - joint,
        "batch_partial_r2": _partial(joint, by_biology),
        "biology_partial_r2": _partial(joint, by_batch),
    }


def _partial(joint: Array, other: Association) -> Array:
    return np.divide(joint - other.r2, 1 - other.r2, out=np.zeros_like(joint), where=other.r2 < 1)


def _judge(columns: dict[str, Array], names: Sequence[str], batch: str, min_pvalue: float) -> tuple[str, str]:
    size, padj = columns["batch_adj_r2"], columns["padj"]
    is_large = _is_large(columns)
    found = np.flatnonzero(is_large & (padj <= SIGNIFICANT))

    def amounts(components: Array) -> str:
        strongest = np.sort(components[np.argsort(-size[components], kind="stable")][:3])
        return ", ".join(f"{size[i]:.0%} of {names[i]}" for i in strongest)

    if size[0] >= DOMINATES:
        doubt = " With so few samples, that could be chance." * bool(padj[0] > SIGNIFICANT)
        return "batch dominates", (
            f"{batch!r} explains {size[0]:.0%} of {names[0]} (adjusted R²), so the main axis follows batch.{doubt}"
        )
    if len(found):
        return (
            "batch present",
            f"{batch!r} explains {amounts(found)} (adjusted R²), but does not dominate {names[0]}.",
        )
    if is_large.any():
        why = (
            "but the samples are too few to test it" if min_pvalue > SIGNIFICANT else "which chance could too"
        )
        return "no batch effect", (
            f"None is shown: {batch!r} explains {amounts(np.flatnonzero(is_large))} (adjusted R²), {why}."
        )
    return (
        "no batch effect",
        f"{batch!r} explains under {PRESENT:.0%} of every component that matters (adjusted R²).",
    )
