import anndata as ad
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import scpca_ext as sx
from scpca_ext._matrix import as_source
from scpca_ext._methods.distances import metrics, ordination, probes
from scpca_ext._methods.distances.geometry import as_proportions
from support import (
    DISTANCES,
    assert_columns_close,
    cells,
    embedded,
    quietly,
    real,
    reference,
    refused,
    to_dense,
)


def classical(square):
    centring = np.eye(len(square)) - 1 / len(square)
    values, vectors = np.linalg.eigh(-0.5 * centring @ square**2 @ centring)
    return values[::-1], (vectors * np.sqrt(np.abs(values)))[:, ::-1]


def counts(n_cells=120, n_genes=90, **options):
    return sx.datasets.simulate_cells(n_cells, n_genes, density=0.4, **options)


@pytest.mark.parametrize(("name", "kind", "options"), DISTANCES)
def test_matches_vegan_ape_and_plink(name, kind, options):
    adata, expected = real(name), reference(f"{name}.pcoa")[kind]
    source = as_source(adata.X)
    square = metrics.from_features(
        as_proportions(source) if "proportions" in options else source, options["metric"]
    ).square("")
    assert square.sum() / 2 == pytest.approx(expected["distance_sum"], rel=1e-10)
    head = expected["distance_n"]
    np.testing.assert_allclose(squareform(square[:head, :head]), expected["distance_condensed"], atol=1e-10)
    for correction, answer in expected["pcoa"].items():
        with quietly():
            sx.tl.pcoa(adata, correction=None if correction == "none" else correction, **options)
        result, axes = adata.uns["pcoa"], np.array(list(answer["coordinates"].values())).T
        np.testing.assert_allclose(result["eigenvalues"], answer["eigenvalues"][:10], rtol=1e-7)
        np.testing.assert_allclose(result["variance_ratio"], answer["relative_eigenvalues"], rtol=1e-7)
        assert_columns_close(adata.obsm["X_pcoa"][:, : axes.shape[1]], axes, 1e-6, any_sign=True)
        if correction == "none":
            assert result["min_eigenvalue"] == pytest.approx(-expected["lingoes_constant"], abs=1e-9)
        else:
            assert result["correction_constant"] == pytest.approx(
                expected[f"{correction}_constant"], rel=1e-6
            )


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(3, 150), st.sampled_from([1, 30, 4500])),
    density=st.sampled_from([0.05, 1]),
    dtype=st.sampled_from(["f4", "f8", "i4"]),
    convert=st.sampled_from([np.array, sparse.csr_array, sparse.csc_matrix]),
    metric=st.sampled_from(["braycurtis", "jaccard"]),
)
def test_kernels_match_scipy(kernels, seed, shape, density, dtype, convert, metric):
    random = np.random.default_rng(seed)
    values = (random.lognormal(1, 2, shape) * (random.random(shape) < density)).astype(dtype)
    values[:, 0] += 1
    expected = squareform(pdist(values > 0 if metric == "jaccard" else values.astype(float), metric))
    np.testing.assert_allclose(
        metrics.from_features(as_source(convert(values)), metric).square(""), expected, atol=1e-12
    )


def test_ibs_uses_markers_called_in_both(store):
    random = np.random.default_rng(0)
    genotypes = np.where(random.random((80, 2500)) < 0.2, np.nan, random.integers(3, size=(80, 2500)))
    expected = squareform(pdist(genotypes, lambda a, b: np.nanmean(np.abs(a - b)) / 2))
    np.testing.assert_allclose(
        metrics.from_features(as_source(store(genotypes)), "ibs").square(""), expected, atol=1e-14
    )


def clr(values):
    return np.log(values + 1) - np.log(values + 1).mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("options", "distance"),
    [
        ({"metric": "hellinger"}, lambda x: pdist(np.sqrt(x / x.sum(axis=1, keepdims=True)))),
        ({"metric": "aitchison"}, lambda x: pdist(clr(x))),
        ({"metric": "aitchison", "correction": "sqrt"}, lambda x: np.sqrt(pdist(clr(x)))),
        ({"correction": "sqrt"}, lambda x: np.sqrt(pdist(x, "braycurtis"))),
        ({"metric": "seuclidean"}, lambda x: pdist(x[:, x.any(axis=0)], "seuclidean")),
        ({"metric": "cityblock"}, lambda x: pdist(x, "cityblock")),
        ({"metric": lambda a, b: np.linalg.norm(a - b) ** 0.8}, lambda x: pdist(x) ** 0.8),
    ],
)
@pytest.mark.parametrize("n_genes", [90, 400])
def test_other_metrics(store, options, distance, n_genes):
    values = to_dense(counts(200, n_genes).X)
    adata, (eigenvalues, axes) = ad.AnnData(store(values)), classical(squareform(distance(values)))
    sx.tl.pcoa(adata, 4, **options)
    np.testing.assert_allclose(
        adata.uns["pcoa"]["variance_ratio"], eigenvalues[:4] / eigenvalues.sum(), rtol=1e-8
    )
    assert_columns_close(adata.obsm["X_pcoa"], axes[:, :4], 1e-6, any_sign=True)


@pytest.mark.parametrize("correction", [None, "lingoes", "cailliez"])
def test_iterative_eigenvalues_on_a_precomputed_matrix(correction):
    square = squareform(pdist(to_dense(counts(700, 40).X) + 0.1, "braycurtis"))
    adata = embedded(np.zeros((700, 1)))
    adata.obsp["d"] = square.copy()
    with quietly():
        sx.tl.pcoa(adata, 5, obsp_key="d", correction=correction)
    np.testing.assert_array_equal(adata.obsp["d"], square)
    result, off_diagonal = adata.uns["pcoa"], 1 - np.eye(700)
    if correction == "lingoes":
        square = np.sqrt(square**2 + 2 * result["correction_constant"] * off_diagonal)
    elif correction == "cailliez":
        square = square + result["correction_constant"] * off_diagonal
    eigenvalues = classical(square)[0]
    np.testing.assert_allclose(result["eigenvalues"], eigenvalues[:5], rtol=1e-8)
    assert result["min_eigenvalue"] == pytest.approx(eigenvalues[-1], rel=1e-3, abs=1e-7)
    if correction:  # The least constant leaves a second zero, beside that of centring.
        assert eigenvalues[-2] == pytest.approx(0, abs=1e-7)


def test_euclidean_equals_pca_and_features_correlate(store):
    adata = cells()
    adata.X = store(adata.X.toarray())
    sx.tl.pca_svd(adata, 10)
    sx.tl.pcoa(adata, metric="euclidean")
    np.testing.assert_array_equal(adata.obsm["X_pcoa"], adata.obsm["X_pca"])
    np.testing.assert_allclose(adata.uns["pcoa"]["variance_ratio"], adata.uns["pca"]["variance_ratio"])
    for options in ({"metric": "euclidean"}, {}, {"metric": "cosine", "use_rep": "X_pca", "n_pcs": 5}):
        with quietly():
            sx.tl.pcoa(adata, 3, **options)
            expected = np.nan_to_num(
                np.corrcoef(to_dense(adata.X), adata.obsm["X_pcoa"], rowvar=False)[:150, 150:]
            )
        np.testing.assert_allclose(adata.varm["pcoa_correlations"], expected, atol=1e-5)


def test_landmark_axes_are_close_to_exact_ones(monkeypatch):
    adata = counts(3000, 300, n_types=4)
    sx.tl.pcoa(adata, 3, proportions=True, key_added="exact")
    monkeypatch.setattr(ordination, "MAX_EXACT", 2000)
    sx.tl.pcoa(adata, 3, proportions=True)
    result = adata.uns["pcoa"]
    assert result["n_landmarks"] == 1024
    assert_columns_close(adata.obsm["X_pcoa"], adata.obsm["exact"], 0.1, any_sign=True)
    np.testing.assert_allclose(result["variance_ratio"], adata.uns["exact"]["variance_ratio"], rtol=0.02)
    sx.tl.pcoa(adata, 3, proportions=True, n_landmarks=20, key_added="coarse")
    assert (adata.uns["coarse"]["landmark_axis_error"] > 2 * result["landmark_axis_error"]).all()


@pytest.mark.parametrize(("metric", "seed"), [("braycurtis", 0), ("braycurtis", 1), ("jaccard", 2)])
def test_weak_landmark_eigenvalues_are_not_too_small(metric, seed):
    adata = sx.datasets.pbmc_facs()[:, :3000].copy()
    with quietly():
        sx.tl.pcoa(adata, metric=metric, proportions=True, key_added="exact")
        sx.tl.pcoa(adata, metric=metric, proportions=True, n_landmarks=500, rng=seed)
    result, scores = adata.uns["pcoa"], adata.obsm["X_pcoa"]
    for name in ("eigenvalues", "variance_ratio"):
        np.testing.assert_allclose(result[name], adata.uns["exact"][name], rtol=0.02)
    unit = scores / np.sqrt(result["eigenvalues"])
    np.testing.assert_allclose(unit.T @ unit, np.eye(10), atol=1e-4)
    np.testing.assert_allclose(unit.sum(axis=0), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("sizes", "n_comps", "n_landmarks"), [([899, 1], 1, 2), ([899, 1], 3, 50), ([300, 300, 300], 5, 50)]
)
def test_landmarks_are_exact_for_copies_of_a_few_samples(sizes, n_comps, n_landmarks):
    values = np.repeat(np.random.default_rng(0).poisson(3, (len(sizes), 30)), sizes, axis=0)
    adata = ad.AnnData(values)
    sx.tl.pcoa(adata, n_comps, n_landmarks=n_landmarks)
    expected = classical(squareform(pdist(values, "braycurtis")))[0][:n_comps]
    np.testing.assert_allclose(adata.uns["pcoa"]["eigenvalues"], expected, rtol=1e-3, atol=1e-10)
    assert not adata.obsm["X_pcoa"][:, len(sizes) - 1 :].any()


def test_weighted_probes_stand_for_all_other_samples():
    random = np.random.default_rng(0)
    axes, known, totals = random.standard_cauchy((60, 2)), np.arange(5), np.zeros(60)
    for _ in range(3000):
        drawn, weights = probes.draw_probes(axes, known, 30, random)
        assert len(drawn) == 30
        totals[drawn] += weights
    np.testing.assert_allclose(totals / 3000, np.arange(60) >= 5, rtol=0.1)


def test_landmarks_cover_a_rare_group():
    values = np.zeros((4000, 40))
    values[:, :20] = np.random.default_rng(0).poisson(20, (4000, 20))
    values[:4] = values[:4, ::-1]
    adata = ad.AnnData(values)
    with quietly():
        sx.tl.pcoa(adata, 2, n_landmarks=40)
    assert set(np.argsort(-np.abs(adata.obsm["X_pcoa"][:, 0]))[:4]) == {0, 1, 2, 3}


def test_warns_only_of_large_negative_eigenvalues_and_hints_at_depth(log):
    adata = counts(depth_spread=1)
    sx.tl.pcoa(adata, proportions=True)
    assert adata.uns["pcoa"]["min_eigenvalue"] < 0
    assert "proportions=True" not in log.getvalue()
    with quietly():
        sx.tl.pcoa(adata)
    assert "proportions=True" in log.getvalue()
    with pytest.warns(UserWarning, match="far from Euclidean"):
        sx.tl.pcoa(ad.AnnData(np.random.default_rng(0).normal(size=(50, 3))), metric="sqeuclidean")


def test_refusals():
    adata = counts()
    sx.tl.pca_svd(adata, 5)
    good = squareform(pdist(adata.obsm["X_pca"]))
    adata.obsp.update(
        graph=sparse.csr_matrix(good * (good < np.median(good))),
        skew=np.triu(good),
        minus=-good,
        similar=1 / (1 + good),
    )
    adata.obsp["gaps"] = np.where(good == good.max(), np.nan, good)
    adata.layers["empty"] = sparse.diags(np.arange(120.0) != 6, dtype=float) @ adata.X
    for options, match in [
        ({"use_rep": "X_pca"}, "negative values.*'euclidean'"),
        ({"layer": "empty"}, "empty samples.*'cell7'"),
        ({"layer": "empty", "metric": "cosine"}, "empty samples.*'cell7'"),
        ({"layer": "empty", "metric": "correlation"}, "constant samples.*'cell7'"),
        ({"layer": "empty", "metric": "jensenshannon"}, "gives (nan|inf)"),
        ({"obsp_key": "graph"}, "neighbour graph"),
        ({"obsp_key": "skew"}, "not symmetric"),
        ({"obsp_key": "minus"}, "negative"),
        ({"obsp_key": "gaps"}, "NaN"),
        ({"obsp_key": "similar"}, "diagonal"),
        ({"metric": "ibs"}, "genotypes 0, 1 or 2"),
        ({"metric": "unifrac"}, "unknown"),
        ({"metric": "aitchison", "pseudocount": 0}, "zeros"),
        ({"n_comps": 120}, "between 1 and 119"),
        ({"n_landmarks": 50, "correction": "lingoes"}, "needs every distance"),
    ]:
        with refused(adata, ValueError, match):
            sx.tl.pcoa(adata, **options)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "cityblock"])
@pytest.mark.parametrize("offset", [0, -1, 1e6])
def test_own_forms_of_scipys_metrics(store, metric, offset):
    values = to_dense(counts().X) * np.pi + offset
    square = metrics.from_features(as_source(store(values)), metric).square("")
    np.testing.assert_allclose(square, squareform(pdist(values, metric)), rtol=1e-12, atol=1e-14)


def test_every_spelling_of_a_metric_gives_the_same_distances():
    from scipy.spatial.distance import _METRIC_ALIAS

    # More samples than one strip, so that an estimate from each strip alone would show.
    adata = ad.AnnData(np.random.default_rng(0).poisson(np.arange(1, 9), (150, 8)).astype(float))
    names = {"seuclidean", "mahalanobis", "euclidean", "cityblock", "cosine", "correlation", "jaccard"}
    spellings = {alias: info.canonical_name for alias, info in _METRIC_ALIAS.items()}
    for alias, name in (spellings | {"SEuclidean": "seuclidean", "test_mahalanobis": "mahalanobis"}).items():
        if name in names:
            with quietly():
                sx.tl.pcoa(adata, 2, metric=alias if len(alias) > 5 else alias.upper())
            expected = classical(squareform(pdist(adata.X > 0 if name == "jaccard" else adata.X, name)))[0]
            np.testing.assert_allclose(adata.uns["pcoa"]["eigenvalues"], expected[:2], rtol=1e-8)
            assert adata.uns["pcoa"]["params"]["metric"] == name


@pytest.mark.parametrize(
    ("options", "distance"),
    [
        ({"proportions": True}, lambda shares: pdist(shares, "braycurtis")),
        ({"metric": "euclidean", "proportions": True}, pdist),
        ({"metric": "hellinger"}, lambda shares: pdist(np.sqrt(shares))),
        ({"metric": "Hellinger", "proportions": True}, lambda shares: pdist(np.sqrt(shares))),
    ],
)
def test_proportions_are_of_whole_totals(store, options, distance):
    values, mask = to_dense(counts().X), np.arange(90) < 50
    adata = ad.AnnData(store(values), var={"highly_variable": mask})
    sx.tl.pcoa(adata, 3, **options)
    shares = values / values.sum(axis=1, keepdims=True)
    expected = classical(squareform(distance(shares[:, mask])))[0]
    np.testing.assert_allclose(adata.uns["pcoa"]["eigenvalues"], expected[:3], rtol=1e-8)
