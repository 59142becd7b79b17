"""A fit that chooses genes leaves what Scanpy's plot of them needs."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scpca_ext as sx
from support import quietly

COLUMNS = ["means", "dispersions", "dispersions_norm", "highly_variable"]


@pytest.fixture(scope="module")
def counts():
    return sx.datasets.mixology()[::20, :600].copy()


def test_the_columns_are_scanpys(counts):
    expected = counts.copy()
    with quietly():
        sc.pp.normalize_total(expected)
        sc.pp.log1p(expected)
        logarithms = expected.copy()
        sc.pp.highly_variable_genes(expected, n_top_genes=50)
    from_raw = counts[:, 400::-1].copy()
    from_raw.raw = counts
    cases = (
        (counts.copy(), {"normalize": "log"}),
        (logarithms, {}),
        (from_raw, {"normalize": "log", "use_raw": True}),
    )
    for adata, options in cases:
        sx.tl.pca_svd(adata, 2, n_top_genes=50, **options)
        wanted = expected.var.loc[adata.var_names, COLUMNS]
        pd.testing.assert_frame_equal(adata.var[COLUMNS], wanted, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("normalize", ["log", "shifted_clr", "pearson", "tfidf", "vst"])
def test_scanpys_plot_shows_the_score_that_decided(counts, normalize):
    adata = counts.copy()
    with quietly():
        sx.tl.pca_svd(adata, 2, normalize=normalize, n_top_genes=50, key_added="other")
        assert ("hvg" in adata.uns, "means" in adata.var) == (False, False)
        sx.tl.pca_svd(adata, 2, normalize=normalize, n_top_genes=50, mask_var=np.arange(600) > 9)
        axes = sc.pl.highly_variable_genes(adata, show=False).figure.axes[0]
    chosen, others = (points.get_offsets()[:, 1].compressed() for points in axes.collections)
    assert len(chosen) == 50
    assert chosen.min() >= others.max()
    assert adata.var["means"][:10].isna().all()
