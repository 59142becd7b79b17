"""What follows from the graph: `python -m benchmarks.graph_uses`, and `--write` puts the tables in the docs.

Leiden's clusters of real cells, on our graph and on Scanpy's; and the memory from files to a graph (Linux only).
"""

import json
import sys

import numpy as np
import scanpy as sc
from anndata import read_h5ad
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import scpca_ext as sx

from . import pipelines
from .data import KANG
from .disk import in_fresh_process
from .graph import variable_genes_file
from .harness import silence, table_line, write_table

_SEEDS = 5
_FROM_FILES = """
import json, time
def step(name, call):
    start, result = time.perf_counter(), call()
    held = result or adata
    arrays = [*held.obsm.values(), *(part for graph in held.obsp.values() for part in (graph.data, graph.indices))]
    print(json.dumps([name, time.perf_counter() - start, peak(), sum(array.nbytes for array in arrays)]))
    return result
adata = step("`io.open_files`: 2,000,000 cells x 2,000 genes", lambda: sx.io.open_files({paths}))
step("`tl.pca_svd`", lambda: sx.tl.pca_svd(adata, **{options}))
step("`tl.integrate`", lambda: sx.tl.integrate(adata, "batch"))
step("`pp.neighbors`", lambda: sx.pp.neighbors(adata, key="integrated"))
"""


def clusters() -> list[list[str]]:
    pipelines.ours(adata := read_h5ad(KANG), "condition", **pipelines.SCALED)
    graphs = {
        "ours": lambda seed: sx.pp.neighbors(adata, key="integrated", rng=seed),
        "Scanpy's": lambda seed: sc.pp.neighbors(adata, use_rep="X_integrated", random_state=seed),
    }
    rows = [["graph", "adjusted Rand index", "normalised mutual information"]]
    for name, build in graphs.items():
        found = []
        for seed in range(_SEEDS):
            build(seed)
            sc.tl.leiden(adata, resolution=0.5, flavor="igraph", n_iterations=2, random_state=seed)
            labels = adata.obs["cell_type"], adata.obs["leiden"]
            found.append([adjusted_rand_score(*labels), normalized_mutual_info_score(*labels)])
        rows.append(
            [name, *(f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for own in np.array(found).T)]
        )
    return rows


def from_files() -> list[list[str]]:
    paths = [str(variable_genes_file(1_000_000, seed)) for seed in range(2)]
    printed = in_fresh_process(
        _FROM_FILES.format(paths=paths, options=pipelines.COUNTS_TO_PCS | pipelines.SCALED)
    )
    return [["step", "time", "peak memory of the process so far", "beside the outputs"]] + [
        [name, f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", f"{(peak - outputs) / 1e9:.2f} GB"]
        for name, seconds, peak, outputs in map(json.loads, printed.splitlines())
    ]


def main() -> None:
    silence()
    for measure in [clusters] * KANG.exists() + [from_files]:
        print(*map(table_line, table := measure()), sep="\n")
        if "--write" in sys.argv:
            write_table(f"graph_{measure.__name__}", table[0], table[1:])


if __name__ == "__main__":
    main()
