from typing import Literal

import numpy as np
from anndata import AnnData

from scpca_ext._methods.neighbors.graph import neighbor_graph
from scpca_ext._slots.call import annotating
from scpca_ext._slots.embedding import Described, Embedding, described, read_embedding
from scpca_ext._slots.graph import GraphKeys, integrated_keys, representation
from scpca_ext._slots.matrix import select_cells
from scpca_ext._util import log
from scpca_ext._util.arguments import require_choice, require_count
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import DEFAULT, Array, Default, Seed

_MOST_NEIGHBORS = 1000  # The time grows with their square, and graphs in use have at most a few hundred.
_BYTES_PER_EDGE = 48


@shared_parameters
def neighbors(
    adata: AnnData,
    n_neighbors: int = 15,
    n_pcs: int | None = None,
    *,
    key: str | Default = DEFAULT,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    mask_obs: Described = DEFAULT,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Build the neighbour graph of an embedding, as `sc.pp.neighbors` does, for UMAP, Leiden and the like.

    The search is exact up to 30,000 cells. Beyond, it finds at least 95% of the true neighbours, which every call
    checks on a sample.

    Parameters
    ----------
    {adata}
    n_neighbors
        The size of a neighbourhood, from 2 to 1,000. As in Scanpy, it includes the cell itself.
    n_pcs
        How many of the embedding's leading components to use. By default, all.
    key
        The embedding: a method's name, such as `'integrated'`, a `key_added`, or any key of `obsm`. Left out, `'pca'`.
    metric
        `'euclidean'` or `'cosine'`.
    mask_obs
        The cells that can be neighbours, as a mask or a boolean `obs` column. Each other cell is joined to its
        nearest among them. Left out, those that the embedding was fitted on; `None`, all.
    key_added
        Write `uns[key_added]`, and put `key_added + '_'` before the keys of `obsp`.
    {rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes

    `obsp['distances']`
        Each cell's distances to its `n_neighbors - 1` nearest others.
    `obsp['connectivities']`
        UMAP's symmetric weights.
    `uns['neighbors']`
        Scanpy's record, and `recall`: the share of the true neighbours that were found.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.pca_svd(adata, 10, normalize="log")
    >>> sx.pp.neighbors(adata)
    >>> adata.obsp["distances"][0].nnz, adata.uns["neighbors"]["recall"]
    (14, 1.0)
    """
    with annotating("neighbours", adata, n_jobs=n_jobs, copy=copy) as call:
        require_choice("metric", metric, ("euclidean", "cosine"))
        n_neighbors = require_count(
            "n_neighbors", n_neighbors, 2, _MOST_NEIGHBORS, "as it counts the cell itself"
        )
        require_memory(
            _BYTES_PER_EDGE * n_neighbors * adata.n_obs, "The graph", "Pass a lower `n_neighbors`."
        )
        keys, embedding = GraphKeys.to_write(adata, key_added), _embedding(adata, key)
        points, members = embedding.leading(n_pcs), _members(adata, embedding, mask_obs)
        n_neighbors = _feasible(n_neighbors, adata.n_obs if members is None else len(members))
        if metric == "cosine" and len(at_zero := np.flatnonzero(~points.any(axis=1))):
            raise ValueError(
                f"The cosine distance needs a direction, but obsm[{embedding.keys.obsm!r}] is all zero for "
                f"{log.listing(adata.obs_names[at_zero], 3)}. Remove those cells, or pass metric='euclidean'."
            )

        graph = neighbor_graph(points, n_neighbors, metric, members, np.random.default_rng(rng))

        params = {"n_neighbors": n_neighbors, "method": "umap", "metric": metric, "n_pcs": points.shape[1]}
        if isinstance(rng, int | np.integer) and rng < 2**32:
            params["random_state"] = int(rng)
        keys.write(call, graph, params | representation(adata, embedding))
    return call.result


def _embedding(adata: AnnData, key: str | Default) -> Embedding:
    embedding = read_embedding(adata, "pca" if key is DEFAULT else key)
    if key is DEFAULT and (integrated := integrated_keys(adata)):
        log.notice(
            f"This graph is of the PCA in obsm[{embedding.keys.obsm!r}], and not of the integrated embedding. "
            f"For that, pass key={integrated[0]!r}."
        )
    return embedding


def _members(adata: AnnData, embedding: Embedding, mask_obs: Described) -> Array | None:
    """Locate the cells that can be neighbours, unless all can."""
    if mask_obs is not DEFAULT:
        chosen = select_cells(adata, mask_obs)
        return None if chosen is None or chosen.all() else np.flatnonzero(chosen)
    fitted = described(adata, embedding, quietly=True)
    if not fitted.n_left_out:
        return None
    log.notice(
        f"The {fitted.n_left_out:,} cells that `mask_obs` left out of uns[{embedding.keys.uns!r}] do not shape the "
        "graph: each is only joined to its nearest fitted cells. To treat all cells alike, pass mask_obs=None."
    )
    return np.asarray(fitted.rows)


def _feasible(n_neighbors: int, n_cells: int) -> int:
    if n_cells < 2:
        raise ValueError(
            f"A graph needs at least 2 cells, and there is {'one' if n_cells else 'none'} to join."
        )
    if n_neighbors <= n_cells:
        return n_neighbors
    fewer = 1 + n_cells // 2  # Scanpy's choice.
    log.notice(f"{n_cells:,} cells are too few for n_neighbors={n_neighbors}, so {fewer} are used.")
    return fewer
