"""Studies with a known right answer for `tl.integrate`, and the measures that judge it.

A study is an AnnData with `obsm['X_pca']`, and `batch` and `label` in `obs`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
from anndata import AnnData, concat, read_h5ad
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import scpca_ext as sx

from .data import DATA

_NEIGHBORS, _PROBES = 15, 3000
NK, CD8 = "NK cells", "CD8+ T cells"


def neighbors(scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=_NEIGHBORS + 1, algorithm="brute").fit(scores)
    return search.kneighbors(scores[cells], return_distance=False)[:, 1:]


def _probes(study: AnnData) -> np.ndarray:
    return np.random.default_rng(0).permutation(study.n_obs)[:_PROBES]


def mixing_and_purity(study: AnnData, scores: np.ndarray) -> tuple[float, float]:
    """Give the neighbours from other batches, over what chance gives within a label, and those of the same label."""
    batch, label = (pd.factorize(study.obs[name])[0] for name in ("batch", "label"))
    cells, sizes = _probes(study), pd.crosstab(label, batch, normalize="index").to_numpy()
    near = neighbors(scores, cells)
    by_chance = 1 - sizes[label[cells], batch[cells]].mean()
    return (batch[near] != batch[cells, None]).mean() / by_chance, (label[near] == label[cells, None]).mean()


def mixing(study: AnnData, scores: np.ndarray) -> float:
    return mixing_and_purity(study, scores)[0]


def purity(study: AnnData, scores: np.ndarray) -> float:
    return mixing_and_purity(study, scores)[1]


def unchanged(study: AnnData, scores: np.ndarray) -> float:
    before, after = (neighbors(part, _probes(study)) for part in (study.obsm["X_pca"], scores))
    return (before[:, :, None] == after[:, None]).any(axis=2).mean()


def merged(study: AnnData, scores: np.ndarray) -> float:
    """Give the share of the neighbours of NK and CD8 T cells that are of the other of the two types."""
    side = study.obs["label"].astype(str).map({NK: 1, CD8: -1}).fillna(0).to_numpy()
    cells = np.flatnonzero(side)
    return (side[neighbors(scores, cells)] == -side[cells, None]).mean()


def with_pcs(counts: AnnData) -> AnnData:
    """Return 50 scaled PCs of log-normalised counts, on 2,000 genes where there are more."""
    n_top_genes = 2000 if counts.n_vars > 2000 else None
    sx.tl.pca_svd(counts, 50, normalize="log", n_top_genes=n_top_genes, scale=True, max_value=10)
    return AnnData(obs=counts.obs, obsm={"X_pca": counts.obsm["X_pca"]})


@cache
def counts_of(name: str) -> AnnData:
    return sx.datasets.pbmc_facs() if name == "blood" else read_h5ad(DATA / f"{name}.h5ad")


@cache
def _scores_of(name: str) -> AnnData:
    return counts_of(name) if name == "cell_lines" else with_pcs(counts_of(name).copy())


def as_study(source: AnnData, batch: object, label: object, n_pcs: int = 30) -> AnnData:
    obs = source.obs.assign(batch=pd.Categorical(np.asarray(batch, str)), label=np.asarray(label, str))
    return AnnData(obs=obs, obsm={"X_pca": source.obsm["X_pca"][:, :n_pcs].copy()})


def real(name: str, batch: str, label: str = "cell_type", n_pcs: int = 30) -> AnnData:
    """Read a data set. `batch` may name several columns, with spaces between them."""
    source = _scores_of(name)
    columns = (source.obs[column].astype(str) for column in batch.split())
    return as_study(source, ["/".join(row) for row in zip(*columns, strict=True)], source.obs[label], n_pcs)


def random_batches(n_batches: int, *, split_types: bool = False) -> AnnData:
    """Deal Kang's untreated cells to batches. The NK and CD8 T cells may each get only one of them."""
    source = _scores_of("kang_full")
    source = source[source.obs["condition"] == "ctrl"]
    batch, label = np.random.default_rng(1).integers(n_batches, size=source.n_obs), source.obs["cell_type"]
    return as_study(
        source, np.select([label == NK, label == CD8], [0, 1], batch) if split_types else batch, label
    )


def split_across_conditions(nk_in: str = "ctrl") -> AnnData:
    study = real("kang_full", "condition")
    label, is_first = study.obs["label"], study.obs["batch"] == nk_in
    return study[~((label == NK) & ~is_first | (label == CD8) & is_first)].copy()


def _refitted(counts: AnnData, cells: np.ndarray, batch: str, label: str) -> AnnData:
    part = counts[np.sort(cells)].copy()
    return as_study(with_pcs(part), part.obs[batch], part.obs[label])


def skewed(name: str, batch: str, label: str = "cell_type", seed: int = 0) -> AnnData:
    """Keep a real batch effect, and give the batches unlike make-up by losing a random share of each one's types."""
    random, counts = np.random.default_rng(seed), counts_of(name)
    pairs = counts.obs.groupby([batch, label], observed=True).ngroup().to_numpy()
    is_kept = random.random(counts.n_obs) < random.exponential(0.5, pairs.max() + 1)[pairs]
    return _refitted(counts, np.flatnonzero(is_kept), batch, label)


def lacking(name: str, batch: str, label: str = "cell_type", seed: int = 0) -> AnnData:
    """Keep a real batch effect and up to 1,000 or 4,000 cells. Each batch lacks about a quarter of the types."""
    random, counts = np.random.default_rng(seed), counts_of(name)
    pairs = counts.obs.groupby([batch, label], observed=True).ngroup().to_numpy()
    shares = random.uniform(0.1, 1, pairs.max() + 1) * (random.random(pairs.max() + 1) > 0.25)
    kept = random.permutation(np.flatnonzero(random.random(counts.n_obs) < shares[pairs]))
    return _refitted(counts, kept[: random.choice([1000, 4000])], batch, label)


def sorted_type(
    name: str, batch: str, label: str = "cell_type", seed: int = 0, *, everywhere: bool = False
) -> AnnData:
    """Reduce one real batch, or all, to one of the common types. Keep up to 1,500 or 4,000 cells."""
    random, counts = np.random.default_rng(seed), counts_of(name)
    labels, batches = (counts.obs[column].astype(str) for column in (label, batch))
    is_type = labels == random.choice(labels.value_counts().index[:6])
    is_sorted = (batches == random.choice(batches[is_type].unique())) | everywhere
    kept = random.permutation(np.flatnonzero(is_type | ~is_sorted))
    return _refitted(counts, kept[: random.choice([1500, 4000])], batch, label)


def lone_type(name: str, batch: str, label: str = "cell_type", seed: int = 0) -> AnnData:
    """Reduce a real batch to one of the common types, which the other batches then lack."""
    random, study = np.random.default_rng(seed), real(name, batch, label)
    is_type = study.obs["label"] == random.choice(study.obs["label"].value_counts().index[:6])
    is_alone = study.obs["batch"] == random.choice(study.obs["batch"][is_type].unique())
    return study[np.sort(random.permutation(np.flatnonzero(is_type == is_alone))[:4000])].copy()


def dealt(labels: np.ndarray, sizes: np.ndarray, evenness: float, random: np.random.Generator) -> np.ndarray:
    """Deal cells to batches of about these relative sizes. The lower `evenness`, the more their make-up differs."""
    batch = np.empty(len(labels), int)
    for label in np.unique(labels):
        odds = sizes * random.dirichlet(np.full(len(sizes), evenness))
        batch[labels == label] = random.choice(len(sizes), (labels == label).sum(), p=odds / odds.sum())
    return batch


def thinned(counts: AnnData, effects: list[tuple[np.ndarray, float]], random: np.random.Generator) -> AnnData:
    """Lose molecules by gene. Each effect is a grouping of the cells, and the spread of its log capture rates."""
    matrix = sparse.coo_array(counts.X)
    log_rates = np.zeros(matrix.nnz)
    for groups, spread in effects:
        codes = pd.factorize(groups)[0]
        log_rates += (
            spread * random.normal(size=(codes.max() + 1, counts.n_vars))[codes[matrix.row], matrix.col]
        )
    matrix.data = random.binomial(matrix.data.astype(int), 1 / (1 + np.exp(-log_rates - 0.5))).astype(
        np.float32
    )
    return AnnData(matrix.tocsr(), obs=counts.obs.copy())


def planted(
    sizes: list[float],
    shift: float,
    by_type: float = 0,
    evenness: float = 3,
    seed: int = 0,
    name: str = "blood",
) -> AnnData:
    """Plant batch effects in real blood cells: one on all cells of a batch, and one on each of its lineages."""
    random, counts = np.random.default_rng(seed), counts_of(name)
    counts = counts if name == "blood" else counts[counts.obs["condition"] == "ctrl"]
    label = counts.obs["cell_type"].to_numpy(str)
    batch = dealt(label, np.array(sizes), evenness, random)
    lineage = pd.factorize(counts.obs.get("lineage", counts.obs["cell_type"]))[0]
    effects = [(batch, shift), (batch * 100 + lineage, by_type)]
    return as_study(with_pcs(thinned(counts, effects, random)), batch, label)


def tumours(n_healthy: int, shift: float, seed: int = 0) -> AnnData:
    """Give each of five patients one lung cancer line, and some blood cells, which are `obs['healthy']`."""
    random, lines, blood = np.random.default_rng(seed), counts_of("mixology"), counts_of("pbmc_facs")
    lines = lines[lines.obs["batch"].astype(str).str.contains("5cl") & (lines.obs["demuxlet_class"] != "DBL")]
    blood = blood[random.permutation(blood.n_obs)[:n_healthy]]
    label = np.r_[lines.obs["cell_line"].to_numpy(str), blood.obs["lineage"].to_numpy(str)]
    batch = np.r_[pd.factorize(lines.obs["cell_line"])[0], dealt(label[lines.n_obs :], np.ones(5), 3, random)]
    study = as_study(with_pcs(thinned(concat([lines, blood]), [(batch, shift)], random)), batch, label)
    study.obs["healthy"] = np.arange(study.n_obs) >= lines.n_obs
    return study


def sorted_batch(label: str, share: float, seed: int = 0) -> AnnData:
    """Add to three batches of blood a fourth, which has only this share of the cells of one type."""
    random, counts = np.random.default_rng(seed), counts_of("blood")
    labels, batch = counts.obs["cell_type"].to_numpy(str), random.integers(3, size=counts.n_obs)
    batch[(labels == label) & (random.random(counts.n_obs) < share)] = 3
    return as_study(with_pcs(thinned(counts, [(batch, 0.6)], random)), batch, labels)


@dataclass(frozen=True)
class Target:
    name: str
    make: Callable[[], AnnData]
    measure: Callable[[AnnData, np.ndarray], float]
    bound: float
    options: dict = field(default_factory=dict)

    def is_met(self, value: float) -> bool:
        return value <= self.bound if self.measure is merged else value >= self.bound


TARGETS = [
    Target("ASAP-seq and CITE-seq proteins", partial(real, "asap_protein", "batch"), mixing, 0.85),
    Target("three pancreas studies", partial(real, "pancreas_cepo", "batch"), mixing, 0.75),
    Target("`mixology`", partial(real, "mixology", "batch", "cell_line"), mixing, 0.95),
    Target("Harmony's cell lines, 20 PCs", partial(real, "cell_lines", "batch"), mixing, 0.88),
    Target("Kang, by condition", partial(real, "kang_full", "condition"), mixing, 0.60),
    Target("Kang's untreated cells in 8 random batches", partial(random_batches, 8), unchanged, 0.99),
    Target(
        "the same in 2, NK in one and CD8 in the other",
        partial(random_batches, 2, split_types=True),
        merged,
        0.08,
    ),
    Target("that split across the two conditions", split_across_conditions, merged, 0.12),
    Target(
        'Kang\'s 16 samples, `keep="condition"`: the conditions',
        partial(real, "kang_full", "donor condition", "condition"),
        purity,
        0.92,
        {"keep": "condition"},
    ),
]
OTHERS: dict[str, Callable[[], AnnData]] = {
    "Kang, by donor": partial(real, "kang_full", "donor"),
    "Kang, by sample, 50 PCs": partial(real, "kang_full", "donor condition", "cell_type_fine", 50),
    "1,556 of Kang's cells, by sample, 10 PCs": partial(real, "kang_ifnb", "sample", n_pcs=10),
    "proteins, by assay": partial(real, "asap_protein", "assay"),
    "`mixology`, by protocol": partial(real, "mixology", "protocol", "cell_line"),
    "Kang, by condition, with unlike make-up": partial(skewed, "kang_full", "condition"),
    "proteins, with unlike make-up": partial(skewed, "asap_protein", "batch"),
    "pancreas, with unlike make-up": partial(skewed, "pancreas_cepo", "batch"),
    "`mixology`, with unlike make-up": partial(skewed, "mixology", "batch", "cell_line"),
    "blood, 4 batches": partial(planted, [1] * 4, 1),
    "blood, effects on each lineage too": partial(planted, [1] * 4, 1.5, 1),
    "blood, effects on each lineage only": partial(planted, [1] * 3, 0, 1),
    "blood, batches of 100 : 20 : 5 : 2 : 1": partial(planted, [100, 20, 5, 2, 1], 1.5, 0.5),
    "blood, batches of very different make-up": partial(planted, [1] * 5, 1, 0.3, evenness=0.4),
    "blood, 100 batches": partial(planted, [1] * 100, 1, 0.3),
    "blood, B cells only in a batch of their own": partial(sorted_batch, "CD19+ B", 1),
    "blood, half of the NK cells in a batch of their own": partial(sorted_batch, "CD56+ NK", 0.5),
    "Kang's untreated cells as 5 unlike studies": partial(
        planted, [4, 2, 2, 1, 1], 2.5, 1, 1, name="kang_full"
    ),
    "the same as 2 studies": partial(planted, [3, 1], 2.5, 0.7, 1, seed=5, name="kang_full"),
    "the same as 3 studies": partial(planted, [9, 3, 1], 2, 0.8, 1, seed=24, name="kang_full"),
    "the same as 2 milder studies": partial(planted, [1, 1], 1.5, 0.5, 2, seed=23, name="kang_full"),
    "5 patients' tumours, with 25% blood": partial(tumours, 200, 0.5),
    "the same with 13% blood, under a strong batch effect": partial(tumours, 100, 1),
    "5 patients' tumours, with 5% blood": partial(tumours, 30, 0.5),
    "5 patients' tumours, with 70% blood": partial(tumours, 1400, 1),
}


def _any_planted(seed: int) -> AnnData:
    random = np.random.default_rng(seed)
    sizes, shift, by_type = random.uniform(1, 5, random.integers(2, 7)), *random.uniform([0.3, 0], [2.5, 1])
    return planted(sizes, shift, by_type, random.choice([1, 2, 5]), seed, ("blood", "kang_full")[seed % 2])


def _any_real(make: Callable[..., AnnData], seed: int) -> AnnData:
    sets = [
        ("kang_full", "condition"),
        ("asap_protein", "batch"),
        ("pancreas_cepo", "batch"),
        ("mixology", "batch", "cell_line"),
    ]
    return make(*sets[seed % len(sets)], seed=seed)


DRAWN: dict[str, Callable[[int], AnnData]] = {
    "planted effects": _any_planted,
    "real batches of unlike make-up": partial(_any_real, skewed),
    "real batches that lack some types": partial(_any_real, lacking),
    "one cell type in real batches": partial(_any_real, partial(sorted_type, everywhere=True)),
    "a real batch of one type that the others have": partial(_any_real, sorted_type),
    "a real batch of one type that the others lack": partial(_any_real, lone_type),
    "5 patients' tumours": lambda seed: tumours((40, 100, 400, 1400)[seed % 4], seed % 3 / 2, seed),
}
