import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scpca_ext as sx
from support import cells, data_file, quietly, real, refused, reloaded, to_dense

each_method = pytest.mark.parametrize("method", ["limma", "combat"])


@pytest.mark.parametrize(
    ("name", "batch", "keep", "method", "answer", "tolerance"),
    [
        ("bladderbatch", "batch", "cancer", "limma", "limma_design", 1e-8),
        ("bladderbatch", "batch", None, "limma", "limma_nodesign", 1e-8),
        ("bladderbatch", "batch", "cancer", "combat", "combat_mod", 1e-4),
        ("bladderbatch", "batch", None, "combat", "combat_nomod", 1e-4),
        ("stemcells", "study", "cell_type", "limma", "limma_design", 1e-8),
        ("stemcells", "study", "cell_type", "combat", "combat_mod", 1e-4),
        ("stemcells", "study", None, "combat", "combat_nomod", 1e-4),
    ],
)
def test_matches_r(name, batch, keep, method, answer, tolerance):
    adata, expected = real(name), pd.read_csv(data_file(f"reference/{name}.{answer}.csv"), index_col=0)
    sx.pp.correct_batch(adata, batch, keep=keep, method=method)
    np.testing.assert_allclose(
        adata[:, expected.columns].layers["corrected"], expected, atol=tolerance, rtol=0
    )


def test_limma_is_least_squares_with_sum_contrasts(store, tmp_path):
    adata = cells(n_batches=3)
    values = adata.X.toarray()
    adata.X, adata.var["highly_variable"] = store(values), np.arange(150) < 5
    adata.obs["batch"] = codes = adata.obs["batch"].cat.codes.to_numpy()
    sx.pp.correct_batch(adata, "batch", keep=["cell_type", "depth"])
    contrasts = np.array([[1, 0], [0, 1], [-1, -1]])[codes]
    design = np.c_[contrasts, pd.get_dummies(adata.obs[["cell_type", "depth"]]).to_numpy(float)]
    expected = values - contrasts @ np.linalg.lstsq(design, values, rcond=None)[0][:2]
    np.testing.assert_allclose(reloaded(adata, tmp_path, "h5ad").layers["corrected"], expected, atol=1e-6)
    np.testing.assert_array_equal(to_dense(adata.X), values)


@each_method
def test_constant_and_masked_genes_stay_and_do_not_move_the_others(method):
    plain = cells(dtype=np.float64, density=0.7)
    plain.X = plain.X.toarray()
    padded = plain.copy()
    padded.X[:, :20], padded.X[:, 20:30] = 0.7, 0
    sx.pp.correct_batch(padded, "batch", method=method)
    sx.pp.correct_batch(plain, "batch", method=method, mask_var=np.arange(150) >= 30)
    np.testing.assert_allclose(
        padded.layers["corrected"][:, 30:], plain.layers["corrected"][:, 30:], atol=1e-12
    )
    for adata in (padded, plain):
        np.testing.assert_allclose(adata.layers["corrected"][:, :30], adata.X[:, :30], atol=1e-12)


@each_method
def test_refusals(method):
    adata = cells()
    adata.obs = adata.obs.assign(one="x", condition=adata.obs["batch"] == "batch 1")
    for batch, keep in [("donor", "condition"), ("batch", "donor")]:
        with refused(adata, ValueError, "confounded.*No correction can separate"):
            sx.pp.correct_batch(adata, batch, keep=keep, method=method)
    with refused(adata, ValueError, "one level"):
        sx.pp.correct_batch(adata, "one", method=method)
    adata.X.data[-1] = np.nan
    with refused(adata, ValueError, "1 NaN"):
        sx.pp.correct_batch(adata, "batch", method=method)


def test_combat_refuses_a_batch_of_one():
    adata = cells()
    adata.obs["batch"] = ["lone"] + ["rest"] * 399
    with refused(adata, ValueError, "'lone' has one"):
        sx.pp.correct_batch(adata, "batch", method="combat")


def test_what_is_left_after_protecting_biology_is_explained():
    adata = sx.datasets.bladder()
    sx.pp.correct_batch(adata, "batch", keep="cancer")
    for layer in (None, "corrected"):
        sx.tl.pca_svd(adata, layer=layer)
        sx.tl.batch_check(adata, "batch", "cancer")
        assert adata.uns["batch_check"]["verdict"] == ("composition differs" if layer else "batch present")


@pytest.mark.parametrize("keep", [None, ["cell_type", "depth"]])
def test_combat_is_scanpys(store, keep):
    adata = cells(dtype=np.float64, density=0.7, n_batches=3)
    theirs = adata.copy()
    theirs.X = adata.X.toarray()
    adata.X = store(theirs.X)
    sx.pp.correct_batch(adata, "batch", keep=keep, method="combat")
    # Scanpy 1.11 codes a factor with one column too many, and inverts the singular design.
    coded = pd.get_dummies(adata.obs[["cell_type", "depth"]], drop_first=True, dtype=float)
    names = [f"kept{i}" for i in range(coded.shape[1])]
    theirs.obs[names] = coded.to_numpy()
    with quietly():
        sc.pp.combat(theirs, "batch", covariates=names if keep else None)
    np.testing.assert_allclose(adata.layers["corrected"], theirs.X, atol=1e-10)


@each_method
def test_gaps_outside_the_mask_are_copied(store, method):
    adata = cells(density=0.7)
    values = adata.X.toarray()
    values[:2, 0] = np.nan, np.inf
    adata.X = store(values)
    sx.pp.correct_batch(adata, "batch", method=method, mask_var=np.arange(150) > 0)
    np.testing.assert_array_equal(adata.layers["corrected"][:, 0], values[:, 0])
    assert np.isfinite(adata.layers["corrected"][:, 1:]).all()


def test_combat_fully_evens_out_features_that_are_all_alike():
    adata = cells(density=0.7, dtype=np.float64)
    adata.X = np.tile(np.random.default_rng(0).normal(size=(400, 1)), 150)
    adata.X *= np.where(adata.obs["batch"] == "batch 1", 3, 1)[:, None]
    sx.pp.correct_batch(adata, "batch", method="combat")
    by_batch = pd.Series(adata.layers["corrected"][:, 0]).groupby(adata.obs["batch"].tolist())
    assert np.ptp(by_batch.mean()) < 1e-12
    assert np.ptp(by_batch.std()) < 1e-12


def test_combat_refuses_a_batch_of_identical_samples():
    adata = cells(density=0.7)
    adata.X = adata.X.toarray()
    adata.X[(adata.obs["batch"] == "batch 1").to_numpy()] = adata.X[0]
    with refused(adata, ValueError, "variance within every batch"):
        sx.pp.correct_batch(adata, "batch", method="combat")
