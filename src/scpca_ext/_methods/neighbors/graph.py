"""The neighbour graph with UMAP's weights (McInnes, Healy and Melville 2018), as Scanpy computes it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from scpca_ext._util import parallel
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .exact import Found
from .search import find_all_others, find_nearest

Metric: TypeAlias = Literal["euclidean", "cosine"]
_LEAST_WIDTH = 1e-3  # UMAP's bound on a cell's bandwidth, as a share of its mean distance.
_TOLERANCE, _MOST_STEPS = 1e-6, 64
_TASK_ENTRIES = 60_000


@dataclass(frozen=True)
class Graph:
    """Each row of `distances` is in the order of nearness, and `connectivities` is symmetric."""

    distances: sparse.csr_matrix
    connectivities: sparse.csr_matrix
    recall: float


def neighbor_graph(
    points: Array, n_neighbors: int, metric: Metric, members: Array | None, random: np.random.Generator
) -> Graph:
    """Join each point to its nearest. As in UMAP, `n_neighbors` counts the point itself.

    With `members`, only the points at those positions are anyone's neighbours.
    """
    found = _search(_directions(points) if metric == "cosine" else points, n_neighbors - 1, members, random)
    distances = np.square(found.distances) / 2 if metric == "cosine" else found.distances
    logs = np.empty(distances.shape, np.float32)

    def fill(rows: slice) -> None:
        with np.errstate(divide="ignore"):
            logs[rows] = np.log1p(-_memberships(distances[rows].T)).T

    def by_rows(values: Array) -> sparse.csr_matrix:
        starts = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_matrix((values.ravel(), found.indices.ravel(), starts), (len(points),) * 2)

    parallel.run(fill, parallel.spans(len(points), _TASK_ENTRIES // n_neighbors))
    # An edge's weights a and b, one from each end, give 1 − (1 − a)(1 − b). In logarithms that is one sum.
    directed = by_rows(logs)
    forward, backward = parallel.run(lambda make: make(), [directed.sorted_indices, directed.T.tocsr])
    union = forward + backward
    np.negative(np.expm1(union.data, out=union.data), out=union.data)
    return Graph(by_rows(distances), union, found.recall)


def _search(points: Array, count: int, members: Array | None, random: np.random.Generator) -> Found:
    if members is None:
        return find_all_others(points, count, random)
    guests, hosts = np.delete(np.arange(len(points)), members), points[members]
    parts = find_all_others(hosts, count, random), find_nearest(hosts, points[guests], count, random)
    order = np.argsort(np.concatenate([members, guests]), kind="stable")
    indices = members.astype(np.int32)[np.vstack([part.indices for part in parts])]
    return Found(indices[order], np.vstack([part.distances for part in parts])[order], parts[0].recall)


def _directions(points: Array) -> Array:
    """Scale to unit length. The cosine distance is then half the squared distance."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64))
    return np.divide(points, lengths[:, None], dtype=np.result_type(points.dtype, np.float32))


def _memberships(distances: Array) -> Array:
    """Return exp(−β (d − ρ)) for each column of sorted distances, with ρ the least that is not zero.

    Those up to ρ get 1. β is such that a column sums to log₂ of the number of neighbours.
    """
    n_neighbors = len(distances) + 1
    distances = np.ascontiguousarray(distances)
    distances = (distances / nonzero(distances.sum(axis=0) / n_neighbors)).astype(np.float32, copy=False)
    gaps = np.maximum(distances - np.where(distances > 0, distances, np.inf).min(axis=0), 0)
    wanted, rates = np.float32(np.log2(n_neighbors)), np.zeros_like(gaps[0])
    # The logarithm of the sum is convex in β, so Newton's steps from zero rise to the root and never pass it.
    for _ in range(_MOST_STEPS):
        weights = np.exp(-rates * gaps)
        totals, slopes = weights.sum(axis=0), np.einsum("ij,ij->j", weights, gaps)
        excess = np.log(totals / wanted)
        if not (is_open := (excess > _TOLERANCE) & (rates < 1 / _LEAST_WIDTH)).any():
            break
        steps = excess * totals / np.maximum(slopes, 1e-30)
        rates = np.where(is_open, np.minimum(rates + steps, 1 / _LEAST_WIDTH), rates)
    return weights
