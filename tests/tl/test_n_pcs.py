import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from benchmarks.planted import depth_only, low_rank
from scipy import sparse

import scpca_ext as sx
from scpca_ext._methods.n_pcs.noise_edge import fluctuation, upper_edge
from support import cells, fitted, numpy_pca, prepared, refused, reloaded, slots, texts


def analysed(data, *args, **options):
    adata = data if isinstance(data, ad.AnnData) else ad.AnnData(data)
    sx.tl.parallel_analysis(adata, *args, **options)
    return adata.uns["parallel_analysis"]


def test_edge_is_the_top_of_simulated_spectra():
    assert upper_edge(np.ones(900), np.ones(100)) == pytest.approx((30 + 10) ** 2, rel=1e-6)
    random = np.random.default_rng(0)
    rows, columns = random.uniform(0.1, 4, 1500), random.choice([0.2, 3], 500)
    noise = np.sqrt(np.outer(rows, columns)) * random.normal(size=(1500, 500))
    assert upper_edge(rows, columns) == pytest.approx(np.linalg.norm(noise, 2) ** 2, rel=0.03)
    # The 95% point of the Tracy-Widom law is 0.9793.
    assert fluctuation(100, 100, 0.95) == pytest.approx(1 + 0.9793 * 0.2 ** (1 / 3) / 20, abs=1e-4)


@pytest.mark.parametrize("shape", [(800, 150), (100, 1500), (40, 60)])
@pytest.mark.parametrize("spread", [0, 0.4])
def test_finds_the_planted_rank(shape, spread):
    errors = np.array(
        [analysed(low_rank(shape, run % 11, spread, 1000 + run), 15)["rank"] - run % 11 for run in range(33)]
    )
    assert np.mean(errors == 0) >= 0.9
    assert np.abs(errors).max() <= 2


@pytest.mark.parametrize("dispersion", [0, 0.5])
@pytest.mark.parametrize("spread", [0.3, 0.8])
def test_depth_alone_gives_at_most_two(dispersion, spread):
    assert analysed(depth_only((1500, 800), spread, dispersion, 100), 10)["rank"] <= 2


def test_permute_equals_plain_numpy_on_the_same_draws(store):
    values, random, null = cells(120, 60, np.float64).X.toarray(), np.random.default_rng(7), []
    for _ in range(5):
        shuffled = np.zeros_like(values)
        for gene, column in enumerate(values.T):
            places = np.arange(120)
            for i, uniform in enumerate(random.random(np.count_nonzero(column))):
                other = i + int(uniform * (120 - i))
                places[[i, other]] = places[[other, i]]
            shuffled[places[: np.count_nonzero(column)], gene] = column[column != 0]
        null.append(numpy_pca(shuffled, 8, scale=True, max_value=10).variance)
    result = analysed(store(values), 8, method="permute", n_draws=5, quantile=0.8, rng=7)
    observed = numpy_pca(values, 8, scale=True, max_value=10).variance
    np.testing.assert_allclose(result["observed"], observed, rtol=1e-9)
    np.testing.assert_allclose(result["threshold"], np.quantile(null, 0.8, axis=0), rtol=1e-9)
    np.testing.assert_allclose(result["pvalues"], (1 + (null >= observed).sum(axis=0)) / 6)


@pytest.mark.parametrize("method", ["permute", "gaussian", "signflip"])
@pytest.mark.parametrize("shape", [(200, 50), (50, 200)])
def test_simulated_nulls_match_gaussian_noise(method, shape):
    random = np.random.default_rng(0)
    null = [numpy_pca(random.normal(size=shape), 10, scale=True).variance for _ in range(100)]
    result = analysed(random.normal(size=shape), 10, method=method, n_draws=100, quantile=0.5)
    np.testing.assert_allclose(result["threshold"], np.median(null, axis=0), rtol=0.03)


@pytest.mark.parametrize("method", ["edge", "permute", "gaussian", "signflip"])
def test_follows_the_stored_fit(method):
    random, batch = np.random.default_rng(0), np.repeat([0, 1], [120, 180])
    values = random.normal(size=(300, 160))
    values[:, :80] += np.outer(random.normal(size=300), random.normal(size=80)) + np.outer(
        batch, random.normal(size=80)
    )
    values[:, 80:] += random.normal(size=(300, 3)) @ random.normal(size=(3, 80))
    adata = ad.AnnData(sparse.csr_matrix(values.shape), layers={"values": values})
    adata.obs["batch"] = batch.astype(str)
    sx.tl.pca_svd(
        adata,
        7,
        layer="values",
        mask_var=np.arange(160) < 80,
        regress_out="batch",
        balance_by="batch",
        scale=True,
    )
    result = analysed(adata, method=method)
    assert (result["rank"], result["n_pcs"], len(result["observed"]), result["capped"]) == (1, 1, 7, False)
    assert analysed(adata, method=method, regress_out=None)["rank"] == 2


@pytest.mark.parametrize("name", ["pbmc_facs", "kang_ifnb", "mixology"])
def test_n_pcs_describes_the_unscaled_components(name):
    adata = prepared(name)
    sx.tl.pca_svd(adata)
    result, stored = analysed(adata), adata.obsm["X_pca"].astype(float)
    signal = numpy_pca(
        adata[:, adata.var["highly_variable"]].X, result["rank"], scale=True, max_value=10
    ).scores
    shares = 1 - np.linalg.lstsq(signal, stored, rcond=None)[1] / (stored**2).sum(axis=0)
    assert result["n_pcs"] == np.flatnonzero(shares >= 0.5).max() + 1
    assert 10 < result["rank"] < 40


def test_says_when_the_unscaled_fit_misses_signal():
    matrix = low_rank((400, 100), 5, 0, 0)
    matrix[:, :12] = 1e3 * np.random.default_rng(0).normal(size=(400, 12))
    adata = fitted(matrix, 10)
    with pytest.warns(UserWarning, match="scale=True"):
        assert analysed(adata)["n_pcs"] == 0
    with pytest.raises(ValueError, match="scale=True"):
        sx.tl.choose_n_pcs(adata)


def test_capped_and_empty_results_are_said_plainly(log):
    adata = fitted(low_rank((300, 100), 6, 0, 0), 4, scale=True)
    assert analysed(adata)["capped"]
    assert "at least 4" in log.getvalue()
    analysed(adata, 10)
    assert sx.tl.choose_n_pcs(adata) == 4
    noise = fitted(low_rank((300, 100), 0, 0, 0), 30, scale=True)
    assert analysed(noise)["n_pcs"] == 0
    assert "no component stands above noise" in log.getvalue()
    for method, match in [
        ("parallel", "no component"),
        ("purpose", "no component"),
        ("elbow", "does not mean there is no signal"),
        ("gavish_donoho", "No component"),
        ("cumulative", r"30 stored components hold \d\d"),
    ]:
        with refused(noise, ValueError, match):
            sx.tl.choose_n_pcs(noise, method)


@pytest.mark.parametrize("n_comps", [20, 70])
@pytest.mark.parametrize("fit", [sx.tl.pca_svd, sc.pp.pca])
def test_rules(n_comps, fit):
    random = np.random.default_rng(0)
    adata = ad.AnnData(
        random.normal(size=(300, 4)) @ random.normal(size=(4, 100)) + 2 * random.normal(size=(300, 100))
    )
    fit(adata, n_comps)
    before = slots(adata)
    assert [sx.tl.choose_n_pcs(adata, method) for method in ("parallel", "elbow", "gavish_donoho")] == [
        4,
        4,
        4,
    ]
    count = sx.tl.choose_n_pcs(adata, "cumulative", threshold=0.6)
    assert (
        adata.uns["pca"]["variance_ratio"][: count - 1].sum()
        < 0.6
        <= adata.uns["pca"]["variance_ratio"][:count].sum()
    )
    assert sx.tl.choose_n_pcs(adata, "purpose") == min(30, n_comps)
    assert slots(adata) == before


@pytest.mark.parametrize(("strengths", "expected"), [((9, 6, 5.8), 3), ((9, 6, 3), 2), ((9, 0, 0), 2)])
def test_a_third_axis_is_shown_only_if_it_is_signal_and_nearly_ties(strengths, expected):
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(size, 3)))[0] for size in (300, 100))
    adata = fitted(20 * (left * strengths) @ right.T + random.normal(size=(300, 100)), 10)
    assert sx.tl.choose_n_pcs(adata, "purpose", purpose="view") == expected


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_result_for_another_fit_is_never_used(tmp_path, suffix):
    adata = fitted(
        np.hstack([low_rank((300, 80), 2, 0, 0), low_rank((300, 80), 5, 0, 1)]),
        12,
        scale=True,
        mask_var=np.arange(160) < 80,
    )
    analysed(adata)
    adata = reloaded(adata, tmp_path, suffix)
    assert "parallel analysis: 2" in texts(sx.pl.scree(adata, return_fig=True))
    sx.tl.pca_svd(adata, 12, scale=True, mask_var=np.arange(160) >= 80)
    assert sx.tl.choose_n_pcs(adata) == 5
    assert not any("parallel" in text for text in texts(sx.pl.scree(adata, return_fig=True)))
    assert "parallel analysis: 5" in texts(sx.pl.scree(adata, rules=True, return_fig=True))
    assert sx.pl.parallel_analysis(adata, show=False).get_title("left") == "5 components stand above noise"


@pytest.mark.parametrize(
    "options", [{"method": "horn"}, {"quantile": 95}, {"n_draws": 0}, {"n_comps": 999}], ids=str
)
def test_bad_arguments(options):
    adata = cells()
    with refused(adata, ValueError, next(iter(options))):
        sx.tl.parallel_analysis(adata, **options)
