from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import scpca_ext as sx
from support import cells, embedded, prepared, reference, refused, reloaded

DATA_SETS = ["bladderbatch", "breast_vdx", "kang_ifnb", "mixology", "stemcells"]


def table_of(adata, *keys, **options):
    sx.tl.pc_association(adata, *keys, **options)
    return adata.uns["pc_association"]["table"].set_index("covariate")


@pytest.mark.parametrize("name", DATA_SETS)
def test_matches_r(name):
    adata, expected = prepared(name), reference(f"{name}.pc_association")
    sx.tl.pca_svd(adata, 10, dtype="float64")
    table = table_of(adata, list(expected["by_key"]), sample_key=None)
    for key, fit in expected["by_key"].items():
        for ours, theirs in [("r2", "r2"), ("adj_r2", "adj_r2"), ("pvalue", "p")]:
            np.testing.assert_allclose(table.loc[key, ours], fit[theirs], rtol=1e-5, atol=1e-290)
    if "adjusted" in expected:
        (batch, by_batch), (biology, by_biology) = expected["adjusted"]["by_key"].items()
        sx.tl.batch_check(adata, batch, biology)
        split = adata.uns["batch_check"]["table"]
        np.testing.assert_allclose(split["batch_partial_r2"], by_batch["partial_r2"], atol=1e-7)
        np.testing.assert_allclose(split["biology_partial_r2"], by_biology["partial_r2"], atol=1e-7)


@given(seed=st.integers(0, 10**6), n_rows=st.sampled_from([30, 9000]), gaps=st.sampled_from([0, 0.2]))
def test_matches_scipy_with_missing_values_and_unused_levels(seed, n_rows, gaps):
    random = np.random.default_rng(seed)
    codes, number = (
        np.where(random.random(n_rows) < gaps, -1, np.arange(n_rows) % 3 * 2),
        random.normal(1e6, 1, n_rows),
    )
    scores = random.normal(500, 1, (n_rows, 3)) + 0.1 * np.c_[codes, number, codes]
    number[random.random(n_rows) < gaps] = np.nan
    adata = embedded(scores, group=pd.Categorical.from_codes(codes, list("abcde")), number=number)
    table, known = table_of(adata), ~np.isnan(number)
    anova = stats.f_oneway(*(scores[codes == code] for code in (0, 2, 4)))
    np.testing.assert_allclose(table.loc["group", "pvalue"], anova.pvalue, rtol=1e-6, atol=1e-290)
    slopes = [stats.linregress(number[known], column[known]) for column in scores.T]
    np.testing.assert_allclose(table.loc["number", "r2"], [fit.rvalue**2 for fit in slopes], atol=1e-8)
    np.testing.assert_allclose(table["padj"], stats.false_discovery_control(table["pvalue"]))


@pytest.mark.parametrize(("dtype", "options"), [(str, {}), (int, {}), (float, {"batch_key": "batch"})])
def test_categories_are_never_numbers(dtype, options):
    batch = np.repeat([1, 2, 3], 20)
    adata = embedded(
        np.c_[5.0 * (batch == 2)] + np.random.default_rng(0).normal(0, 0.1, (60, 2)),
        batch=batch.astype(dtype),
    )
    assert (table_of(adata, **options)["r2"] > 0.99).all()


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_default_columns_ranking_and_saving(tmp_path, suffix):
    adata = cells()
    adata.obs = adata.obs.assign(
        same="x", barcode=adata.obs_names, empty=np.nan, flag=np.arange(400) % 2 == 0
    )
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(["a/b", "$c"])
    sx.tl.pca_svd(adata, 6)
    table = table_of(adata)
    sx.tl.batch_check(adata, "batch", "cell_type", sample_key="donor")
    saved = reloaded(adata, tmp_path, suffix).uns
    result = saved["pc_association"]
    assert set(table.index) == {"cell_type", "batch", "donor", "depth", "flag"}
    assert len(result["skipped"]) == 3
    assert "first 6 components" in result["denominator"]
    top = result["ranking"].iloc[0]
    assert top["covariate"] == table.index[0]
    assert result["ranking"]["weighted_r2"].is_monotonic_decreasing
    weighted = np.average(table.loc[top["covariate"], "r2"], weights=adata.uns["pca"]["variance"])
    assert top["weighted_r2"] == pytest.approx(weighted, rel=1e-5)
    assert saved["batch_check"]["message"] == adata.uns["batch_check"]["message"]
    for key, match in [("same", "constant"), ("barcode", "its own value")]:
        with refused(adata, ValueError, match):
            sx.tl.pc_association(adata, key)


def donors(seed, n_donors, n_axes, effect=0.0):
    random = np.random.default_rng(seed)
    donor = np.repeat(np.arange(n_donors), random.integers(20, 60, n_donors))
    scores = random.normal(size=(n_donors, n_axes))[donor] + random.normal(size=(len(donor), n_axes))
    part = random.integers(2, size=len(donor))
    by_part = random.normal(0, 0.5, (n_donors, n_axes))[donor] * (part[:, None] - 0.5)
    obs = {"donor": donor, "group": donor % 2, "age": random.normal(size=n_donors)[donor], "part": part}
    return embedded(
        scores + by_part + effect * (donor[:, None] % 2), **obs, dose=part + random.random(len(donor))
    )


@pytest.mark.parametrize("key", ["group", "age", "part", "dose"])
def test_sample_level_tests_reject_at_the_nominal_rate(key):
    rates = [
        np.mean([table_of(donors(seed, 10, 100), key, **options)["pvalue"] <= 0.05 for seed in range(10)])
        for options in ({"sample_key": "donor", "n_permutations": 999}, {"sample_key": None})
    ]
    assert 0.025 < rates[0] < 0.075
    assert rates[1] > 0.12


def test_a_small_design_is_enumerated_and_reports_its_smallest_p():
    adata = donors(0, 8, 3, effect=1.5)
    table, donor, scores = (
        table_of(adata, "group", sample_key="donor"),
        adata.obs["donor"],
        adata.obsm["X_pca"],
    )

    def statistic(chosen):
        return stats.f_oneway(scores[donor.isin(chosen)], scores[~donor.isin(chosen)]).statistic

    null = np.array([statistic(chosen) for chosen in combinations(range(8), 4)])
    np.testing.assert_allclose(table["pvalue"], (null >= statistic([0, 2, 4, 6]) * (1 - 1e-9)).mean(axis=0))
    np.testing.assert_allclose(table["min_pvalue"], 2 / 70)


def test_oestrogen_receptor_genes_lead_pc1():
    adata = prepared("breast_vdx")
    sx.tl.pca_svd(adata)
    assert {"ESR1", "GATA3"} <= set(sx.get.top_loadings(adata, 1, gene_symbols="symbol")["gene"])
