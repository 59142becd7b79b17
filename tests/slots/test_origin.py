"""After any ordinary edit, a reader gives the right answer for the stored fit, or says what has changed."""

import inspect

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from benchmarks.planted import low_rank
from hypothesis import given
from hypothesis import strategies as st

import scpca_ext as sx
from support import assert_columns_close, cells, fitted, numpy_pca, quietly, refused, texts


@pytest.fixture
def adata():
    adata = cells(600, 150, np.float64)
    sx.tl.pca_svd(adata, 8, scale=True, dtype="float64")
    return adata


def planted(rank, seed=0, **options):
    return fitted(low_rank((400, 120), rank, 0, seed), 12, **{"scale": True, **options})


def test_every_result_names_its_function_matrix_cells_genes_and_seed(adata):
    adata.layers["log"] = adata.X
    sx.tl.nmf(adata, 3, layer="log", mask_var=np.arange(150) < 70, rng=7)
    sx.tl.permanova(adata, "cell_type", use_rep="pca", metric="euclidean", n_permutations=9, rng=2**70)
    sx.tl.project(adata, adata, key_added="again")
    origin = adata.uns["nmf"]["origin"]
    assert (origin["function"], origin["matrix"], origin["seed"]) == ("nmf", "layers/log", "7")
    assert (origin["cells"]["count"], origin["genes"]["count"]) == (600, 70)
    origin = adata.uns["permanova"]["origin"]
    assert (origin["function"], origin["matrix"], origin["seed"]) == ("permanova", "obsm/X_pca", str(2**70))
    assert adata.uns["again_projection"]["origin"]["function"] == "project"


def test_one_function_never_destroys_the_result_of_another(adata):
    sx.tl.pcoa(adata, key_added="bray")
    sx.tl.pca_svd(adata, 4, key_added="k")
    adata.uns["notes"] = {"by": "me"}
    for call, holder in [
        (lambda: sx.tl.permanova(adata, "batch", key_added="bray"), "`pcoa`"),
        (lambda: sx.tl.batch_check(adata, "batch", key="k", key_added="k"), "`pca_svd`"),
        (lambda: sx.tl.nmf(adata, 2, key_added="X_pca"), "`pca_svd`"),
        (lambda: sx.tl.project(adata, adata, key_added="bray"), "`pcoa`"),
        (lambda: sx.tl.pc_association(adata, key_added="notes"), "something else"),
    ]:
        with refused(adata, ValueError, f"{holder}.*another `key_added`"):
            call()
    sx.tl.pcoa(adata, 3, key_added="bray")
    assert adata.obsm["bray"].shape == (600, 3)


def test_no_key_added_destroys_the_users_own_data(adata):
    adata.obsm["X_scVI"], adata.varm["weights"] = np.ones((600, 4)), np.ones((150, 4))
    adata.layers["counts"], adata.obs["is_outlier"], adata.obs["cell_size"] = adata.X.ceil(), False, 1.0
    for call, place in [
        (lambda: sx.tl.pca_svd(adata, key_added="X_scVI"), "obsm.'X_scVI'."),
        (lambda: sx.tl.project(adata, adata, key_added="X_scVI"), "obsm.'X_scVI'."),
        (lambda: sx.tl.pcoa(adata, key_added="X_scVI"), "obsm.'X_scVI'."),
        (lambda: sx.tl.nmf(adata, 2, key_added="weights"), "varm.'weights'."),
        (lambda: sx.tl.pca_svd(adata, normalize="pearson", key_added="cell"), "obs.'cell_size'."),
        (lambda: sx.tl.outliers(adata, key_added="is"), "obs.'is_outlier'."),
        (lambda: sx.pp.vst(adata, layer="counts", key_added="counts"), "layers.'counts'."),
        (lambda: sx.pp.correct_batch(adata, "batch", key_added="counts"), "layers.'counts'."),
    ]:
        with refused(adata, ValueError, f"{place} already holds something else.*del adata.{place}"):
            call()
    for _ in range(2):
        sx.pp.correct_batch(adata, "batch", key_added="mine")
        sx.pp.vst(adata, layer="counts", key_added="stable")
        sx.tl.pca_svd(adata, 3, layer="mine", key_added="mine")
        sx.tl.project(adata, adata, key_added="again")
    assert adata.obsm["mine"].shape == (600, 3)


@pytest.mark.parametrize("fit", [sx.tl.pca_svd, sc.pp.pca])
def test_the_count_of_pcs_is_refused_for_other_data(fit):
    adata = ad.AnnData(low_rank((400, 120), 6, 0, 0))
    sc.pp.scale(adata)
    fit(adata, 12)
    assert sx.tl.choose_n_pcs(adata[::-1, ::-1].copy()) == 6
    for subset, change in [(adata[:150], "Cells have been removed"), (adata[:, 60:], "Genes of the fit")]:
        for method in ("parallel", "elbow"):
            with pytest.raises(ValueError, match=change):
                sx.tl.choose_n_pcs(subset.copy(), method)
    values, adata.X = adata.X, low_rank((400, 120), 2, 0, 1)
    for call in (sx.tl.choose_n_pcs, sx.tl.parallel_analysis, sx.get.extremes):
        with refused(adata, ValueError, "X has changed"):
            call(adata)
    adata.layers["moved"] = values
    assert sx.tl.choose_n_pcs(adata) == 6


def test_a_change_to_some_cells_is_seen():
    adata = planted(4)
    adata.X[300:320] += 5
    with pytest.raises(ValueError, match="X has changed"):
        sx.tl.choose_n_pcs(adata)


@pytest.mark.parametrize("order", [np.s_[:], np.s_[::-1]], ids=["renamed", "and reordered"])
def test_renamed_genes_just_work(order):
    original = planted(4, mask_var=np.arange(120) % 6 > 0, dtype="float64")
    adata = original[:, order].copy()
    adata.var_names = [name if int(name) < 10 else f"symbol {name}" for name in adata.var_names]
    assert sx.tl.choose_n_pcs(adata) == 4
    table = sx.get.reconstruction(adata, genes=["symbol 50", "7"])
    np.testing.assert_allclose(table, sx.get.reconstruction(original, genes=["50", "7"]))
    for names_from in (adata, original):
        query = ad.AnnData(names_from.X[:20], var=names_from.var)
        sx.tl.project(query, adata)
        assert_columns_close(query.obsm["X_pca"], original.obsm["X_pca"][:20], 1e-9)


def test_only_an_analysis_of_the_fit_is_used_under_any_key():
    adata = fitted(np.hstack([low_rank((400, 80), 3, 0, seed) for seed in (0, 1)]), 12, scale=True)
    sx.tl.parallel_analysis(adata, mask_var=np.arange(160) < 80)
    sx.tl.parallel_analysis(adata, 2, key_added="a_short_one")
    assert adata.uns["parallel_analysis"]["rank"] == 3
    assert sx.tl.choose_n_pcs(adata) == 6
    assert sx.get.parallel_analysis(adata, key="parallel_analysis").attrs["rank"] == 3
    sx.tl.parallel_analysis(adata, key_added="mine")
    adata.X = None
    assert sx.tl.choose_n_pcs(adata) == 6
    assert "parallel analysis: 6" in texts(sx.pl.scree(adata, return_fig=True))


def test_an_analysis_without_a_fit_is_redone_for_other_values():
    adata = ad.AnnData(low_rank((400, 120), 6, 0, 0))
    sx.tl.parallel_analysis(adata, 12)
    assert len(sx.get.parallel_analysis(adata)) == 12
    adata.X = low_rank((400, 120), 2, 0, 1)
    assert sx.tl.choose_n_pcs(adata) == 2


@given(seed=st.integers(0, 10**6), share=st.sampled_from([1, 0.3]), trims_loadings=st.booleans())
def test_scores_keep_their_own_loadings_however_they_are_rearranged(seed, share, trims_loadings):
    random = np.random.default_rng(seed)
    adata = fitted(random.normal(size=(700, 12)) * np.arange(1, 13), 6)
    scores, loadings, variances = adata.obsm["X_pca"], adata.varm["PCs"], adata.uns["pca"]["variance"]
    columns = random.permutation(6)[: random.integers(1, 7)]
    signs = random.choice([-1.0, 1.0], len(columns))
    adata.obsm["X_pca"] = scores[:, columns] * signs
    if trims_loadings:
        adata.varm["PCs"] = loadings[:, columns] * signs
    adata = adata[random.permutation(700)[: int(700 * share)]].copy()
    found = sx.get.top_loadings(adata, n_genes=12).pivot_table("loading", "position", "component")
    np.testing.assert_allclose(found, loadings[:, columns] * signs)
    with quietly():
        table = sx.get.variance(adata)
    assert table["name"].tolist() == [f"PC{column + 1}" for column in columns]
    np.testing.assert_array_equal(table["variance"], variances[columns])
    assert table["current"].all() == (share == 1)


def test_the_first_component_can_be_dropped():
    adata = planted(5, dtype="float64")
    expected = numpy_pca(adata.X, 12, scale=True)
    adata.obsm["X_pca"] = adata.obsm["X_pca"][:, 1:]
    assert sx.tl.choose_n_pcs(adata) == 4
    assert sx.get.scores(adata).attrs["labels"][0] == f"PC2 ({expected.variance[1] / expected.total:.1%})"
    rebuilt = expected.scores[:, 1:] @ expected.loadings[:, 1:].T * adata.X.std(
        axis=0, ddof=1
    ) + adata.X.mean(axis=0)
    np.testing.assert_allclose(sx.get.reconstruction(adata), rebuilt, atol=1e-6)
    sx.tl.project(query := ad.AnnData(adata.X[:9]), adata)
    assert_columns_close(query.obsm["X_pca"], expected.scores[:9, 1:], 1e-6)


@pytest.mark.parametrize("trims_all", [False, True])
def test_scanpys_first_component_can_be_dropped(trims_all):
    sc.pp.pca(adata := cells(), 6)
    second = adata.varm["PCs"][:, 1]
    adata.obsm["X_pca"] = adata.obsm["X_pca"][:, 1:]
    if trims_all:
        adata.varm["PCs"] = adata.varm["PCs"][:, 1:]
    assert sx.get.top_loadings(adata, 1)["loading"][0] == second[np.abs(second).argmax()]


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[:200]], ids=["all", "subset"])
@pytest.mark.parametrize("changed", [np.s_[:], np.s_[100:]], ids=["wholly", "one batch"])
def test_overwritten_scores_are_never_paired_with_the_fit(adata, rows, changed):
    adata.obsm["X_pca"][changed] += 0.5
    if rows != np.s_[:] and changed != np.s_[:]:
        rows = np.s_[100:300]
    adata = adata[rows].copy()
    with pytest.raises(KeyError, match="scores have been changed"):
        sx.get.top_loadings(adata)
    for call in (sx.get.reconstruction, sx.tl.choose_n_pcs, lambda a: sx.tl.project(a.copy(), a)):
        with pytest.raises(ValueError, match="scores have been changed"):
            call(adata)
    assert sx.get.scores(adata).attrs["labels"][0] == "PC1"


@pytest.mark.skipif("obsm" not in inspect.signature(sc.pp.pca).parameters, reason="needs a newer Scanpy")
def test_a_pca_of_an_obsm_matrix_has_no_gene_loadings(adata):
    adata.obsm["protein"] = np.random.default_rng(0).normal(size=(600, 20))
    with quietly():
        sc.pp.pca(adata, 8, obsm="protein")
    with pytest.raises(KeyError, match="PCA of a matrix in obsm"):
        sx.get.top_loadings(adata)
    with pytest.raises(ValueError, match="PCA of a matrix in obsm"):
        sx.tl.choose_n_pcs(adata)
    np.testing.assert_allclose(sx.get.variance(adata)["variance_ratio"], adata.uns["pca"]["variance_ratio"])


@pytest.mark.parametrize("merge", ["same", "unique", "first", "only"])
def test_joined_objects(merge):
    parts = [planted(4, seed) for seed in (0, 1)]
    for part in parts:
        sx.tl.parallel_analysis(part)
    joined = ad.concat(parts, uns_merge=merge, merge="first", index_unique="-")
    for call in (sx.tl.choose_n_pcs, sx.get.reconstruction):
        with pytest.raises(ValueError, match="Fit "):
            call(joined)
    assert sx.pl.scree(joined, show=False)
    sx.tl.pca_svd(joined, 12, scale=True)
    fresh = fitted(joined.X, 12, scale=True)
    assert sx.tl.choose_n_pcs(joined) == sx.tl.choose_n_pcs(fresh)


@pytest.mark.parametrize("merge", ["same", "first"])
def test_a_fit_that_is_split_and_joined_again_is_whole(merge):
    adata = planted(4)
    joined = ad.concat([adata[200:], adata[:200]], uns_merge=merge, merge="same")
    assert sx.tl.choose_n_pcs(joined) == 4
    np.testing.assert_allclose(
        sx.get.reconstruction(joined).loc[adata.obs_names], sx.get.reconstruction(adata)
    )


def test_a_fit_reopened_lazily(adata, tmp_path):
    sx.tl.pca_svd(adata, 8, scale=True, regress_out=["batch", "depth"], key_added="adjusted")
    sx.pp.correct_batch(adata, "batch")
    sx.tl.batch_check(adata, "batch")
    sx.tl.pc_association(adata)
    with quietly():
        adata.write_zarr(tmp_path / "saved.zarr")
        lazy = ad.experimental.read_lazy(tmp_path / "saved.zarr")
    assert sx.tl.choose_n_pcs(lazy) == sx.tl.choose_n_pcs(adata)
    np.testing.assert_allclose(
        sx.get.reconstruction(lazy, key="adjusted"), sx.get.reconstruction(adata, key="adjusted")
    )
    sx.tl.project(query := adata[:9].copy(), lazy, key="adjusted")
    assert_columns_close(query.obsm["adjusted"], adata.obsm["adjusted"][:9], 1e-5)
    np.testing.assert_array_equal(sx.get.pc_association(lazy)["r2"], sx.get.pc_association(adata)["r2"])
    shown = [texts(sx.pl.before_after(data, "batch", return_fig=True)) for data in (lazy, adata)]
    assert shown[0] == shown[1]


def test_muons_own_factors_are_shown(adata):
    adata.obsm["X_mofa"], adata.varm["LFs"] = adata.obsm["X_pca"][:, :3], 2 * adata.varm["PCs"][:, :3]
    adata.uns["mofa"] = {"params": {"model": {"n_factors": 3}}, "variance": {"rna": np.array([9.0, 5, 2])}}
    table = sx.get.variance(adata, key="mofa")
    np.testing.assert_allclose(table["variance"], adata.obsm["X_mofa"].var(axis=0, ddof=1))
    assert "Share of variance in the embedding" in texts(sx.pl.scree(adata, key="mofa", return_fig=True))
    assert len(sx.get.top_loadings(adata, 1, key="mofa")) == 20


def test_views_that_share_gene_names_keep_their_own_weights():
    mudata = pytest.importorskip("mudata")
    values = low_rank((150, 60), 2, 0, 0)
    with quietly():
        data = mudata.MuData({"rna": ad.AnnData(values[:, :30]), "protein": ad.AnnData(values[:, 30:])})
        sx.tl.multiomic_factors(data, 2)
        expected = data.varm["LFs"].copy()
        data.mod["protein"] = data.mod["protein"][:, ::-1].copy()
        sx.tl.multiomic_factors(data, 2)
    assert_columns_close(data.varm["LFs"], expected, 1e-3)


def test_tables_and_plots_reuse_a_stored_result_until_its_inputs_change(adata):
    sx.tl.pc_association(adata, "batch", sample_key="donor", n_permutations=2)
    stored = adata.uns["pc_association"]["table"]
    assert sx.get.pc_association(adata).equals(stored)
    adata.obs["batch"] = adata.obs["batch"].to_numpy()[::-1]
    assert not np.allclose(sx.get.pc_association(adata)["r2"], stored["r2"])


@pytest.mark.parametrize("value", ["False", "patterson", 2])
def test_a_flag_is_true_or_false(adata, value):
    for call in (
        lambda: sx.tl.pca_svd(adata, scale=value),
        lambda: sx.tl.pca_svd(adata, zero_center=value),
        lambda: sx.tl.sparse_pca(adata, scale=value),
        lambda: sx.tl.pcoa(adata, proportions=value),
    ):
        with refused(adata, ValueError, "must be True or False"):
            call()


@pytest.mark.parametrize(("n_genes", "is_ignored"), [(50, True), (51, False)])
def test_says_when_scanpy_would_ignore_the_fit(log, n_genes, is_ignored):
    sx.tl.pca_svd(adata := cells(100, n_genes), 5, scale=True)
    assert ("use_rep='X_pca'" in log.getvalue()) == is_ignored
    with quietly():
        graphs = [
            sc.pp.neighbors(adata, use_rep=rep, method="gauss", copy=True).obsp["distances"]
            for rep in (None, "X_pca")
        ]
    assert bool((graphs[0] != graphs[1]).nnz) == is_ignored
