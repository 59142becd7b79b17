"""Judge `tl.integrate` beside Scanpy's Harmony.

It needs the real data sets, and scib-metrics for its last table.
"""

import numpy as np
import scanpy as sc
from anndata import AnnData

import scpca_ext as sx
from benchmarks.command import Rows
from benchmarks.integration_cases import DRAWN, OTHERS, TARGETS, mixing_and_purity

_SCIB_CELLS = 2000
_SEEDS = range(5000, 5024)


def embeddings(study: AnnData, **options: object) -> dict[str, np.ndarray]:
    sx.tl.integrate(study, "batch", **options)
    harmony = sc.pp.harmony_integrate(study, "obs.batch", out=True, dtype=np.float32, rng=0)
    return {"before": study.obsm["X_pca"], "Harmony": harmony, "ours": study.obsm["X_integrated"]}


def integration_targets() -> Rows:
    yield ["case", "measure", "before", "Harmony", "ours", "target"]
    for target in TARGETS:
        study = target.make()
        values = [target.measure(study, scores) for scores in embeddings(study, **target.options).values()]
        bound = f"{target.bound:.2f}" + " **missed**" * (not target.is_met(values[-1]))
        yield [target.name, target.measure.__name__, *(f"{value:.3f}" for value in values), bound]


def judged(study: AnnData) -> tuple[np.ndarray, np.ndarray, bool, bool]:
    """Give the mixing and the purity of each embedding, and whether ours are within their bounds."""
    mixing, purity = np.transpose([mixing_and_purity(study, scores) for scores in embeddings(study).values()])
    return mixing, purity, mixing[2] >= min(mixing[1], 0.95) - 0.03, purity[2] >= purity[1] - 0.005


def integration_others() -> Rows:
    yield ["case", "mixing before", "Harmony", "ours", "purity before", "Harmony", "ours"]
    for name, make in OTHERS.items():
        mixing, purity, is_mixed, is_pure = judged(make())
        row = [name, *(f"{value:.2f}" for value in mixing), *(f"{value:.3f}" for value in purity)]
        row[3] += " **missed**" * (not is_mixed)
        row[6] += " **missed**" * (not is_pure)
        yield row


def integration_draws() -> Rows:
    yield [
        "kind of study",
        "draws",
        "mixing missed",
        "purity missed",
        "mean purity before",
        "Harmony",
        "ours",
    ]
    for name, make in DRAWN.items():
        _, purity, *within = map(np.array, zip(*(judged(make(seed)) for seed in _SEEDS), strict=True))
        misses = (str((~is_within).sum()) for is_within in within)
        yield [name, str(len(_SEEDS)), *misses, *(f"{value:.3f}" for value in purity.mean(axis=0))]


def integration_scib() -> Rows:
    import scib_metrics as metrics
    from scib_metrics.nearest_neighbors import NeighborsResults
    from sklearn.neighbors import NearestNeighbors

    yield ["case", "embedding", "iLISI", "kBET", "cLISI", "label ASW"]
    for target in TARGETS[:5]:
        study = target.make()
        cells = np.random.default_rng(0).permutation(study.n_obs)[:_SCIB_CELLS]
        batch, label = (study.obs[name].to_numpy(str)[cells] for name in ("batch", "label"))
        for name, scores in embeddings(study).items():
            scores = scores[cells]
            distances, indices = NearestNeighbors(n_neighbors=90).fit(scores).kneighbors(scores)
            graph = NeighborsResults(indices, distances)
            values = [
                metrics.ilisi_knn(graph, batch),
                metrics.kbet(graph, batch)[0],
                metrics.clisi_knn(graph, label),
                metrics.silhouette_label(scores, label),
            ]
            yield [target.name * (name == "before"), name, *(f"{value:.2f}" for value in values)]
