"""One rule says what a column is, in every function and at every size."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scpca_ext as sx
from support import cells, embedded, numpy_pca, refused

RANDOM = np.random.default_rng(0)
DAYS = pd.to_datetime(["2024-01-05", "2024-02-01", "2024-02-03", "2024-06-30"])
BOTH = ["categorical", "numeric"]
COLUMNS = {
    "24 codes": ("x", np.arange(1, 25), ["categorical"]),
    "200 codes": ("x", np.arange(200), ["categorical"]),
    "three codes": ("x", [1, 2, 3], ["categorical"]),
    "donor ids": ("donor_id", [101, 107, 1015, 1016], ["categorical"]),
    "codes with a gap": ("plate", [1, 2, 3, np.nan], ["categorical"]),
    "age": ("age", RANDOM.choice(np.arange(20, 80), 16, replace=False), ["numeric"]),
    "dose": ("dose", [0, 1, 5, 10, 50, 100], BOTH),
    "dose steps": ("dose", np.arange(6), BOTH),
    "unnamed integers": ("x", [3, 8, 21, 40], BOTH),
    "n_genes": ("n_genes", [811, 950, 1203, 1400], ["numeric"]),
    "total_counts": ("total_counts", [1, 2, 3, 4], ["numeric"]),
    "Seurat's": ("nCount_RNA", [811, 950, 1203, 1400], ["numeric"]),
    "floats": ("plate", [1.0, 2.0, 3.0], ["numeric"]),
    "floats as objects": ("x", np.array([0.5, 1.7, None, 2.2], object), ["numeric"]),
    "dates": ("x", DAYS, BOTH),
    "dates as objects": ("x", np.array([day.date() for day in DAYS], object), BOTH),
    "durations": ("x", DAYS - DAYS[0], ["numeric"]),
    "numbers as text": ("x", ["1", "5", "20"], ["categorical"]),
}


@pytest.mark.parametrize("case", COLUMNS)
@pytest.mark.parametrize("repeats", [2, 3, 50])
def test_the_reading_does_not_depend_on_the_number_of_rows(case, repeats):
    name, values, kinds = COLUMNS[case]
    column = pd.Series(values).repeat(repeats)
    adata = embedded(RANDOM.normal(size=(len(column), 1)))
    adata.obs[name] = column.set_axis(adata.obs_names)
    assert sorted(sx.get.pc_association(adata, name)["kind"]) == kinds
    is_gradient = sx.pl.scores(adata, name, show=False).collections[0].get_array() is not None
    assert is_gradient == (kinds == ["numeric"])


@pytest.mark.parametrize("n_plates", [3, 24, 200])
def test_coded_plates_are_groups_in_every_function(n_plates):
    plate = np.arange(1200) % n_plates + 1
    adata = cells(1200, 30, np.float64)
    adata.X = adata.X.toarray() + RANDOM.normal(size=(n_plates + 1, 30))[plate]
    adata.obs["x"] = plate
    sx.tl.pca_svd(adata, 2, dtype="float64")
    scores = pd.Series(adata.obsm["X_pca"][:, 0])
    expected = scores.groupby(plate).transform("mean").var() / scores.var()
    assert sx.get.pc_association(adata, "x")["r2"][0] == pytest.approx(expected)
    sx.tl.permanova(adata, "x", metric="euclidean", n_pcs=1, n_permutations=9)
    assert adata.uns["permanova"]["r2"] == pytest.approx(expected)
    sx.tl.pca_svd(adata, 2, regress_out="x")
    design = pd.get_dummies(plate).to_numpy(float)
    np.testing.assert_allclose(adata.uns["pca"]["variance"], numpy_pca(adata.X, 2, design=design).variance)


def test_the_integer_ages_of_donors_are_a_trend():
    donor = np.repeat(np.arange(16), 30)
    age = RANDOM.choice(np.arange(20, 80), 16, replace=False)[donor]
    adata = embedded(age[:, None] + RANDOM.normal(size=(480, 1)), age=age, donor=donor)
    assert sx.get.pc_association(adata, "age", sample_key="donor")["pvalue"].item() == pytest.approx(1e-4)


def test_both_readings_are_shown_and_a_model_asks_which():
    adata = cells(120, 30, np.float64)
    adata.obs["dose"] = dose = np.resize([0, 1, 5, 10, 50, 100], 120)
    sx.tl.pca_svd(adata, 1, dtype="float64")
    table, scores = sx.get.pc_association(adata, "dose").set_index("kind"), adata.obsm["X_pca"][:, 0]
    assert table["pvalue"]["numeric"] == pytest.approx(stats.linregress(dose, scores).pvalue)
    assert table["pvalue"]["categorical"] == pytest.approx(stats.f_oneway(*scores.reshape(20, 6).T).pvalue)
    rows = [text.get_text() for text in sx.pl.pc_association(adata, "dose", show=False).get_yticklabels()]
    assert rows == ["dose (groups)", "dose (trend)"]
    for call in (
        lambda: sx.tl.pca_svd(adata, regress_out="dose"),
        lambda: sx.tl.permanova(adata, "dose"),
        lambda: sx.tl.batch_check(adata, "batch", "dose"),
        lambda: sx.pp.correct_batch(adata, "batch", keep="dose"),
    ):
        with refused(adata, ValueError, r"astype\('category'\).*astype\(float\)"):
            call()


@pytest.mark.parametrize("values", [[0, 5, 20], [1, 2, 3, np.nan], DAYS])
def test_following_the_advice_settles_the_reading(values):
    adata = cells(120, 30)
    column = pd.Series(values).iloc[np.arange(120) % len(values)].set_axis(adata.obs_names)
    adata.obs["x"] = column
    with pytest.raises(ValueError, match="could be names of groups or amounts") as refusal:
        sx.tl.permanova(adata, "x")
    sx.tl.pca_svd(adata, 1)
    for advice, kind in zip(str(refusal.value).split("`")[1::2], BOTH, strict=True):
        adata.obs["x"] = column
        exec(advice, {"adata": adata})
        assert sx.get.pc_association(adata, "x")["kind"].tolist() == [kind]


def test_distinct_dates_and_object_floats_are_trends():
    days = np.sort(RANDOM.choice(2000, 300, replace=False))
    scores = days[:, None] + RANDOM.normal(0, 500, (300, 1))
    dates = [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in days]
    adata = embedded(scores, date=dates, amount=(days / 7).astype(object))
    np.testing.assert_allclose(
        sx.get.pc_association(adata)["r2"], [stats.linregress(days, scores[:, 0]).rvalue ** 2] * 2
    )


def test_arrow_columns():
    arrow = pytest.importorskip("pyarrow")
    codes = np.arange(90) % 3
    adata = embedded(np.c_[5.0 * (codes == 1)] + RANDOM.normal(0, 0.1, (90, 2)))
    for name, values in {
        "text": arrow.array([None, *"abc" * 30][:90]).dictionary_encode(),
        "numbers": arrow.array(10 * codes).dictionary_encode(),
        "codes": arrow.array(codes),
        "amount": arrow.array(codes + 0.5),
    }.items():
        adata.obs[name] = pd.arrays.ArrowExtensionArray(values)
    table = sx.get.pc_association(adata).query("pc == 1").set_index("covariate")
    assert (table["r2"] > 0.99).to_dict() == {"text": True, "numbers": True, "codes": True, "amount": False}
    legend = sx.pl.scores(adata, "text", show=False).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["a", "b", "c", "missing"]
