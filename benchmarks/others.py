"""Public computations with no peer that gives the same answer."""

import io
from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData

import scpca_ext as sx

from .data import cells, n_bytes
from .harness import Case, Trial


def on_fit(call: Callable[[AnnData], object], n_cells: int = 20_000) -> Trial:
    adata = cells(n_cells, 2000)
    sx.tl.pca_svd(adata)
    return Trial(partial(call, adata), {}, input_bytes=n_bytes(adata.X))


def impute() -> Trial:
    random = np.random.default_rng(0)
    values = random.normal(size=(1000, 10)) @ random.normal(size=(10, 3000)) + 2 * random.normal(
        size=(1000, 3000)
    )
    values[random.random(values.shape) < 0.2] = np.nan
    return Trial(partial(sx.tl.pca_svd, AnnData(values), missing="impute"), {}, input_bytes=values.nbytes)


def overview(adata: AnnData) -> None:
    sx.pl.overview(adata, "batch", "cell_type", return_fig=True).savefig(io.BytesIO())
    plt.close("all")


CALLS = {
    "`pca_svd`, `balance_by`": lambda a: sx.tl.pca_svd(a, balance_by="batch"),
    "`batch_check`, permuting 8 donors": lambda a: sx.tl.batch_check(
        a, "batch", "cell_type", sample_key="donor"
    ),
    "`choose_n_pcs`": sx.tl.choose_n_pcs,
    "`parallel_analysis`, 20 Gaussian draws": lambda a: sx.tl.parallel_analysis(a, method="gaussian"),
    "`parallel_analysis`, 20 sign flips": lambda a: sx.tl.parallel_analysis(a, method="signflip"),
    "`correct_batch`, ComBat": lambda a: sx.pp.correct_batch(a, "batch", method="combat"),
    "`pcoa`, Aitchison": lambda a: sx.tl.pcoa(a, metric="aitchison"),
    "`permanova`, 50 PCs": lambda a: sx.tl.permanova(a, "batch", use_rep="X_pca", metric="euclidean"),
    "`get.reconstruction`": sx.get.reconstruction,
    "`get.top_loadings`, `get.technical_flags`": lambda a: (
        sx.get.top_loadings(a),
        sx.get.technical_flags(a),
    ),
    "`pl.overview`, rendered": overview,
}
CASES = [
    *(Case(f"{name}, 20k x 2k", None, partial(on_fit, call)) for name, call in CALLS.items()),
    Case("`pca_svd`, `missing='impute'`, 1k x 3k, 20% gaps", None, impute),
]
