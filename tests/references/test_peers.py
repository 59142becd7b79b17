"""Every method against the recorded answer of another program, on the bundled data. See README.md."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.linalg import subspace_angles

import scpca_ext as sx
from references import inputs
from support import assert_columns_close, quietly

LINEAR, DISTANCES, HORN, IMPUTATION, FACTORS = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_text("utf-8"))
    for name in ("linear_models", "distances", "horn", "imputation", "factors")
)
METRICS = {
    "bray": {},
    "bray_relative": {"proportions": True},
    "jaccard_binary": {"metric": "jaccard"},
}


@cache
def _loaded(name):
    return getattr(inputs, name)()


def data(name):
    return _loaded(name).copy()


def some_rows(values):
    return values[np.arange(8) * (len(values) // 8)]


def assert_rows_match(ours, theirs, tolerance=1e-7):
    assert_columns_close(some_rows(ours)[:, : len(theirs[0])], theirs, tolerance, any_sign=True)


@pytest.mark.parametrize("name", LINEAR["pca"])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_pca_and_projection_match_prcomp(name, scale, convert, dtype, tolerance):
    adata, expected = data(name), LINEAR["pca"][name]["scaled" if scale else "unscaled"]
    adata.X = convert(adata.X.astype(dtype))
    reference, query = adata[::2].copy(), adata[1::2].copy()
    for fitted in (adata, reference):
        sx.tl.pca_svd(fitted, 20, scale=scale, dtype="float64")
    np.testing.assert_allclose(adata.uns["pca"]["variance"], np.square(expected["sdev"]), rtol=tolerance)
    assert adata.uns["pca"]["total_variance"] == pytest.approx(expected["total_variance"], rel=tolerance)
    assert_rows_match(adata.obsm["X_pca"], expected["scores"], 10 * tolerance)
    assert_rows_match(adata.varm["PCs"], expected["loadings"], 10 * tolerance)
    sx.tl.project(query, reference)
    assert_rows_match(query.obsm["X_pca"], expected["projected"], 10 * tolerance)


@pytest.mark.parametrize("name", LINEAR["association"])
def test_association_and_batch_split_match_lm(name):
    adata, expected = data(name), LINEAR["association"][name]
    sx.tl.pca_svd(adata, 10, dtype="float64")
    sx.tl.pc_association(adata, list(expected))
    table = adata.uns["pc_association"]["table"].set_index("covariate")
    sx.tl.batch_check(adata, *expected, n_pcs=10)
    split = adata.uns["batch_check"]["table"]
    for role, (key, fit) in zip(("batch", "biology"), expected.items(), strict=True):
        for column in ("r2", "adj_r2", "pvalue"):
            np.testing.assert_allclose(table.loc[key, column], fit[column], rtol=1e-5, atol=1e-290)
        np.testing.assert_allclose(split[f"{role}_partial_r2"], fit["partial_r2"], atol=1e-7)


# ComBat follows Scanpy, whose prior variance has the divisor p where sva has p − 1.
@pytest.mark.parametrize(("method", "tolerance"), [("limma", 1e-8), ("combat", 1 / 2000)])
@pytest.mark.parametrize("keep", [None, "cancer"])
def test_corrections_match_limma_and_sva(method, tolerance, keep):
    adata, expected = data("bladder"), LINEAR["correction"][method + "_keep" * bool(keep)]
    sx.pp.correct_batch(adata, "batch", keep=keep, method=method)
    corner = some_rows(some_rows(adata.layers["corrected"].T).T)
    np.testing.assert_allclose(corner, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("name", "key"), [("bladder", "cancer"), ("pbmc", "lineage")])
def test_lda_matches_mass(name, key):
    adata, expected = data(name), LINEAR["lda"][name]
    sx.tl.pca_svd(adata, 10, dtype="float64")
    sx.tl.lda_scores(adata, key, n_pcs=10, shrinkage=None, priors="proportional")
    np.testing.assert_allclose(np.sqrt(adata.uns["lda"]["variance"]), expected["svd"], rtol=1e-7)
    assert_rows_match(adata.obsm["X_lda"], expected["scores"])


@pytest.mark.parametrize("kind", METRICS)
@pytest.mark.parametrize("correction", [None, "sqrt", "lingoes", "cailliez"])
def test_pcoa_matches_vegan(kind, correction):
    adata, expected = data("lung"), DISTANCES[kind]["pcoa"][correction or "none"]
    with quietly():
        sx.tl.pcoa(adata, 5, correction=correction, **METRICS[kind])
    result = adata.uns["pcoa"]
    np.testing.assert_allclose(result["eigenvalues"], expected["eigenvalues"], rtol=1e-7)
    assert_rows_match(adata.obsm["X_pcoa"], expected["scores"], 1e-6)
    if "constant" in expected:
        assert result["correction_constant"] == pytest.approx(expected["constant"], rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("kind", METRICS)
def test_permanova_matches_adonis2(kind):
    adata, expected = data("lung"), DISTANCES[kind]["permanova"]
    with quietly():
        sx.tl.permanova(adata, "SiteSampled", sample_key=None, n_permutations=9999, **METRICS[kind])
    result = adata.uns["permanova"]
    assert (result["statistic"], result["r2"]) == pytest.approx(
        (expected["statistic"], expected["r2"]), rel=1e-9
    )
    hits = [round(10_000 * answer["pvalue"]) - 1 for answer in (result, expected)]
    assert stats.fisher_exact([hits, [9999 - count for count in hits]]).pvalue > 0.001


def test_parallel_analysis_matches_paran():
    adata, expected = data("probes"), HORN
    sx.tl.parallel_analysis(adata, 10, method="gaussian", n_draws=300)
    result = adata.uns["parallel_analysis"]
    np.testing.assert_allclose(result["observed"], expected["observed"], rtol=1e-9)
    np.testing.assert_allclose(result["threshold"], expected["threshold"], rtol=0.02)
    assert result["rank"] == expected["rank"]


def test_imputation_matches_missmda():
    adata, truth = data("probes_with_nan"), data("probes").X
    hidden = np.isnan(adata.X)
    sx.tl.pca_svd(adata, 57, missing="impute", dtype="float64")
    guesses = sx.get.reconstruction(adata).to_numpy()[hidden]
    expected = IMPUTATION["by_rank"][str(adata.uns["pca"]["model"]["filler"]["weights"].shape[1])]
    # The two estimate the noise variance with different divisors.
    np.testing.assert_allclose(guesses[:40], expected["first_values"], atol=0.1 * expected["error"])
    assert np.sqrt(np.mean((guesses - truth[hidden]) ** 2)) == pytest.approx(expected["error"], rel=0.01)


def test_sparse_pca_captures_as_much_as_scikit_learn_with_no_more_genes():
    adata, expected = data("pbmc"), FACTORS["sparse_pca"]
    sx.tl.sparse_pca(adata, 4, n_genes=expected["n_nonzero"] // 4)
    basis, centred = np.linalg.qr(adata.varm["sPCs"])[0], adata.X - adata.X.mean(axis=0)
    assert np.count_nonzero(adata.varm["sPCs"]) <= expected["n_nonzero"]
    assert np.square(centred @ basis).sum() / np.square(centred).sum() >= expected["variance_ratio"]


def test_nmf_reaches_the_converged_loss_of_scikit_learn():
    adata = data("pbmc")
    sx.tl.nmf(adata, 5)
    error = np.linalg.norm(adata.X - adata.obsm["X_nmf"] @ adata.varm["NMF"].T)
    assert error == pytest.approx(FACTORS["nmf_error"], rel=1e-4)


@pytest.mark.parametrize(
    ("alpha", "expected"), FACTORS["cpca_scores_by_alpha"].items(), ids=["0.5", "2", "10"]
)
def test_contrastive_pca_matches_the_authors_package(alpha, expected):
    adata = data("pbmc")
    roles = {"target": "T cell", "background": "B cell"}
    sx.tl.contrastive_pca(adata, "lineage", **roles, n_comps=3, alpha=float(alpha), scale=False)
    assert_rows_match(adata.obsm["X_cpca"][adata.obs["lineage"] == "T cell"], expected)


def test_multiomic_factors_match_mofapy2():
    adata, expected = data("two_views"), FACTORS["mofa"]
    sx.tl.multiomic_factors(adata, 4, view_key="view")
    shares = adata.uns["mofa"]["total_variance_ratio"]
    np.testing.assert_allclose(shares, expected["total_variance_ratio"], atol=0.01)
    angles = subspace_angles(np.array(expected["factors_of_every_fourth"]), adata.obsm["X_mofa"][::4])
    assert len(angles) == 4
    assert np.cos(angles).min() > 0.99
