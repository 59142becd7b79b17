"""Calibrate the batch verdict."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

import anndata as ad
import igraph
import numpy as np
from sklearn.neighbors import kneighbors_graph

import scpca_ext as sx
from benchmarks import batch_designs as designs
from benchmarks.command import Rows
from benchmarks.data import DATA

COLUMNS = ["data", "runs", "verdict", "mixing", "worst group", "cells in one-batch clusters"]
_PURE = 0.95


def regressed(random: np.random.Generator) -> ad.AnnData:
    return designs.fitted(designs.other_composition(random), regress_out="batch")


UNLABELLED, BY_DONOR = {"biology_key": None}, {"sample_key": "donor"}
SIMULATED: list[tuple[str, Callable[[np.random.Generator], ad.AnnData], dict, int]] = [
    ("blood, 2 random batches", designs.blood, {}, 20),
    ("blood, random batches of 90% and 10%", partial(designs.blood, shares=(0.9, 0.1)), {}, 20),
    ("blood, 10 random batches, no labels", partial(designs.blood, shares=(0.1,) * 10), UNLABELLED, 20),
    ("blood, composition only", designs.other_composition, {}, 20),
    ("the same after `regress_out`", regressed, {}, 5),
    *(
        (f"blood, PC25 moved by {size:g} SD", partial(designs.shifted, size=size, pc=25), {}, 10)
        for size in (0.5, 2, 8)
    ),
    ("blood, a type of 60 cells moved in part", partial(designs.rare_type_shifted, size=5), {}, 10),
    ("the same with no labels", partial(designs.rare_type_shifted, size=5), UNLABELLED, 10),
    ("blood, a type of 60 cells moved apart", designs.rare_type_shifted, {}, 10),
    ("the same with no labels", designs.rare_type_shifted, UNLABELLED, 10),
    ("blood, one batch 1.6 times as spread", designs.more_spread, {}, 10),
    ("blood, types moved in opposite ways", designs.opposite_shifts, {}, 10),
    ("blood, B cells of 4 of 12 plates moved", partial(designs.two_experiments, lineages="B"), {}, 10),
    ("the same for all types", partial(designs.two_experiments, lineages=""), {}, 10),
    *(
        (f"{n} donors, {name}", partial(designs.donors, n_donors=n, effect=effect), BY_DONOR, 40)
        for n, effect, name in [(6, 8, "batch effect"), (16, 0, "no effect"), (16, 8, "batch effect")]
    ),
    *((f"bulk, {n} samples, no effect", partial(designs.bulk, n_samples=n), {}, 200) for n in (6, 20, 100)),
    ("bulk, 40 samples, composition only", partial(designs.bulk, n_samples=40, uneven=True), {}, 200),
    *(
        (f"bulk, {n} samples, batch effect", partial(designs.bulk, n_samples=n, effect=0.3), {}, 200)
        for n in (6, 20, 100)
    ),
]


def leiden(scores: np.ndarray) -> np.ndarray:
    igraph.set_random_number_generator(Random(0))
    graph = igraph.Graph(len(scores), np.transpose(kneighbors_graph(scores, 15).nonzero()))
    return np.array(graph.community_leiden("modularity").membership)


def one_batch_share(adata: ad.AnnData, key: str) -> float:
    """Cluster the 15-neighbour graph, and count the cells whose cluster is nearly all from one batch."""
    clusters = leiden(adata.obsm[key])
    counts = np.zeros((clusters.max() + 1, adata.obs["batch"].nunique()))
    np.add.at(counts, (clusters, adata.obs["batch"].factorize()[0]), 1)
    return counts[counts.max(axis=1) >= _PURE * counts.sum(axis=1)].sum() / adata.n_obs


def row(name: str, studies: list[ad.AnnData], key: str = "X_pca", **options: object) -> list[str]:
    results = [
        sx.get.batch_check(a, "batch", **{"biology_key": "biology", "key": key, **options}).attrs
        for a in studies
    ]
    tally = Counter(result["verdict"] for result in results).most_common()
    verdicts = ", ".join(
        f"{verdict} {count / len(results):.0%}".removesuffix(" 100%") for verdict, count in tally
    )
    figures = [np.median([result[field] for result in results]) for field in ("mixing", "worst_mixing")]
    split = f"{one_batch_share(studies[0], key):.0%}" if studies[0].n_obs > 300 else ""
    return [name, str(len(studies)), verdicts, *("" if np.isnan(x) else f"{x:.2f}" for x in figures), split]


def integrated(adata: ad.AnnData, key: str, **options: object) -> list[ad.AnnData]:
    """Integrate with three seeds, on all cells and on a thousand."""
    studies = []
    for seed, count in product(range(3), (adata.n_obs, 1000)):
        rows = np.sort(np.random.default_rng(seed).permutation(adata.n_obs)[:count])
        study = ad.AnnData(obs=adata.obs.iloc[rows], obsm={"X_pca": adata.obsm["X_pca"][rows]})
        if key == "Harmony":
            study.obsm[key] = designs.harmonised(study, seed)
        else:
            sx.tl.integrate(study, "batch", rng=seed, key_added=key, **options)
        studies.append(study)
    return studies


def single_cell_rows(name: str, adata: ad.AnnData) -> Rows:
    yield row(name, [adata])
    adata.obs["cluster"] = leiden(adata.obsm["X_pca"]).astype(str)
    yield row("the same with its Leiden clusters as labels", [adata], biology_key="cluster")
    if adata.n_vars:
        yield row("after `regress_out`", [designs.fitted(adata.copy(), regress_out="batch")])
    for key in ("Harmony", "`tl.integrate`"):
        yield row(f"after {key}", studies := integrated(adata, key), key)
    yield row("the same with no labels", studies, key, **UNLABELLED)


def bulk_rows(name: str, adata: ad.AnnData, batch: str, biology: str) -> Rows:
    adata.obs["batch"], adata.obs["biology"] = adata.obs[batch], adata.obs[biology]
    sx.tl.pca_svd(adata)
    yield row(name, [adata])
    for method, keep in [("limma", None), ("limma", "biology"), ("combat", "biology")]:
        sx.pp.correct_batch(adata, "batch", keep=keep, method=method)
        sx.tl.pca_svd(adata, layer="corrected", key_added="after")
        yield row(f"the same after `{method}`{' with `keep`' * bool(keep)}", [adata], "after")


def study(path: Path, batch: str, biology: str = "cell_type") -> ad.AnnData:
    adata = ad.read_h5ad(path)
    adata.obs["batch"], adata.obs["biology"] = adata.obs[batch], adata.obs[biology]
    return designs.log_normalised(adata, biology) if adata.n_vars else adata


def kang_rows(folder: Path) -> Rows:
    kang = study(folder / "kang_full.h5ad", "condition")
    yield from single_cell_rows("Kang, batch = condition", kang)
    kang.obs["batch"] = kang.obs["donor"]
    yield row("Kang, batch = donor", [kang])
    kang.obs["batch"] = kang.obs["donor"].astype(str) + kang.obs["condition"].astype(str)
    yield row("Kang, batch = sample", [kang])
    yield row("after `tl.integrate`, keeping condition", integrated(kang, "ours", keep="condition"), "ours")


def real_rows(folder: Path | None) -> Rows:
    yield from single_cell_rows(
        "`mixology`, as bundled", designs.log_normalised(sx.datasets.mixology(), "cell_line")
    )
    yield from bulk_rows("`bladder`", sx.datasets.bladder(), "batch", "cancer")
    if folder:
        yield from bulk_rows("stem cells", ad.read_h5ad(folder / "stemcells.h5ad"), "study", "cell_type")
        yield from single_cell_rows(
            "`mixology`, all genes", study(folder / "mixology.h5ad", "batch", "cell_line")
        )
        yield from kang_rows(folder)
        for name in ("asap_protein", "pancreas_cepo", "cell_lines"):
            yield from single_cell_rows(f"`{name}`", study(folder / f"{name}.h5ad", "batch"))


def verdicts(only: str = "") -> Rows:
    """Make the rows on real data for `only="real"`, and otherwise the simulated ones of that name."""
    yield COLUMNS
    if only in ("", "real"):
        yield from real_rows(DATA if DATA.exists() else None)
    for name, make, options, runs in (case for case in SIMULATED if only in case[0]):
        yield row(name, [make(np.random.default_rng(1000 + run)) for run in range(runs)], **options)
