"""What several files have in common: their labels, genes and annotations."""

import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path

import anndata as ad
import pandas as pd

from scpca_ext._util import log
from scpca_ext._util.arrays import is_among
from scpca_ext._util.log import listing


def file_labels(paths: Sequence[Path]) -> list[str]:
    """Label each file by its name without the suffix, and by as many of its folders as tell all apart."""
    for parts in ([path.with_suffix("").parts for path in paths], [path.parts for path in paths]):
        for depth in range(1, max(map(len, parts)) + 1):
            if len(set(labels := ["/".join(each[-depth:]) for each in parts])) == len(paths):
                return labels
    raise AssertionError("The paths are distinct.")


def joined_genes(names: Mapping[Path, pd.Index], join: str) -> pd.Index:
    """Return the genes in all files, or in any, in order of first appearance."""
    first_path, first = next(iter(names.items()))
    if all(own.equals(first) for own in names.values()):
        return first
    shared = genes = first.unique()
    for path, own in names.items():
        known = shared if join == "inner" else genes
        if not is_among(known, own).any():
            raise ValueError(
                f"{path} shares no genes with the files before it: it has {listing(own, 3)}, and {first_path} "
                f"has {listing(first, 3)}. Give all files the same kind of gene names."
            )
        shared, genes = shared[is_among(shared, own)], genes.append(own[~is_among(own, genes)].unique())
    genes = shared if join == "inner" else genes
    for path, own in names.items():
        if len(repeated := own[own.duplicated() & is_among(own, genes)].unique()):
            raise ValueError(
                f"{path} has several genes named {listing(repeated, 3)}, so they cannot be matched with the "
                "other files' genes. Save the files with unique names, such as Ensembl ids, as `var_names`."
            )
    return genes


def report_join(names: Mapping[Path, pd.Index], genes: pd.Index) -> None:
    """Say what an inner join dropped, or an outer one filled with zeros. Losing most genes gets a warning."""
    counts = pd.concat([own.to_series() for own in names.values()]).value_counts()
    everywhere = int((counts >= len(names)).sum())
    if everywhere == len(counts):
        return
    others = "are left out" if everywhere == len(genes) else "count as zero where they are absent"
    found = f"Of {len(counts):,} genes, {everywhere:,} are in every file. The others {others}."
    if everywhere >= max(map(len, names.values())) / 2:
        log.info(found)
    else:
        odd = min(names, key=lambda path: (counts[names[path]] - 1).sum())
        log.warn(f"{found} {odd} has the fewest in common with the rest: check that it belongs with them.")


def joined_var(tables: Sequence[pd.DataFrame], genes: pd.Index) -> pd.DataFrame:
    """Keep the columns that every file has, with the same value for each gene."""
    if tables[0].index.has_duplicates and tables[0].index.equals(genes):
        tables = [table.reset_index(drop=True) for table in tables]
        return joined_var(tables, tables[0].index).set_axis(genes)
    columns = reduce(lambda known, table: known.intersection(table.columns), tables, tables[0].columns)
    stacked = pd.concat([table.loc[is_among(table.index, genes), columns] for table in tables])
    agreed = stacked.groupby(level=0).nunique(dropna=False).max() == 1
    return stacked.loc[~stacked.index.duplicated(), columns[agreed.to_numpy(bool)]].reindex(genes)


def joined_obs(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack the files' tables with all their columns. If names recur across files, all get the file's label."""
    first, *others = (table.index.unique() for table in tables.values())
    if is_repeated := first.append(others).has_duplicates:
        log.info("Some cell names are in several files, so each has got '-' and its file's label appended.")
    with warnings.catch_warnings(action="ignore"):  # Names repeated within a file are reported once, later.
        parts = {label: ad.AnnData(obs=table) for label, table in tables.items()}
        return ad.concat(parts, join="outer", index_unique="-" if is_repeated else None).obs
