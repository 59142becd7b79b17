"""Time every public function on small, usual and ten-times-usual input: `python -m benchmarks.scaling`."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from anndata import AnnData

import scpca_ext as sx

from .data import cells, contrast_roles
from .harness import best_time, peak_bytes, rendered, silence, table_line, write_table

SIZES = (1100, 11_000, 110_000)
N_GENES, DENSITY = 1700, 0.13

Call = Callable[[AnnData], object]
tl, get, pl = sx.tl, sx.get, sx.pl


def drawn(plot: Callable[..., object], *arguments: object) -> Call:
    return lambda adata: rendered(partial(plot, adata, *arguments))


def contrast(adata: AnnData, alpha: object = "auto") -> None:
    tl.contrastive_pca(adata, "role", target="t", background="b", alpha=alpha)


def factors(adata: AnnData) -> None:
    tl.multiomic_factors(adata, view_key="view")


CALLS: dict[str, Call] = {
    "`tl.pca_svd`": tl.pca_svd,
    "scaled and clipped": partial(tl.pca_svd, scale=True, max_value=10, key_added="other"),
    "`regress_out`, scaled and clipped": partial(
        tl.pca_svd, regress_out=["batch", "depth"], scale=True, max_value=10, key_added="other"
    ),
    "`balance_by`": partial(tl.pca_svd, balance_by="batch", key_added="other"),
    "`missing='mean'`, 2% of the entries NaN": partial(
        tl.pca_svd, layer="gaps", missing="mean", key_added="other"
    ),
    "`missing='impute'`, the same": partial(tl.pca_svd, layer="gaps", missing="impute", key_added="other"),
    "`tl.project`": lambda a: tl.project(a, a, key_added="projected"),
    "`tl.choose_n_pcs`": tl.choose_n_pcs,
    **{
        f"`tl.parallel_analysis`, {method}": partial(tl.parallel_analysis, method=method, key_added="noise")
        for method in ("edge", "permute", "gaussian", "signflip")
    },
    "`tl.pc_association`": partial(tl.pc_association, key_added="association"),
    "permuting donors": partial(tl.pc_association, sample_key="donor", key_added="association"),
    "`tl.batch_check`": lambda a: tl.batch_check(a, "batch", "cell_type"),
    "permuting 8 donors": lambda a: tl.batch_check(a, "batch", "cell_type", sample_key="donor"),
    "`pp.correct_batch`, limma": lambda a: sx.pp.correct_batch(a, "batch", keep="cell_type"),
    "`pp.correct_batch`, ComBat": lambda a: sx.pp.correct_batch(
        a, "batch", keep="cell_type", method="combat"
    ),
    "`tl.pcoa`, Bray-Curtis": tl.pcoa,
    "`tl.pcoa`, Aitchison": partial(tl.pcoa, metric="aitchison"),
    "`tl.pcoa`, cosine on 30 PCs": partial(tl.pcoa, metric="cosine", n_pcs=30),
    "`tl.permanova`, Hellinger": lambda a: tl.permanova(a, "batch", metric="hellinger", sample_key=None),
    "`tl.permanova`, Euclidean on 30 PCs": lambda a: tl.permanova(
        a, "cell_type", metric="euclidean", n_pcs=30
    ),
    "`tl.lda_scores`": lambda a: tl.lda_scores(a, "cell_type", sample_key="donor"),
    "`tl.contrastive_pca`, one alpha": partial(contrast, alpha=2),
    "`tl.contrastive_pca`, `'auto'`": contrast,
    "`tl.sparse_pca`": tl.sparse_pca,
    "`tl.nmf`": tl.nmf,
    "`tl.multiomic_factors`": factors,
    **{
        f"`get.{name}`": getattr(get, name)
        for name in ("variance", "scores", "top_loadings", "extremes", "technical_flags", "reconstruction")
    },
    "`get.view_variance`": get.view_variance,
    **{
        f"`pl.{name}`": drawn(getattr(pl, name))
        for name in (
            "scree",
            "parallel_analysis",
            "pc_association",
            "loadings",
            "pc_heatmap",
            "view_variance",
        )
    },
    **{
        f"`pl.{name}`": drawn(getattr(pl, name), "cell_type")
        for name in ("scores", "biplot", "contrast_path")
    },
    **{
        f"`pl.{name}`": drawn(getattr(pl, name), "batch", "cell_type")
        for name in ("batch_first_pca", "before_after", "overview")
    },
}
NEEDS: dict[str, Call] = {
    "`get.view_variance`": factors,
    "`pl.view_variance`": factors,
    "`pl.contrast_path`": partial(contrast, alpha=[0, 1, 10, 100]),
    "`pl.before_after`": CALLS["`pp.correct_batch`, limma"],
}


def fitted(n_cells: int) -> AnnData:
    """Return cells with a PCA and with what the other methods need."""
    adata = cells(n_cells, N_GENES, DENSITY, seed=11)
    random = np.random.default_rng(0)
    adata.obs["role"] = contrast_roles(adata)
    adata.var["view"] = np.where(np.arange(N_GENES) < 1500, "rna", "protein")
    adata.layers["gaps"] = gaps = adata.X.copy()
    gaps.data[random.random(gaps.nnz) < 0.02] = np.nan
    tl.pca_svd(adata)
    return adata


def row(name: str, data: list[AnnData]) -> list[str]:
    for adata in data if name in NEEDS else ():
        NEEDS[name](adata)
    call = CALLS[name]
    call(data[0])  # Compiles or loads the kernels.
    seconds = [best_time(partial(call, adata))[0] for adata in data]
    peak = peak_bytes(partial(call, data[1]))
    return [name, *(f"{time:.2g} s" for time in seconds), f"{peak / 1e6:,.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument(
        "--only", default="", help="run the calls whose name contains this, and write nothing"
    )
    only = parser.parse_args().only
    silence()
    data = [fitted(size) for size in SIZES]
    header = ["call", *(f"{size:,} cells" for size in SIZES), f"peak at {SIZES[1]:,}"]
    rows = []
    for name in (name for name in CALLS if only in name):
        rows.append(row(name, data))
        print(table_line(rows[-1]), flush=True)
    if not only:
        write_table("scaling", header, rows)


if __name__ == "__main__":
    main()
