import numpy as np
import pytest
import scanpy as sc

import scpca_ext as sx
from support import cells, numpy_pca, to_dense


@pytest.fixture
def adata():
    adata = cells(dtype=np.float64)
    sx.tl.pca_svd(adata, 10, dtype="float64")
    return adata


def test_variance_table(adata):
    table, expected = sx.get.variance(adata), numpy_pca(adata.X, 10)
    assert table.index.tolist() == list(range(1, 11))
    np.testing.assert_allclose(table["cumulative_ratio"], np.cumsum(expected.variance) / expected.total)
    assert table["current"].all()


@pytest.mark.parametrize("fit", [sx.tl.pca_svd, sc.pp.pca])
@pytest.mark.parametrize("subset", [np.s_[:200], np.s_[:, :100]], ids=["cells", "genes"])
def test_shares_are_marked_stale_after_subsetting(fit, subset):
    adata = cells()
    fit(adata, 5)
    assert sx.get.variance(adata[::-1, ::-1].copy())["current"].all()
    with pytest.warns(UserWarning, match="describe the fit"):
        assert not sx.get.variance(adata[subset].copy())["current"].any()


def test_a_foreign_embedding_names_its_own_denominator(adata):
    adata.obsm["X_harmony"] = adata.obsm["X_pca"][:, :4] * 2
    table = sx.get.variance(adata, key="harmony")
    assert table.attrs["denominator"] == "variance in the embedding"
    np.testing.assert_allclose(table["variance"], adata.obsm["X_harmony"].var(axis=0, ddof=1))
    with pytest.raises(KeyError, match="no loadings"):
        sx.get.top_loadings(adata, key="X_harmony")


def test_top_loadings(adata):
    adata.var["symbol"] = [None, *(f"S{i}" for i in range(1, 150))]
    loadings = adata.varm["PCs"][:, 1]
    table = sx.get.top_loadings(adata, 2, n_genes=150, gene_symbols="symbol")
    np.testing.assert_array_equal(table["loading"], sorted(loadings[loadings != 0], key=abs, reverse=True))
    assert table.set_index("var_name")["gene"][["gene1", "gene2"]].tolist() == ["gene1", "S1"]
    ends = sx.get.top_loadings(adata, 2, n_genes=3, per_sign=True)
    assert sorted(ends["loading"]) == [*np.sort(loadings)[:3], *np.sort(loadings)[-3:]]
    with pytest.raises(ValueError, match="numbered from 1"):
        sx.get.top_loadings(adata, 0)


@pytest.mark.parametrize("rank", [1, 4, 10])
def test_reconstruction_has_the_eckart_young_error(adata, rank):
    matrix = to_dense(adata.X)
    singular_values = np.linalg.svd(matrix - matrix.mean(axis=0), compute_uv=False)
    error = matrix - sx.get.reconstruction(adata, rank).to_numpy()
    assert np.linalg.norm(error) == pytest.approx(np.linalg.norm(singular_values[rank:]), rel=1e-9)
    assert np.linalg.norm(error, 2) == pytest.approx(singular_values[rank], rel=1e-9)


@pytest.mark.parametrize(
    "options", [{"scale": True}, {"regress_out": ["batch", "depth"]}, {"balance_by": "cell_type"}]
)
def test_full_rank_reconstruction_is_the_input(options):
    adata = cells(200, 40, np.float64)
    sx.tl.pca_svd(adata, 30, mask_var=np.arange(40) >= 10, dtype="float64", **options)
    table = sx.get.reconstruction(adata, cells=["cell9", "cell2"], genes=["gene40", "gene11"])
    np.testing.assert_allclose(table, to_dense(adata.X)[[8, 1]][:, [39, 10]], atol=1e-10)
    with pytest.raises(KeyError, match="did not use 'gene1'"):
        sx.get.reconstruction(adata, genes="gene1")
