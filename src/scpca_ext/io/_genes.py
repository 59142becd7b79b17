"""The genes of many files. Their names and annotations are held once, and a file keeps a number for each."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scpca_ext._slots.matrix import FEATURE_TYPES
from scpca_ext._util import log
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

GENE_IDS = "gene_ids"  # Scanpy's name for Cell Ranger's column.


def checksum(names: Iterable[object]) -> int:
    """Sum up some names and their order."""
    return zlib.crc32("\n".join(map(str, names)).encode(errors="surrogatepass"))


@dataclass(frozen=True, eq=False)
class OwnGenes:
    """The genes of a file, and of all files that have the same."""

    places: Array
    """Each column's place in the `Catalogue`, or -1 if it is left out."""
    checksum: int
    remark: str | None
    """What the user must be told of how they were read."""
    is_nameless: bool = False

    @property
    def used(self) -> Array:
        """The places of the columns that are not left out."""
        return self.places[self.places >= 0]


class Catalogue:
    """Every gene met so far, with the columns of `var` on which all files agree."""

    def __init__(self, *, trusts_numbers: bool) -> None:
        self.trusts_numbers = trusts_numbers
        self.var = pd.DataFrame()
        """Under the names that are shown."""
        self.keys = _objects([])
        """What genes are matched by. A name that recurs within a file has a zero and a number appended."""
        self.dropped: dict[str, bool] = {}
        """The other columns of the files, and whether each holds numbers."""
        self.has_ids = False
        """Whether Cell Ranger's files are among them, which must come first."""
        self.known: dict[bytes, OwnGenes] = {}
        """By the fingerprint of a file's table."""

    def add_features(self, features: pd.DataFrame, is_used: Array, remark: str | None) -> OwnGenes:
        """Take in Cell Ranger's genes, which are matched by id."""
        self.has_ids, places = True, np.full(len(features), -1, np.int32)
        used = features[is_used]
        places[is_used] = self._merge(used.set_axis(make_index_unique(used.index)), _objects(used[GENE_IDS]))
        return OwnGenes(places, checksum(features[GENE_IDS].tolist()), remark)

    def add(self, var: pd.DataFrame) -> OwnGenes:
        """Take in an AnnData's genes, which are matched by name unless other files have brought ids."""
        remark, is_nameless = None, not self.trusts_numbers and _are_row_numbers(var.index)
        if is_nameless and (column := next((c for c in var if _are_names(var[c])), None)) is not None:
            var, is_nameless = var.set_axis(pd.Index(var[column].tolist())), False
            remark = f"Genes are numbered by row, so they were matched by var[{column!r}]"
        keys = self._ids(var) if self.has_ids else _objects(var.index)
        return OwnGenes(self._merge(var, keys), checksum(var.index.tolist()), remark, is_nameless)

    def _ids(self, var: pd.DataFrame) -> pd.Index:
        if GENE_IDS in var and (ids := _objects(var[GENE_IDS])).isin(self.keys).any():
            return ids
        by_symbol = dict(zip(self.var.index.tolist()[::-1], self.keys[::-1], strict=True))
        return _objects([by_symbol.get(name, name) for name in var.index.tolist()])

    def _merge(self, var: pd.DataFrame, keys: pd.Index) -> Array:
        if not keys.is_unique:
            turns = keys.to_series().groupby(level=0, dropna=False).cumcount().tolist()
            keys = _objects(
                [f"{key}\0{turn}" if turn else key for key, turn in zip(keys, turns, strict=True)]
            )
        if not len(self.keys):
            self.var, self.keys = var, keys
            return np.arange(len(keys), dtype=np.int32)
        places = self.keys.get_indexer(keys).astype(np.int32)
        is_new = places < 0
        ours, theirs = self.var.iloc[places[~is_new]], var[~is_new]
        lasting = [GENE_IDS, FEATURE_TYPES] if self.has_ids else []
        kept = [c for c in ours if c in lasting or (c in theirs and _are_equal(ours[c], theirs[c]))]
        for table in (ours, theirs):
            self.dropped |= {c: table[c].dtype.kind in "biuf" for c in table if c not in kept}
        self.var = self.var[kept]
        if is_new.any():
            places[is_new] = len(self.keys) + np.arange(is_new.sum())
            self.var = pd.concat([self.var, var.loc[is_new, var.columns.intersection(kept)]])
            self.keys = self.keys.append(keys[is_new])
        return places

    def joined(self, files: Mapping[Path, OwnGenes], join: str) -> Array:
        """Return the places of the genes in all files, or in any, in order of first appearance."""
        (first_path, first), *_ = (distinct := _distinct(files)).items()
        for path, own in distinct.items():
            if own.is_nameless:
                raise ValueError(
                    f"The genes of {path} are named {self._listing(own.used)}. Those are row numbers, which do not "
                    "say which genes of the other files they are. Save each file with names or ids as `var_names`."
                )
        if all(np.array_equal(own.used, first.used) for own in distinct.values()):
            return first.used
        genes = first.used
        for path, own in distinct.items():
            if not (is_shared := np.isin(genes, own.used)).any():
                raise ValueError(
                    f"{path} shares no genes with the files before it: it has {self._listing(own.used)}, and "
                    f"{first_path} has {self._listing(first.used)}. Give all files the same kind of gene names."
                )
            genes = (
                genes[is_shared] if join == "inner" else np.append(genes, own.used[~np.isin(own.used, genes)])
            )
        firsts = self.keys.get_indexer(_objects([str(key).partition("\0")[0] for key in self.keys]))
        is_in_doubt = (firsts != np.arange(len(firsts))) & np.isin(firsts, genes)
        for path, own in distinct.items():
            if len(repeated := np.unique(firsts[own.used[is_in_doubt[own.used]]])):
                raise ValueError(
                    f"{path} has several genes named {self._listing(repeated)}, so they cannot be matched with the "
                    "other files' genes. Save the files with unique names, such as Ensembl ids, as `var_names`."
                )
        return genes

    def columns(self, own: OwnGenes, genes: Array) -> Array:
        """Find a file's column for each of these genes; -1 where it has none."""
        columns = np.full(len(self.keys), -1, np.int32)
        columns[own.used] = np.flatnonzero(own.places >= 0)
        return columns[genes]

    def table(self, genes: Array) -> pd.DataFrame:
        """Return `var` for these genes."""
        var = self.var.iloc[genes].copy()
        return var.set_axis(make_index_unique(var.index)) if self.has_ids else var

    def report(self, files: Mapping[Path, OwnGenes], genes: Array) -> None:
        """Say how genes were read, and what a join dropped or filled with zeros. Losing most gets a warning."""
        for remark in dict.fromkeys(own.remark for own in files.values() if own.remark):
            log.notice(f"{remark}, in {listing((p for p, own in files.items() if own.remark == remark), 2)}.")
        if self.dropped:
            log.notice(f"The files do not agree on {listing(self.dropped, 4)} in `var`, so that is left out.")
        counts = np.zeros(len(self.keys), int)
        for own in files.values():
            counts[own.used] += 1
        partial = np.flatnonzero(counts < len(files))
        if not len(partial):
            return
        everywhere = len(counts) - len(partial)
        examples = self._listing(partial[np.argsort(-counts[partial], kind="stable")])
        found = f"Of {len(counts):,} genes, {everywhere:,} are in every file. The other {len(partial):,} "
        if everywhere == len(genes):
            found += (
                f"({examples}) are left out, and markers of rare cells may be among them. If each file's genes "
                "were filtered alone, open the unfiltered files, or pass join='outer'."
            )
        else:
            found += (
                f"({examples}) count as zero in the files that lack them, which makes a batch effect where they "
                "were not measured. join='inner' leaves them out."
            )
        if everywhere >= max(len(own.used) for own in files.values()) / 2:
            log.notice(found)
        else:
            odd = min(files, key=lambda path: (counts[files[path].used] - 1).sum())
            log.warn(
                f"{found} {odd} has the fewest in common with the rest: check that it belongs with them."
            )

    def _listing(self, places: Array) -> str:
        return listing(self.var.index[places].tolist(), 3)


def _objects(names: Iterable[object]) -> pd.Index:
    """Index names as Python's own strings, which pandas looks up far faster than Arrow's."""
    return pd.Index(np.asarray(names, object), dtype=object)


def _distinct(files: Mapping[Path, OwnGenes]) -> dict[Path, OwnGenes]:
    """Keep the first of the files that share their genes."""
    first = {own: path for path, own in reversed(list(files.items()))}
    return {path: own for path, own in files.items() if first[own] == path}


def _are_equal(ours: pd.Series, theirs: pd.Series) -> bool:
    return bool(ours.array.equals(theirs.array) or _objects(ours).equals(_objects(theirs)))


def _are_row_numbers(names: pd.Index) -> bool:
    """Tell numbering, also after genes were dropped, from Entrez ids, which start at 1 and have gaps."""
    if not (len(names) and all(str(name).isdecimal() for name in names)):
        return False
    numbers = [int(name) for name in names]
    return min(numbers) == 0 or max(numbers) <= len(numbers)


def _are_names(values: pd.Series) -> bool:
    names = _objects(values)
    return names.inferred_type == "string" and names.is_unique and not _are_row_numbers(names)
