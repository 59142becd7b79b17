import anndata as ad
import numpy as np
import pytest
import scanpy as sc

import scpca_ext as sx
from support import (
    STORAGES,
    assert_columns_close,
    cells,
    fitted,
    numpy_pca,
    quietly,
    refused,
    reloaded,
    to_dense,
)

OPTIONS = [{}, {"scale": True, "max_value": 1.5}, {"zero_center": False, "scale": True, "max_value": 3}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_one_training_cell_lands_on_its_own_score(store, options):
    reference = fitted(store(cells().X.toarray()), 6, **options)
    query = ad.AnnData(reference.X[[17]].copy())
    sx.tl.project(query, reference)
    np.testing.assert_allclose(query.obsm["X_pca"][0], reference.obsm["X_pca"][17], atol=2e-5)
    expected = numpy_pca(reference.X, 6, **options)
    residual = np.linalg.norm(expected.z[17] - expected.loadings @ expected.scores[17])
    assert query.obs["pca_residual"].item() == pytest.approx(residual, rel=1e-4)


def test_new_cells_get_the_stored_centre_scale_and_clipping(store):
    train, new = to_dense(cells(density=0.6).X) + 1e4, 2 * to_dense(cells(90, rng=1).X) + 1e4
    reference, query = fitted(store(train), 5, scale=True, max_value=3), ad.AnnData(store(new))
    sx.tl.project(query, reference)
    z_train, z_new = (
        np.clip((x - train.mean(axis=0)) / train.std(axis=0, ddof=1), -3, 3) for x in (train, new)
    )
    assert_columns_close(query.obsm["X_pca"], (z_new - z_train.mean(axis=0)) @ reference.varm["PCs"], 1e-6)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_after_subsetting_saving_and_reordering(kernels, tmp_path, suffix):
    reference = cells()
    sx.tl.pca_svd(reference, 5, mask_var=np.arange(150) % 2 == 0, scale=True, max_value=4, key_added="k")
    saved = reloaded(reference[300:, :20].copy(), tmp_path, suffix)
    for store in STORAGES.values():
        query = cells()[:50, ::-1].copy()
        query.X = store(query.X.toarray())
        sx.tl.project(query, saved, key="k")
        assert_columns_close(query.obsm["k"], reference.obsm["k"][:50], 1e-5)
        assert "k_residual" in query.obs


def test_missing_genes_are_reported_and_set_to_the_mean():
    reference = cells()
    sx.tl.pca_svd(reference, 5, scale=True)
    query = reference[:30, 3:].copy()
    with pytest.warns(UserWarning, match="lacks 3 of the fit's 150 features \\('gene1'") as caught:
        sx.tl.project(query, reference)
    assert caught[0].filename == __file__
    z = numpy_pca(reference.X, 5, scale=True).z[:30, 3:]
    assert_columns_close(query.obsm["X_pca"], z @ reference.varm["PCs"][3:], 1e-5)


def test_uses_the_layer_of_the_fit():
    reference, query = cells(), cells()
    reference.layers["log"], reference.X = reference.X, reference.X * 0
    sx.tl.pca_svd(reference, 4, layer="log")
    with refused(query, KeyError, "layer=None"):
        sx.tl.project(query, reference)
    sx.tl.project(query, reference, layer=None)
    assert_columns_close(query.obsm["X_pca"], reference.obsm["X_pca"], 1e-5)


def test_repeated_names_match_only_in_the_same_order():
    reference = cells()
    with quietly():
        reference.var_names = ["twin", "twin", *reference.var_names[2:]]
        same, reordered = reference.copy(), reference[:, ::-1].copy()
    sx.tl.pca_svd(reference, 4)
    sx.tl.project(same, reference)
    assert_columns_close(same.obsm["X_pca"], reference.obsm["X_pca"], 1e-5)
    with refused(reordered, ValueError, "'twin' occur more than once"):
        sx.tl.project(reordered, reference)


def test_refusals():
    import scanpy as sc

    reference, query = cells(), cells()
    with refused(query, KeyError, "Run `tl.pca_svd` first"):
        sx.tl.project(query, reference)
    sc.pp.pca(reference, 4)
    with refused(query, ValueError, "holds no PCA model"):
        sx.tl.project(query, reference)
    sx.tl.pca_svd(reference, 4, scale=True, max_value=5)
    half = query[:, :75].copy()
    with refused(half, ValueError, "lacks 75.*loadings' weight"):
        sx.tl.project(half, reference)
    query.X.data[-1] = np.inf
    with refused(query, ValueError, "1 infinite value,.*'cell400'"):
        sx.tl.project(query, reference)


@pytest.mark.parametrize("by_scanpy", [False, True])
def test_the_querys_own_fit_is_not_read_with_projected_scores(tmp_path, by_scanpy):
    reference, query = cells(), cells(rng=1)
    sx.tl.pca_svd(reference, 5)
    (sc.pp.pca if by_scanpy else sx.tl.pca_svd)(query, 5)
    own = query.varm["PCs"].copy()
    sx.tl.project(query, reference)
    query = reloaded(query, tmp_path, "h5ad")
    np.testing.assert_array_equal(query.varm["PCs"], own)
    with pytest.raises(KeyError, match="no loadings"):
        sx.get.top_loadings(query)
    with pytest.raises(ValueError, match="no PCA model"):
        sx.get.reconstruction(query)
    sx.tl.pca_svd(query, 5)
    assert len(sx.get.top_loadings(query, 1)) == 20


def test_a_part_of_the_reference_keeps_its_fit():
    reference = cells()
    sx.tl.pca_svd(reference, 5)
    sx.tl.project(query := reference[:50].copy(), reference)
    np.testing.assert_allclose(sx.get.reconstruction(query), sx.get.reconstruction(reference)[:50], atol=1e-5)
