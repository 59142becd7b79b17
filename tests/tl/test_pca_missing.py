import anndata as ad
import numpy as np
import pytest

import scpca_ext as sx
from support import assert_columns_close, fitted, numpy_pca, real, reference, refused, reloaded


def planted(share):
    random = np.random.default_rng(0)
    whole = (random.normal(size=(300, 3)) * [3, 2, 1]) @ random.normal(size=(3, 60)) + random.normal(
        5, 0.5, (300, 60)
    )
    return whole, np.where(random.random(whole.shape) < share, np.nan, whole)


def test_mean_matches_r_on_mice_protein():
    adata = real("mice_protein")
    with refused(adata, ValueError, "missing='mean' or missing='impute'"):
        sx.tl.pca_svd(adata)
    sx.tl.pca_svd(adata, 10, missing="mean", mask_var=np.isnan(adata.X).sum(axis=0) <= 3)
    expected = reference("mice_protein.prcomp")["unscaled"]["sdev"][:10]
    np.testing.assert_allclose(np.sqrt(adata.uns["pca"]["variance"]), expected, rtol=1e-9)
    assert np.isnan(adata.X).sum() == 1396


@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_planted_components_and_projection(store, tmp_path, missing):
    whole, gappy = planted(0.3)
    adata = fitted(store(gappy), 3, missing=missing)
    if missing == "mean":
        expected = numpy_pca(np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy), 3)
        assert_columns_close(adata.obsm["X_pca"], expected.scores, 1e-6)
    else:
        assert_columns_close(adata.obsm["X_pca"], numpy_pca(whole, 3).scores, 0.06, any_sign=True)
    query = ad.AnnData(store(gappy[:7]))
    sx.tl.project(query, reloaded(adata, tmp_path, "h5ad"))
    assert_columns_close(query.obsm["X_pca"], adata.obsm["X_pca"][:7], 1e-6)
    assert sx.tl.choose_n_pcs(fitted(store(gappy), 10, missing=missing, scale=True)) == 3


def test_imputation_predicts_held_out_values_of_mice_protein():
    adata, errors = real("mice_protein"), {}
    truth, hidden = adata.X.copy(), np.random.default_rng(0).random(adata.shape) < 0.1
    adata.X[hidden] = np.nan
    for missing in ("mean", "impute"):
        sx.tl.pca_svd(adata, 77, missing=missing, scale=True)
        errors[missing] = np.nanmean(
            (((sx.get.reconstruction(adata) - truth) / np.nanstd(truth, axis=0)) ** 2).to_numpy()[hidden]
        )
    assert errors["impute"] < 0.4 * errors["mean"]


def test_empty_features_and_samples_and_infinity():
    gappy = planted(0.1)[1]
    gappy[0], gappy[:, 0] = np.nan, np.nan
    adata = fitted(gappy, 3, missing="impute")
    assert not adata.varm["PCs"][0].any()
    assert np.abs(adata.obsm["X_pca"][0]).max() < 0.01
    gappy[5, 5] = np.inf
    with refused(adata, ValueError, "infinite"):
        sx.tl.pca_svd(adata, missing="mean")


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_imputed_values_are_their_own_prediction(share):
    gappy = planted(share)[1]
    adata = fitted(gappy, 60, missing="impute", dtype="float64")
    filled, filler = sx.get.reconstruction(adata).to_numpy(), adata.uns["pca"]["model"]["filler"]
    predicted = filler["means"] + (filled - filler["means"]) @ filler["probes"] @ filler["weights"].T
    np.testing.assert_allclose(filled, np.where(np.isnan(gappy), predicted, gappy), atol=1e-8)
