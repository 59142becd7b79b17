"""Gene sets in the forms that users have them, matched to the features of an object."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scpca_ext._methods.stats.flags import FAMILIES
from scpca_ext._util.arguments import as_list
from scpca_ext._util.arrays import is_among
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from .annotations import column, feature_namings
from .selection import aligned_mask

GeneSets: TypeAlias = Mapping[str, Any] | pd.DataFrame | str | PathLike[str] | Sequence[str]

# Of decoupler's networks, and of OmniPath's MSigDB.
_TABLE_COLUMNS = ("source", "target"), ("geneset", "genesymbol")


@dataclass(frozen=True)
class Membership:
    """Named sets, and the weight of each feature in each; zero outside it."""

    names: Array
    weights: sparse.csr_array
    labels: Array
    """The features, as the sets name them."""


def read_gene_sets(
    adata: AnnData, gene_sets: GeneSets, genes: Any, positions: Array, gene_symbols: str | None
) -> Membership:
    """Match sets to the rows of `genes.var`, which lie at `positions` in `adata.var`, or at -1."""
    namings = feature_namings(genes, gene_symbols)
    if isinstance(gene_sets, PathLike) or (isinstance(gene_sets, str) and gene_sets.lower().endswith(".gmt")):
        gene_sets = _read_gmt(Path(gene_sets).expanduser())
    if not isinstance(gene_sets, Mapping | pd.DataFrame):
        names = as_list(gene_sets)
        masks = [aligned_mask(column(adata, "var", n), adata.var_names, f"var[{n!r}]") for n in names]
        members = np.array(masks, bool).reshape(len(names), adata.n_vars)[:, positions] & (positions >= 0)
        return Membership(np.array(names, object), sparse.csr_array(members, dtype=np.float64), namings[0])
    table = _long_table(gene_sets)
    codes, set_names = pd.factorize(table["source"])
    labels = max(namings, key=lambda names: is_among(table["target"], names).sum())
    features = pd.DataFrame({"target": labels, "feature": np.arange(len(labels))}).astype({"target": object})
    pairs = table.assign(code=codes).merge(features, on="target")
    if pairs.empty:
        raise ValueError(
            f"None of the sets' genes, such as {listing(table['target'][:3])}, is among the features, such as "
            f"{listing(labels[:3])}. Check the species, or name the `var` column that has them with `gene_symbols`."
        )
    places = pairs["code"].to_numpy(), pairs["feature"].to_numpy()
    weights = sparse.csr_array((pairs["weight"].to_numpy(), places), (len(set_names), len(labels)))
    weights.eliminate_zeros()
    return Membership(np.asarray(set_names, object), weights, labels)


def gene_families(genes: Any, gene_symbols: str | None) -> dict[str, Array]:
    """Mark the mitochondrial and the ribosomal genes, by whichever names or symbols `genes.var` has."""
    namings = np.array(feature_namings(genes, gene_symbols), object)
    distinct = set(map(str, namings.ravel()))
    found = {
        name: list(filter(re.compile(pattern).fullmatch, distinct)) for name, pattern in FAMILIES.items()
    }
    return {
        name: is_among(namings.ravel(), own).reshape(namings.shape).any(axis=0) for name, own in found.items()
    }


def _read_gmt(path: Path) -> dict[str, list[str]]:
    """Read a set from each line: its name, a description and its genes, with tabs between them."""
    sets: dict[str, list[str]] = {}
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        name, *fields = (field.strip(' "') for field in line.split("\t"))
        sets.setdefault(name, []).extend(filter(None, fields[1:]))
    if not any(sets.values()):
        raise ValueError(
            f"{path} is no GMT file: no line has a name, a description and genes, with tabs between them."
        )
    return sets


def _long_table(gene_sets: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """Give each distinct `source` and `target` a row, with its `weight`."""
    if isinstance(gene_sets, Mapping):
        for name, genes in gene_sets.items():
            if not pd.api.types.is_list_like(genes):
                raise TypeError(f"The gene set {name!r} is {genes!r}. Give each set as a list of genes.")
        rows = [
            (name, gene, genes[gene] if isinstance(genes, Mapping) else 1)
            for name, genes in gene_sets.items()
            for gene in genes
        ]
        table = pd.DataFrame(rows, columns=["source", "target", "weight"])
    elif names := next((pair for pair in _TABLE_COLUMNS if set(pair) <= set(gene_sets.columns)), None):
        source, target = (gene_sets[name] for name in names)
        table = pd.DataFrame({"source": source, "target": target, "weight": gene_sets.get("weight", 1)})
    else:
        raise ValueError(
            f"A table of gene sets needs the columns 'source' (the set) and 'target' (the gene), and this one has "
            f"{listing(gene_sets.columns)}. Rename them."
        )
    table = table.dropna(subset=["source", "target"])
    if table.empty:
        raise ValueError("`gene_sets` holds no genes. Pass a dict from each set's name to its genes.")
    weights = pd.to_numeric(table["weight"], errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(weights).all():
        raise ValueError("Some weights of the gene sets are missing or are not numbers. Remove those genes.")
    text = {name: table[name].astype(str).astype(object) for name in ("source", "target")}
    return table.assign(**text, weight=weights).drop_duplicates(["source", "target"], ignore_index=True)
