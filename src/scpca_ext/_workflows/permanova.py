"""The entry of `tl.permanova`: the test, on values that are fit for it, and what it means in words."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import as_source
from scpca_ext._methods.counts.checks import looks_like_counts
from scpca_ext._methods.distances.geometry import EUCLIDEAN_METRICS, Points
from scpca_ext._methods.distances.inner_products import TOO_MANY
from scpca_ext._methods.distances.pairwise import require_square
from scpca_ext._methods.distances.permanova import Permanova, Test, permanova
from scpca_ext._methods.distances.plan import ConfoundedError, Plan, plan_test
from scpca_ext._methods.stats.association import require_usable
from scpca_ext._methods.stats.covariates import Covariate
from scpca_ext._slots import origin
from scpca_ext._slots.annotations import covariate, factor, only_among
from scpca_ext._slots.embedding import described, read_embedding
from scpca_ext._slots.matrix import read_matrix
from scpca_ext._slots.units import independent_units
from scpca_ext._util import log
from scpca_ext._util.types import Array, SampleKey

from .geometry import DistanceInput
from .uncorrected import Testable, testable_embedding, testable_values

_SIGNIFICANT = 0.05
_OF_ABUNDANCE = ("braycurtis", "jaccard_quantitative")
_SAME_ON_PROPORTIONS = ("hellinger", "aitchison", "jaccard", "cosine", "correlation", "jensenshannon", "ibs")
_SAME_TOTALS = 0.01  # The range of their logarithms that rounded proportions can have.


def permanova_entry(
    adata: AnnData,
    groupby: str,
    given: DistanceInput,
    covariates: list[str],
    strata: str | None,
    sample_key: SampleKey,
    n_permutations: int,
    random: np.random.Generator,
) -> dict[str, Any]:
    """Check the design, which is cheap, and only then read the distances and test them."""
    variable = covariate(adata, groupby)
    if given.representation:
        variable = only_among(variable, described(adata, given.representation).rows)
    variable = require_usable(variable)
    known = variable.known
    if given.obsp_key is not None or given.standard_metric not in EUCLIDEAN_METRICS:
        require_square(int(known.sum()), TOO_MANY)
    named = {name: covariate(adata, name) for name in covariates}
    blocks = None if strata is None else factor(adata, strata).take(known)
    samples = independent_units(adata, sample_key, variable)
    units = samples and samples.take(known)
    seed = random.integers(2**63)

    def planned(implied: list[Covariate], count: int) -> Plan:
        model = [own.take(known) for own in (named | {c.name: c for c in implied}).values()]
        return plan_test(variable.take(known), model, blocks, units, count, np.random.default_rng(seed))

    plan = planned([], n_permutations)
    testable = _testable(adata, given, groupby, len(plan.codes))
    if testable.covariates:
        try:
            plan = planned(testable.covariates, n_permutations)
        except ConfoundedError:
            removed = log.listing(c.name for c in testable.covariates)
            obstacle = (
                f"The effect of {removed} was removed from the values, and nothing of {groupby!r} can be told "
                "apart from that. Test it on the values from before."
            )
            testable = Testable(given.layer, obstacle=obstacle)
    if testable.obstacle:
        plan = planned([], 1)  # F and R² still describe the values as they are.
    used = replace(given, layer=testable.layer) if given.uses_features else given
    geometry, _ = used.read(adata, known, testable.scores)
    result = permanova(geometry, plan)

    model = list(dict.fromkeys([*covariates, *(c.name for c in testable.covariates)]))
    design = {
        "groupby": groupby,
        "covariates": model,
        "strata": strata,
        "sample_key": samples and samples.name,
    }
    entry = {
        "params": used.params(geometry) | design,
        "origin": origin.of_distances(adata, used.params(geometry), given.mask_var),
        "n_samples": int(known.sum()),
    }
    after = f" after {log.listing(model)}" * bool(model)
    found = f"{groupby!r} explains {result.location.r2:.1%}{after} (pseudo-F {result.location.statistic:.3g}"
    if testable.obstacle:
        log.warn(reason := f"There is no p-value for {groupby!r}. {testable.obstacle}")
        return entry | _withheld(_numbers(result, plan)) | {"message": f"{found}). {reason}"}

    sentences = [f"{found}, p = {result.location.pvalue:.3g}).", *_caveats(result, plan, units)]
    if testable.remark:
        log.notice(testable.remark)
        sentences.append(testable.remark)
    if relative := _on_proportions(adata, used, known, plan):
        entry["proportions"] = asdict(relative)
        sentences.append(_on_depth(groupby, result.location, relative))
    return entry | _numbers(result, plan) | {"message": " ".join(sentences)}


def _testable(adata: AnnData, given: DistanceInput, groupby: str, n_units: int) -> Testable:
    if given.obsp_key is not None or given.representation is None:
        is_euclidean = given.uses_features and given.standard_metric == "euclidean" and not given.proportions
        return testable_values(adata, given.correction(adata), given.layer, is_euclidean)
    embedding = read_embedding(adata, given.representation)
    if embedding.method == "lda" and embedding.fit.argument("groupby") == groupby:
        return Testable(obstacle="These axes were fitted to separate its groups. Test it on the PCA instead.")
    return testable_embedding(adata, embedding, embedding.leading(given.n_pcs).shape[1], n_units)


def _on_proportions(adata: AnnData, given: DistanceInput, rows: Array, plan: Plan) -> Test | None:
    """Repeat the test on proportions, if the metric sees the samples' totals and these depend on the variable."""
    metric = given.standard_metric
    if not given.uses_features or given.proportions or metric in _SAME_ON_PROPORTIONS:
        return None
    if metric not in _OF_ABUNDANCE and not looks_like_counts(read_matrix(adata, given.layer)):
        return None
    totals = given.totals(adata, rows)
    if not (np.isfinite(totals) & (totals > 0)).all():
        return None
    depths = np.log(totals)[:, None]
    if np.ptp(plan.covariates.residuals(depths)) <= _SAME_TOTALS:
        return None
    if permanova(Points(as_source(depths)), plan).location.pvalue > _SIGNIFICANT:
        return None
    return permanova(replace(given, proportions=True).read(adata, rows)[0], plan).location


def _on_depth(groupby: str, raw: Test, relative: Test) -> str:
    sentence = (
        f"The samples' totals also differ with {groupby!r}. On proportions it explains {relative.r2:.1%} "
        f"(pseudo-F {relative.statistic:.3g}, p = {relative.pvalue:.3g})."
    )
    if raw.pvalue <= _SIGNIFICANT < relative.pvalue:
        sentence += (
            " If the totals are sequencing depth, that is the result to report: pass proportions=True."
        )
        log.warn(sentence)
    return sentence


def _caveats(result: Permanova, plan: Plan, samples: Covariate | None) -> list[str]:
    sentences = []
    if samples and samples.n_levels == plan.units.n_levels == len(plan.codes):
        sentences.append(f"Each group is a single {samples.name!r}, so there are no replicates to test with.")
    elif (least := plan.arrangements.min_pvalue) > _SIGNIFICANT:
        sentences.append(f"This design cannot reach a p below {least:.2g}.")
    if result.dispersion and (pvalue := result.dispersion.pvalue) <= _SIGNIFICANT:
        sentences.append(
            f"The groups differ in spread (p = {pvalue:.3g}), which the first p-value allows for."
        )
    return sentences


def _numbers(result: Permanova, plan: Plan) -> dict[str, Any]:
    numbers = asdict(result.location) | {
        "classical_pvalue": result.classical_pvalue,
        "min_pvalue": plan.arrangements.min_pvalue,
        "n_permutations": plan.arrangements.count,
    }
    if result.dispersion:
        groups = {"groups": list(plan.variable.levels or ()), "mean_distance": result.spreads}
        numbers["dispersion"] = asdict(result.dispersion) | groups
    return numbers


def _withheld(numbers: dict[str, Any]) -> dict[str, Any]:
    blank = dict.fromkeys(["pvalue", "classical_pvalue", "min_pvalue"], np.nan) | {"n_permutations": 0}
    spread = {"dispersion": numbers["dispersion"] | {"pvalue": np.nan}} if "dispersion" in numbers else {}
    return numbers | blank | spread
