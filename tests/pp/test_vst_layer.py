import numpy as np
import pytest
from scipy import sparse

import scpca_ext as sx
from support import assert_columns_close, numpy_pca, refused


@pytest.fixture
def bulk():
    cells = sx.datasets.simulate_cells(3000, 500, n_donors=12, batch_effect=0.5)
    cells.obs["condition"] = (cells.obs["donor"].cat.codes // 6).map({0: "control", 1: "case"})
    sx.pp.highly_variable_genes(cells, 50)
    return sx.pp.pseudobulk(cells, "donor")


def test_sums_do_not_inherit_the_variable_genes_of_cells(bulk):
    sx.tl.pca_svd(bulk, normalize="vst")
    assert bulk.varm["PCs"].any(axis=1).sum() > 400


def test_the_layer_holds_the_values_of_the_fit(bulk):
    sx.tl.pca_svd(bulk, 3, normalize="vst", n_top_genes=100)
    sx.pp.vst(bulk)
    expected = numpy_pca(bulk.layers["vst"][:, bulk.var["highly_variable"]], 3)
    assert_columns_close(bulk.obsm["X_pca"], expected.scores, 1e-5)
    abundant = bulk.X.min(axis=0) > 200
    logs = np.log2(bulk.X[:, abundant] / bulk.obs[["pca_size"]].to_numpy())
    np.testing.assert_allclose(bulk.layers["vst"][:, abundant], logs, atol=0.3)


def test_bulk_counts_are_corrected_by_way_of_the_layer(bulk):
    sx.tl.pca_svd(bulk, normalize="vst", n_top_genes=100)
    with refused(bulk, ValueError, "raw counts.*pp.vst.*check_scale=False"):
        sx.pp.correct_batch(bulk, "batch", keep="condition")
    sx.pp.vst(bulk)
    sx.pp.correct_batch(bulk, "batch", keep="condition", layer="vst")
    before, after = sx.get.before_after(bulk, "batch", "condition")["mixing"]
    assert before < 0.1 < 0.9 < after
    sx.tl.pca_svd(bulk, layer="corrected")
    assert bulk.varm["PCs"].any(axis=1).sum() == 100
    assert sx.get.pc_association(bulk, "batch")["r2"].iloc[0] < 0.01


def test_fractional_counts_are_refused_and_large_logarithms_are_not():
    cells = sx.datasets.mixology()
    counts, random = cells.X, np.random.default_rng(0)
    cells = cells[:, np.asarray((counts > 0).mean(axis=0)).ravel() < 0.6].copy()
    cells.X.data *= random.uniform(0.8, 1, cells.X.nnz)
    with refused(cells, ValueError, "raw counts"):
        sx.pp.correct_batch(cells, "batch")
    cells.X = sparse.csr_matrix(np.log2(1 + 300 * cells.X.toarray()))
    assert cells.X[:100].max() > 10
    sx.pp.correct_batch(cells, "batch")


def test_whole_numbers_are_corrected_on_request(bulk):
    sx.pp.correct_batch(bulk, "batch", check_scale=False)
    means = bulk.to_df("corrected").groupby(bulk.obs["batch"], observed=True).mean()
    np.testing.assert_allclose(means.iloc[0], means.iloc[1], atol=1e-8)
