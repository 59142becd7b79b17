"""The batch verdict in words: what was found, and then what to do."""

from collections.abc import Sequence

import numpy as np

from .blocs import Bloc
from .effects import SIZEABLE
from .separation import MIXED, Separation
from .verdict import BatchCheck

_NAMED_GROUPS = 3
_CLOSE = 0.15  # Groups within this of the worst one's mixing are named with it.


def explain(check: BatchCheck, component_names: Sequence[str]) -> str:
    """Give the reasons for the verdict."""
    verdict, layout = check.verdict, check.layout
    if verdict == "confounded":
        return (
            f"{layout.remark}, so no correction can separate them: removing batch would remove that biology too. "
            "Compare groups only where one batch holds both."
        )
    mixing, shares = _describe_mixing(check.separation), _describe_shares(check, component_names)
    degree = "unevenly matched" if layout.is_mild else "partly confounded"
    uneven = f"Batch and biology are {degree}: {layout.remark}." if layout.remark else ""
    if verdict == "inconclusive":
        sentences = [_why_open(check), shares, mixing]
    elif verdict == "composition differs":
        sentences = [*_describe_composition(check), mixing, _composition_advice(check)]
    elif verdict == "no batch effect":
        sentences = [mixing, _describe_no_shares(check), "No correction is needed."]
    else:
        leads_with_mixing = check.separation.is_found and verdict != "batch dominates"
        findings = [mixing, shares] if leads_with_mixing else [shares, mixing]
        sentences = [*findings, uneven, _correction_advice(check)]
    return " ".join(filter(None, [*sentences, _limits_without_labels(check), check.effects.caveat]))


def _describe_mixing(separation: Separation) -> str:
    overall = separation.mixing.overall
    if np.isnan(overall):
        return ""
    figure = f"mixing is {overall:.2f}, where 0 is apart and 1 is as mixed as chance"
    within = "" if separation.types is None else f" within each {separation.types.name!r}"
    if not separation.is_low:
        return f"The batches mix{within}: {figure}."
    if overall < 0.5:
        sentence = f"The batches do not mix{within}: {figure}."
    elif overall < MIXED and separation.is_found:
        sentence = f"The batches mix only in part{within}: {figure}."
    elif overall < MIXED:
        sentence = f"{figure.capitalize()}."
    else:
        sentence = f"Most cells mix: {figure}."
    if len(separation.unmixed):
        return f"{sentence} It is lowest for {_name_groups(separation)}."
    if separation.on_islands.any():
        count = separation.on_islands.sum()
        most = _name_group(separation, int(separation.on_islands.argmax()))
        return (
            f"{sentence} But about {count:,.0f} lie apart, among cells of their own batch, chiefly in {most}."
        )
    if separation.bloc:
        return f"{sentence} But {_describe_bloc(separation, separation.bloc)}."
    return sentence


def _describe_bloc(separation: Separation, bloc: Bloc) -> str:
    groups = separation.mixing.groups
    names = [repr(separation.batch.label(code)) for code in groups.batches[bloc.groups]]
    if len(names) > _NAMED_GROUPS:
        names[_NAMED_GROUPS:] = [f"{len(names) - _NAMED_GROUPS} more"]
    types = separation.types
    where = f"in {types.label(groups.types[bloc.groups[0]])!r}, " if types else ""
    return f"{where}batches {_and(names)} lie apart from the others ({bloc.mixing:.2f})"


def _name_groups(separation: Separation) -> str:
    values, unmixed = separation.mixing.by_group, separation.unmixed
    close = unmixed[values[unmixed] <= values[unmixed[0]] + _CLOSE]
    if separation.types is not None:  # Each type is named once, with its worst batch.
        close = close[np.sort(np.unique(separation.mixing.groups.types[close], return_index=True)[1])]
    named = close[:_NAMED_GROUPS]
    return _and([f"{_name_group(separation, group)} ({values[group]:.2f})" for group in named])


def _name_group(separation: Separation, group: int) -> str:
    groups = separation.mixing.groups
    batch = f"batch {separation.batch.label(groups.batches[group])!r}"
    return f"{separation.types.label(groups.types[group])!r} in {batch}" if separation.types else batch


def _describe_shares(check: BatchCheck, names: Sequence[str]) -> str:
    if not len(cited := check.cited_components):
        return ""
    amounts = _and([f"{check.effects.sizes[i]:.0%} of {names[i]}" for i in cited])
    if check.biology is None:
        main = "The main axis follows batch: " * (check.verdict == "batch dominates")
        return f"{main}{check.batch.name!r} explains {amounts}."
    sentence = f"Beyond {check.biology.name!r}, {check.batch.name!r} explains {amounts}."
    if check.verdict != "batch dominates":
        return sentence
    alone = check.effects.columns["batch_adj_r2"][check.effects.main]
    return f"The main axis follows batch, which on its own explains {alone:.0%} of it. {sentence}"


def _describe_no_shares(check: BatchCheck) -> str:
    if check.effects.is_sizeable.any():
        return (
            f"{check.batch.name!r} explains no more of any component than chance does with this many samples."
        )
    return f"{check.batch.name!r} explains under {SIZEABLE:.0%} of every component that matters."


def _describe_composition(check: BatchCheck) -> list[str]:
    name = check.biology.name if check.biology else ""
    detail = f": {check.layout.remark}" * bool(check.layout.remark)
    return [
        f"The batches differ in their make-up of {name!r}{detail}.",
        "Beyond that, no batch effect was found.",
    ]


def _composition_advice(check: BatchCheck) -> str:
    advice = "Do not regress batch out: that would push like samples apart."
    if check.separation.comparable < 1:
        advice += " A label found in one batch only cannot be checked: if it is a cluster, it may be a batch effect."
    return advice


def _why_open(check: BatchCheck) -> str:
    if not check.is_mostly_comparable:
        name = check.biology.name if check.biology else ""
        return (
            f"The batches cannot be compared like for like: {1 - check.separation.comparable:.0%} of the samples "
            f"have a {name!r} that no other batch has. Pass labels that the batches share, or none."
        )
    if not (samples := check.effects.permuted):
        return (
            "There are too few samples to show a batch effect or to rule one out. Keep batch in later models."
        )
    if check.effects.is_too_small:
        return (
            f"The batches differ, but {samples.n_levels} levels of {samples.name!r} are too few to tell batch from "
            f"{samples.name!r}: the smallest p that this design can reach is {check.effects.min_pvalue:.2g}."
        )
    return (
        f"The batches differ, but no more than the levels of {samples.name!r} do, so either may be the cause."
    )


def _correction_advice(check: BatchCheck) -> str:
    if not check.separation.mixing.is_fair.any():
        keep = "" if check.biology is None else f", protecting {check.biology.name!r},"
        return f"Correct for batch{keep} before plotting or clustering, and keep batch in later models."
    if not check.separation.is_low:
        return "Clusters are unlikely to split by batch, but these components will show it."
    if not check.effects.is_found.any():
        return (
            "No one component carries it, so a linear correction will not help. Integrate, and check again."
        )
    return "Integrate before clustering, for example with Harmony, and check again."


def _limits_without_labels(check: BatchCheck) -> str:
    if check.biology is not None or check.verdict == "inconclusive":
        return ""
    if check.verdict == "no batch effect":
        return "Without biology labels, a partial shift in a rare cell type cannot be seen."
    return (
        "Without biology labels, this cannot be told from batches that hold different cell types or groups."
    )


def _and(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
