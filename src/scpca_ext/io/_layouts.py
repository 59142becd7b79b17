"""The layouts that omics programs write, and the rows in them that are not features."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._util.arguments import require_choice
from scpca_ext._util.log import listing, notice, warn

_RANKS = {name[0]: name for name in ("domain", "kingdom", "phylum", "class", "order", "family", "genus")}
_RANKS |= {"s": "species", "t": "strain"}
_WHOLE = 0.99  # A rank with this share of each sample lacks only rounding and traces.


@dataclass(frozen=True)
class Layout:
    """A program's table. Patterns see the first rows, with tabs between the cells."""

    name: str = ""
    mark: str = "(?!)"  # Recognises the file, at the start of a line.
    header: str = "(?!)"  # The header's start, where it cannot be found as in any table.
    titles: tuple[str, ...] = ()  # Stand in for a header that the program does not write.
    samples: tuple[str, ...] = ()  # The first pattern that matches chooses the columns of measurements.
    flags: tuple[str, ...] = ()  # Columns that mark features with "+".
    tallies: tuple[str, ...] = ()  # Rows that count what is in no feature.
    note: str = ""
    if_empty: str = "Check `sep` and `header_line`."


_HTSEQ = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_QUANTITIES = ("LFQ.intensity", r"Reporter.intensity.corrected(?=.\d+\W)", "Reporter.intensity.corrected")
_CHANNELS = ("^Intensity (?P<sample>[LMH] (?!.*___).+)", "^Intensity (?P<sample>[LMH])$")
_FLAGS = ("Reverse", "Decoy", "Potential contaminant", "Contaminant", "Only identified by site")
LAYOUTS = (
    Layout("HTSeq", tallies=tuple(start + name for name in _HTSEQ for start in ("__", "X__", ""))),
    Layout(
        "STAR",
        r"\AN_unmapped(\t\d+)\1\1$|gene_id\t.*\tunstranded\tstranded_first",
        titles=("gene", "unstranded", "forward", "reverse"),
        samples=("^unstranded$",),
        tallies=("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),
        note="For a stranded library, choose its strand with `columns`.",
    ),
    Layout("featureCounts", r"Geneid\tChr\tStart\tEnd\tStrand\tLength\t"),
    GCT := Layout("GCT", r"\A#1\.[23]\t*\n\d+\t\d+"),
    Layout("GEO series matrix", "!series_matrix", r"ID_REF\t", if_empty="See GEO's supplementary files."),
    MOTHUR := Layout("mothur", r"label\t[Gg]roup\tnum", note="Only the rows of the first label are read."),
    METAPHLAN := Layout(
        "MetaPhlAn",
        r"#mpa_v|#?clade_name\t|[kd]__\w+\t(?s:.*)\|p__",
        r"#?clade_name\t",
        samples=("^relative_abundance$",),
        tallies=("UNKNOWN", "UNCLASSIFIED", "unclassified"),
    ),
    Layout("MaxQuant SILAC", r".*\tRatio H/L\t", samples=_CHANNELS, flags=_FLAGS),
    Layout(
        "MaxQuant",
        r"(Majority.p|P)rotein.IDs\t|Sequence\tN-term cleav|Proteins\tPositions within|.*\tLFQ.intensity.",
        samples=tuple(f"^{kind}[ .](?!.*___)(?P<sample>.+)" for kind in (*_QUANTITIES, "Intensity")),
        flags=_FLAGS,
        note="Decoys and contaminants are kept, and marked in `var`. A zero means not quantified.",
    ),
    QIIME := Layout("QIIME 2 metadata", r"#q2:|#Sample ?ID\t", r"(?i)(#?sample[ -]?id|id|sample_name)\t"),
)


def layout_of(start: str) -> Layout:
    """Find the layout of a file from its first rows."""
    return next((known for known in LAYOUTS if re.search(f"(?m)^(?:{known.mark})", start)), Layout())


def features_only(adata: AnnData, layout: Layout, rank: str | None, file: str) -> AnnData:
    """Move a program's tallies to `obs`, leave out totals and repeated ranks, and say so."""
    if layout.name:
        aside = listing([*adata.var, *adata.obs])
        notice(f"{file} has the layout of {layout.name}. Annotations set aside: {aside}. {layout.note}")
    for known in (known for known in LAYOUTS if known.tallies):
        found = adata.var_names[is_tally := adata.var_names.isin(known.tallies)]
        # Alone, a plain word such as "ambiguous" may be a feature's name.
        if len(found) and (known is layout or any("_" in name for name in found)):
            obs = adata.obs.assign(**dict(zip(found, adata.X[:, is_tally].T, strict=True)))
            adata = AnnData(adata.X.compress(~is_tally, axis=1), obs=obs, var=adata.var[~is_tally].copy())
            notice(f"{known.name}'s tallies are not features, and are in `obs`: {listing(found)}.")
    adata = adata[:-1].copy() if _ends_with_total(adata.obs_names, adata.X) else adata
    adata = adata[:, :-1].copy() if _ends_with_total(adata.var_names, adata.X.T) else adata
    return _of_one_rank(adata, rank) if layout is METAPHLAN or rank else adata


def _ends_with_total(names: pd.Index, values: np.ndarray) -> bool:
    if len(names) < 3 or names[-1].lower().rstrip(":") not in {"total", "sum", "totals", "grand total"}:
        return False
    sums, given = np.nansum(values[:-1], axis=0), ~np.isnan(values[-1])
    if is_total := bool(given.any()) and np.allclose(sums[given], values[-1, given], rtol=1e-3):
        warn(f"{names[-1]!r} is the sum of the others, and was left out.")
    return is_total


def _of_one_rank(adata: AnnData, rank: str | None) -> AnnData:
    """Keep one rank of a table of every clade: by default, the deepest that holds all of each sample."""
    ranks = adata.var_names.str.extract(r"(?:^|\|)(\w)__[^|]*$", expand=False).map(_RANKS)
    sums = {name: np.nansum(adata.X[:, ranks == name], axis=1) for name in _RANKS.values() if name in ranks}
    whole = _WHOLE * np.max([*sums.values(), np.zeros(adata.n_obs)], axis=0)
    rank = rank or max(reversed(sums), key=lambda name: (sums[name] >= whole).sum(), default=None)
    if not rank:
        return adata
    require_choice("rank", rank, [None, *sums])
    notice(f"Each rank repeats the whole, so only {rank!r} is kept. `rank` chooses from {listing(sums)}.")
    return adata[:, ranks == rank].copy()
