from itertools import combinations

import anndata as ad
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import pdist, squareform

import scpca_ext as sx
from scpca_ext._methods.distances import inner_products
from support import DISTANCES, embedded, real, reference, refused

EUCLIDEAN = {"use_rep": "X_pca", "metric": "euclidean"}


def run(adata, *args, **options):
    sx.tl.permanova(adata, *args, **options)
    return adata.uns["permanova"]


@pytest.mark.parametrize(("name", "kind", "options"), DISTANCES)
def test_matches_adonis2(name, kind, options):
    [expected] = [table for table in reference(f"{name}.pcoa")[kind]["adonis2"] if len(table["term"]) == 3]
    result = run(real(name), expected["term"][0], n_permutations=9999, **options)
    assert result["statistic"] == pytest.approx(expected["F"][0], rel=1e-9)
    assert result["r2"] == pytest.approx(expected["R2"][0], rel=1e-9)
    # R's p counts successes in 999 random permutations, so it is a binomial draw around ours.
    hits = round(1000 * expected["p"][0]) - 1
    assert stats.binomtest(hits, 999, result["classical_pvalue"]).pvalue > 0.001


def test_small_designs_get_the_exact_p_of_both_f_statistics():
    adata = ad.AnnData(np.random.default_rng(0).poisson(3, (10, 8)).astype(float))
    adata.obs["group"] = list("aaaabbbbbb")
    squares = squareform(pdist(adata.X, "braycurtis")) ** 2

    def statistics(first):
        groups = [list(first), sorted(set(range(10)) - set(first))]
        within = np.array([squares[np.ix_(rows, rows)].sum() / 2 / len(rows) for rows in groups])
        between, sizes = squares.sum() / 20 - within.sum(), np.array([4, 6])
        # The classical F, and the modified one of Anderson and others (2017).
        return between / within.sum(), between / ((1 - sizes / 10) @ (within / (sizes - 1)))

    null = np.array([statistics(first) for first in combinations(range(10), 4)])
    classical, modified = np.mean(null >= null[0] - 1e-12, axis=0)
    result = run(adata, "group")
    assert classical != modified
    assert (result["classical_pvalue"], result["pvalue"]) == pytest.approx((classical, modified))
    assert (result["n_permutations"], result["min_pvalue"]) == (210, pytest.approx(1 / 210))


@pytest.mark.parametrize("options", [{}, {"sample_key": "donor"}, {"strata": "block"}], ids=str)
@pytest.mark.parametrize("key", ["group", "number"])
def test_every_route_gives_the_same_test(key, options):
    random, donor = np.random.default_rng(0), np.arange(300) % 30
    number = np.where(donor == 3, np.nan, random.normal(size=30)[donor])
    adata = embedded(
        random.normal(size=(300, 4)),
        donor=donor.astype(str),
        group=(donor % 3).astype(str),
        number=number,
        block=donor < 15,
    )
    adata.obsp["d"] = squareform(pdist(adata.obsm["X_pca"]))
    results = [run(adata, key, **EUCLIDEAN, **options), run(adata, key, obsp_key="d", **options)]
    assert len({result["pvalue"] for result in results}) == 1
    np.testing.assert_allclose([result["statistic"] for result in results], results[0]["statistic"])
    assert results[0]["n_samples"] == (290 if key == "number" else 300)


def test_dispersion_is_an_anova_of_distances_to_centroids():
    group = np.repeat([0, 1], [15, 60])
    points = np.random.default_rng(3).normal(size=(75, 6)) * np.where(group, 1, 5)[:, None]
    result = run(embedded(points, group=group), "group", **EUCLIDEAN)
    spreads = [np.linalg.norm(part - part.mean(axis=0), axis=1) for part in (points[:15], points[15:])]
    assert result["dispersion"]["statistic"] == pytest.approx(stats.f_oneway(*spreads).statistic)
    np.testing.assert_allclose(result["dispersion"]["mean_distance"], [part.mean() for part in spreads])
    assert "differ in spread" in result["message"]


def test_subjects_are_respected():
    subject, site, rejections = np.repeat(np.arange(10), 6), np.tile([0, 1], 30), []
    for seed in range(60):
        random = np.random.default_rng(seed)
        points = 4 * random.normal(size=(10, 5))[subject] + random.normal(size=(60, 5)) + 0.7 * site[:, None]
        adata = embedded(points, subject=subject, site=site, smoker=subject % 2)
        tests = [
            ("smoker", {}),
            ("smoker", {"sample_key": "subject"}),
            ("site", {}),
            ("site", {"strata": "subject"}),
        ]
        rejections.append(
            [run(adata, key, n_permutations=299, **EUCLIDEAN, **o)["pvalue"] <= 0.05 for key, o in tests]
        )
    naive_false, whole_false, naive_power, paired_power = np.mean(rejections, axis=0)
    assert naive_false > 0.7
    assert whole_false < 0.13
    assert paired_power > 0.9 > naive_power
    with refused(adata, ValueError, "constant within each stratum"):
        sx.tl.permanova(adata, "smoker", strata="subject", **EUCLIDEAN)


@pytest.mark.parametrize("options", [{}, {"sample_key": "donor"}], ids=str)
@pytest.mark.parametrize("key", ["group", "number"])
@pytest.mark.parametrize("most_explicit", [0, 10_000])
@pytest.mark.parametrize("n_features", [20, 300])
def test_points_give_the_test_of_their_distances(monkeypatch, n_features, most_explicit, key, options):
    monkeypatch.setattr(inner_products, "_MOST_EXPLICIT", most_explicit)
    random, donor = np.random.default_rng(1), np.arange(200) % 23
    values = random.poisson(0.5, (200, n_features)).astype(float)
    adata = ad.AnnData(sparse.csr_array(values), obsp={"d": squareform(pdist(values))})
    adata.obs = adata.obs.assign(
        donor=donor.astype(str), group=donor % 4, number=random.normal(size=23)[donor]
    )
    ours, expected = (
        run(adata, key, **given, **options) for given in ({"metric": "euclidean"}, {"obsp_key": "d"})
    )
    for name in ("statistic", "pvalue"):
        assert ours[name] == pytest.approx(expected[name], rel=1e-9)
        assert key == "number" or ours["dispersion"][name] == pytest.approx(
            expected["dispersion"][name], rel=1e-9
        )
