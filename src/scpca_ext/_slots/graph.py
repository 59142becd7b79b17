"""A neighbour graph in Scanpy's slots."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anndata import AnnData
from scipy import sparse

from scpca_ext._methods.neighbors.graph import Graph

from .call import Call
from .embedding import INTEGRATORS, Embedding
from .entries import entries_by
from .keys import checked_key, find_keys, holds_embedding

SCANPY_IGNORES_PCA = 50  # With no more features than this, Scanpy takes `X` unless told otherwise.


@dataclass(frozen=True)
class GraphKeys:
    """A graph's key in `.uns`, and its two in `.obsp`."""

    uns: str
    distances: str
    connectivities: str

    @classmethod
    def to_write(cls, adata: AnnData, key_added: str | None) -> "GraphKeys":
        """Name the slots as Scanpy does, and refuse any that holds something other than such a graph."""
        prefix = "" if key_added is None else f"{checked_key(key_added)}_"
        keys = cls(key_added or "neighbors", f"{prefix}distances", f"{prefix}connectivities")
        entry = adata.uns.get(keys.uns)
        is_graph = key_added is None or (isinstance(entry, Mapping) and "connectivities_key" in entry)
        taken = [] if is_graph or entry is None else [f"uns[{keys.uns!r}]"]
        for key in (keys.distances, keys.connectivities):
            # A lazy array's `_meta` has the type of its blocks.
            held = adata.obsp.get(key)
            if held is not None and not (is_graph and sparse.issparse(getattr(held, "_meta", held))):
                taken.append(f"obsp[{key!r}]")
        if taken:
            raise ValueError(
                f"{taken[0]} already holds something else, which `neighbors` would destroy. Pass another "
                f"`key_added`, or first run `del {', '.join(f'adata.{slot}' for slot in taken)}`."
            )
        return keys

    def write(self, call: Call, graph: Graph, params: dict[str, Any]) -> None:
        """Queue the graph."""
        call.write("obsp", self.distances, graph.distances)
        call.write("obsp", self.connectivities, graph.connectivities)
        names = {"connectivities_key": self.connectivities, "distances_key": self.distances}
        call.write("uns", self.uns, names | {"params": params, "recall": graph.recall})


def representation(adata: AnnData, embedding: Embedding) -> dict[str, str]:
    """Name the embedding for Scanpy. Its default goes unnamed, as `ingest` projects new cells only then."""
    is_default = embedding.keys.obsm == "X_pca" and adata.n_vars > SCANPY_IGNORES_PCA
    return {} if is_default else {"use_rep": embedding.keys.obsm}


def integrated_keys(adata: AnnData) -> list[str]:
    """List the keys of the stored embeddings that `tl.integrate` or, by their names, other such tools made."""
    ours = {
        find_keys(adata, key).obsm: key
        for key, _ in entries_by(adata, "integrate")
        if holds_embedding(adata, key)
    }
    return [*ours.values(), *(key for key in adata.obsm if key not in ours and INTEGRATORS.search(key))]
