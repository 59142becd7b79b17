import tracemalloc

import numpy as np
import pandas as pd
import pytest
from benchmarks import integration_cases as cases
from hypothesis import given, settings
from hypothesis import strategies as st

import scpca_ext as sx
from scpca_ext._methods.integration.clusters import bearings, memberships
from scpca_ext._methods.integration.groups import even_sample
from scpca_ext._methods.integration.mapping import map_query
from support import data_file, embedded, made_once, refused, reloaded, slots

N_DIMS = 20
CENTRES = 9 * np.eye(N_DIMS)[:5]
SHIFT, OTHER = 5 * np.eye(N_DIMS)[-1], 5 * np.eye(N_DIMS)[-2]


def cloud(kind, n_cells, random):
    """Cells of one type, which also vary along an axis of that type's own."""
    return CENTRES[kind] + random.normal(size=(n_cells, N_DIMS)) * (1 + 1.5 * np.eye(N_DIMS)[5 + kind])


def study(*parts, seed=0):
    """Each part is a batch, its numbers of cells by type, and what is added to them. `X_true` lacks that."""
    random, truth, added, obs = np.random.default_rng(seed), [], [], []
    for batch, sizes, offset in parts:
        for kind, size in enumerate(sizes):
            truth.append(cloud(kind, size, random))
            added.append(np.zeros((size, N_DIMS)) + offset)
            obs += [(batch, f"type {kind}")] * size
    truth, (batch, label) = np.vstack(truth), zip(*obs, strict=True)
    centre = (truth + np.vstack(added)).mean(axis=0)
    adata = embedded(truth + np.vstack(added) - centre, batch=list(batch), label=list(label))
    adata.obsm["X_true"] = truth - centre
    return adata


def two_batches(size=100):
    return study(("a", [size] * 3, 0), ("b", [size] * 3, SHIFT))


def integrated(adata, *args, **options):
    sx.tl.integrate(adata, *args or ["batch"], **options)
    return adata.obsm["X_integrated"]


def error(adata, scores, truth=None):
    """The root mean squared distance from the truth, which is known up to one common shift."""
    gaps = scores - (adata.obsm["X_true"] if truth is None else truth)
    return np.sqrt(((gaps - gaps.mean(axis=0)) ** 2).sum(axis=1).mean())


@made_once
def with_genes():
    adata = sx.datasets.simulate_cells(900, 300, n_types=3, n_donors=6, batch_effect=0, density=0.3)
    counts = adata.X.toarray()
    counts[(adata.obs["batch"] == "batch 2").to_numpy(), :5] += 12
    adata.X = counts
    sx.tl.pca_svd(adata, 10, normalize="log")
    return adata


@pytest.mark.parametrize("target", cases.TARGETS, ids=lambda target: target.name)
def test_the_targets_on_real_cells(target):
    data_file("kang_full.h5ad")
    adata = target.make()
    assert target.is_met(target.measure(adata, integrated(adata, **target.options)))


@pytest.mark.parametrize("seed", range(4))
def test_a_thousand_cells_pass_as_the_whole_study_does(seed):
    data_file("kang_full.h5ad")
    whole = cases.real("kang_full", "condition")
    adata = whole[np.random.default_rng(seed).permutation(whole.n_obs)[:1000]].copy()
    integrated(adata, rng=seed)
    assert sx.get.batch_check(adata, "batch", "label", key="integrated").attrs["verdict"] == "mostly mixed"


@pytest.mark.parametrize("line", ["H1975", "H2228", "HCC827"])
def test_a_protocol_with_one_line_of_its_own_is_not_laid_on_another(line):
    data_file("mixology.h5ad")
    whole = cases.real("mixology", "batch", "cell_line")
    adata = whole[(whole.obs["label"] == line) == (whole.obs["batch"] == "dropseq")].copy()
    assert cases.purity(adata, integrated(adata)) > cases.purity(adata, adata.obsm["X_pca"]) - 0.01


@pytest.mark.parametrize("seed", [3004, 3008], ids=["CD4", "CD8"])
def test_sorted_t_cells_join_their_type_among_related_ones(seed):
    data_file("kang_full.h5ad")
    adata = cases.sorted_type("kang_full", "condition", seed=seed)
    assert cases.mixing(adata, integrated(adata)) > 0.8


def test_batches_of_one_type_each_are_not_joined_unless_they_have_one_label():
    data_file("pancreas_cepo.h5ad")
    adata = cases.lone_type("pancreas_cepo", "batch", seed=1002)
    assert cases.purity(adata, integrated(adata)) > 0.98
    assert cases.mixing(adata, integrated(adata, keep="label")) > 0.75


def test_monocytes_in_opposite_shares_stay_two_types():
    data_file("kang_full.h5ad")
    adata = cases.skewed("kang_full", "condition", seed=1000)
    mixing, purity = cases.mixing_and_purity(adata, integrated(adata))
    assert mixing > 0.9
    assert purity > cases.purity(adata, adata.obsm["X_pca"]) - 0.025


def test_two_tumours_that_match_are_no_treatment_among_five_patients():
    data_file("mixology.h5ad")
    adata = cases.tumours(30, 1, seed=333)
    assert cases.purity(adata, integrated(adata)) > cases.purity(adata, adata.obsm["X_pca"]) - 0.01


def test_related_types_in_opposite_shares_are_not_drawn_together():
    related = 6 * np.eye(N_DIMS)[12]
    parts = [("a", [500, 300, 300], 0), ("a", [100], related), ("b", [100, 300, 300], SHIFT)]
    adata = study(*parts, ("b", [500], SHIFT + related))
    is_related = np.repeat([0, 1, 0, 1], [1100, 100, 700, 500])
    assert error(adata, integrated(adata), adata.obsm["X_true"] + np.outer(is_related, related)) < 0.35


@pytest.mark.parametrize("strength", [1, 8])
def test_a_shift_is_removed_however_the_batches_are_made_up(strength):
    adata = study(
        ("a", [300, 100, 200], 0), ("b", [100, 300, 150], strength * SHIFT), ("c", [90, 90, 0], OTHER)
    )
    assert error(adata, integrated(adata)) < 1.1


def test_studies_of_opposite_make_up_meet_under_a_strong_effect():
    adata = study(("a", [600, 600, 50, 50, 50], 0), ("b", [50, 50, 600, 600, 50], 4 * SHIFT + CENTRES[1] / 2))
    assert error(adata, integrated(adata)) < 0.8


@pytest.mark.parametrize(("excess", "is_apart"), [(SHIFT, False), (OTHER, True)], ids=["stronger", "another"])
def test_a_response_that_is_only_stronger_in_one_type_is_not_left_apart(excess, is_apart):
    adata = study(
        ("a", [500, 500, 100], 0), ("b", [500, 500], 0.6 * SHIFT), ("b", [0, 0, 100], 0.6 * SHIFT + excess)
    )
    integrated(adata)
    assert adata.obs["integrated_apart"].notna().any() == is_apart


def test_a_batch_effect_that_differs_by_type_is_removed():
    adata = study(
        ("a", [300] * 3, 0),
        ("b", [300], SHIFT),
        ("b", [0, 300], SHIFT + 0.8 * OTHER),
        ("b", [0, 0, 300], SHIFT),
    )
    one_shift = adata.obsm["X_pca"] - np.outer(adata.obs["batch"] == "b", SHIFT + 0.8 * OTHER / 3)
    truth = adata.obsm["X_true"] + np.outer(adata.obs["label"] == "type 1", 0.4 * OTHER)  # They meet halfway.
    assert error(adata, integrated(adata), truth) < 0.4 < 0.9 < error(adata, one_shift, truth)


@pytest.mark.parametrize("n_batches", [2, 8, 300])
def test_nothing_moves_without_a_batch_effect(n_batches):
    adata = study(("a", [500] * 3, 0))
    adata.obs["batch"] = np.random.default_rng(0).integers(n_batches, size=adata.n_obs)
    assert error(adata, integrated(adata)) < 0.2


def test_one_population_in_two_batches_is_joined():
    adata = study(("a", [300], 0), ("b", [300], 3 * SHIFT))
    assert error(adata, integrated(adata)) < 0.5


def test_hundreds_of_small_batches_and_single_cells():
    random = np.random.default_rng(0)
    parts = [(f"b{i}", [7, 7, 6], random.normal(0, 1, N_DIMS)) for i in range(200)]
    adata = study(*parts, ("one", [1], 0), ("two", [1, 1], 0))
    assert error(adata, integrated(adata)) < 0.45 * error(adata, adata.obsm["X_pca"])


def test_a_small_population_that_differs_stays_apart_and_is_named():
    adata = study(
        ("a", [500, 500, 500, 80], 0),
        ("b", [500, 500, 500], 0.6 * SHIFT),
        ("b", [0, 0, 0, 80], 0.6 * SHIFT + 1.2 * OTHER),
    )
    scores, is_rare, is_b = integrated(adata), adata.obs["label"] == "type 3", adata.obs["batch"] == "b"
    gap = scores[is_rare & is_b].mean(axis=0) - scores[is_rare & ~is_b].mean(axis=0)
    assert gap[-2:] == pytest.approx([6, 0], abs=0.8)
    assert (adata.obs["integrated_apart"].notna() == is_rare).mean() > 0.99
    table = adata.uns["integrated"]["apart"].set_index("population")
    assert table["n_cells"].to_dict() == adata.obs["integrated_apart"].value_counts().to_dict()
    assert sorted(table["batch"]) == ["a", "b"]
    assert "Left apart" in adata.uns["integrated"]["message"]


def patients(own, n_healthy=60):
    """Four patients, whose tumours are most of their cells. Returns the truth with the tumours' differences."""
    shifts, tumours = 2 * np.eye(N_DIMS)[10:14], own * np.eye(N_DIMS)[14:18]
    healthy = [(f"p{i}", [0, n_healthy, n_healthy], shifts[i]) for i in range(4)]
    adata = study(*healthy, *[(f"p{i}", [400], shifts[i] + tumours[i]) for i in range(4)])
    adata.obs["healthy"] = adata.obs["label"] != "type 0"
    return adata, adata.obsm["X_true"] + np.vstack(
        [np.zeros((8 * n_healthy, N_DIMS)), np.repeat(tumours, 400, axis=0)]
    )


@pytest.mark.parametrize("rng", [0, 1])
def test_tumours_are_not_taken_for_batch(rng):
    adata, truth = patients(own=6, n_healthy=30)
    assert error(adata, integrated(adata, rng=rng), truth) < 0.8


def test_tumours_at_the_centre_that_the_healthy_cells_echo_a_little_are_kept():
    own = 6 * np.eye(N_DIMS)[10:16]
    healthy = [(f"p{i}", [0, 12, 12], 0.3 * own[i]) for i in range(6)]
    adata = study(*healthy, *[(f"p{i}", [400], own[i]) for i in range(6)])
    is_tumour = (adata.obs["label"] == "type 0").to_numpy()
    adata.obsm["X_pca"][~is_tumour, :10] *= 3
    means = (
        pd.DataFrame(integrated(adata)[is_tumour]).groupby(adata.obs["batch"].to_numpy()[is_tumour]).mean()
    )
    assert np.linalg.norm(means - means.mean(), axis=1).min() > 3.5  # 3.8 is the tumours' own.


def test_cells_at_the_centre_do_not_join_distant_clusters():
    points = np.random.default_rng(0).normal(scale=0.1, size=(200, N_DIMS))
    centres = np.vstack([points[0], 2 * CENTRES, -2 * CENTRES])
    assert memberships(points, 15 * bearings(centres), np.ones(len(centres)))[:, 0].min() > 0.99


def test_controls_keep_what_the_default_would_remove():
    adata, truth = patients(own=2.5)
    assert (
        error(adata, integrated(adata, controls="healthy"), truth)
        < 0.8
        < error(adata, integrated(adata), truth)
    )


@pytest.mark.parametrize("seed", range(3))
def test_controls_join_cells_of_unlike_shape_and_a_batch_without_peers_has_no_say(seed):
    far = 4 * SHIFT
    adata = study(("a", [300], 0), ("b", [0, 300], far), ("c", [0, 0, 300], 0), seed=seed)
    adata.obs["kind"] = np.where(adata.obs["batch"] == "c", "other", "same")

    def gap(scores):
        return np.linalg.norm(scores[:300].mean(axis=0) - scores[300:600].mean(axis=0))

    assert gap(integrated(adata, keep="kind")) > 20
    assert gap(integrated(adata, keep="kind", controls=np.ones(adata.n_obs, bool))) < 1


def test_only_the_controls_teach_and_a_mask_is_recorded():
    adata, _ = patients(own=3)
    mask = adata.obs["healthy"].to_numpy()
    first = integrated(adata, controls=mask)
    assert (adata.obs[adata.uns["integrated"]["params"]["controls"]] == mask).all()
    adata.obsm["X_pca"][~mask] *= -2
    assert np.array_equal(integrated(adata, controls="healthy")[mask], first[mask])
    assert "integrated_controls" not in adata.obs


def test_cells_of_a_type_that_their_batch_has_no_controls_of_take_its_shift():
    adata = study(("a", [200] * 3, 0), ("b", [200, 0, 200], SHIFT), ("b", [0, 200], SHIFT + OTHER))
    is_other = (adata.obs["batch"] == "b") & (adata.obs["label"] == "type 2")
    steps = (adata.obsm["X_pca"] - integrated(adata, controls=~is_other))[is_other]
    assert np.abs(steps[:, :-2]).max() < 0.3


def test_a_sorted_batch_joins_its_own_type_and_no_other():
    mixture = [("a", [300] * 3, 0), ("b", [300] * 3, 0.4 * SHIFT)]
    known, novel = (
        study(*mixture, ("c", [300], OTHER)),
        study(*mixture, ("c", [0, 0, 0, 300], CENTRES[0] / 2)),
    )
    assert error(known, integrated(known)) < 0.6
    integrated(novel)
    is_novel = novel.obs["batch"] == "c"
    assert novel.obs["integrated_shift"][is_novel].max() < 0.5
    assert novel.obs["integrated_apart"][is_novel].notna().all()


def test_keep_protects_a_condition_that_the_batches_are_nested_in():
    effect = 3 * np.eye(N_DIMS)[12]
    offsets = {"a": SHIFT, "b": -SHIFT, "c": effect + OTHER, "d": effect - OTHER}
    adata = study(*[(batch, [150] * 3, offset) for batch, offset in offsets.items()])
    adata.obs["treated"] = adata.obs["batch"].isin(["c", "d"])
    truth = adata.obsm["X_true"] + np.outer(adata.obs["treated"], effect)
    assert (
        error(adata, integrated(adata, keep="treated"), truth)
        < 0.6
        < 1.2
        < error(adata, integrated(adata), truth)
    )


def test_keep_protects_a_condition_that_is_crossed_unevenly_with_the_batches():
    effect = 2 * np.eye(N_DIMS)[12]
    parts = [
        ("a", [300] * 2, 0),
        ("a", [60] * 2, effect),
        ("b", [60] * 2, SHIFT),
        ("b", [300] * 2, SHIFT + effect),
    ]
    adata = study(*parts, ("b", [100] * 2, SHIFT - effect))
    dose = np.repeat([0, 1, 0, 1, -1], [600, 120, 120, 600, 200])
    adata.obs["dose"] = pd.Categorical(dose)
    # The level that only one batch has must take that batch's shift too.
    assert error(adata, integrated(adata, keep="dose"), adata.obsm["X_true"] + np.outer(dose, effect)) < 0.5


def test_several_columns_are_their_combinations():
    adata = study(
        *[(f"{run}{lane}", [80] * 2, run * SHIFT + lane * OTHER) for run in (0, 1) for lane in (0, 1)]
    )
    adata.obs["run"], adata.obs["lane"] = adata.obs["batch"].str[0], adata.obs["batch"].str[1].astype(int)
    assert np.array_equal(integrated(adata, ["run", "lane"]), integrated(adata))


def test_batches_that_meet_no_other_are_named_and_stay(monkeypatch):
    monkeypatch.setattr("scpca_ext._util.log.notice", (notices := []).append)
    adata = study(*[(batch, [60] * 2, i * SHIFT) for i, batch in enumerate("abcd")])
    adata.obs["site"] = adata.obs["batch"] == "c"
    integrated(adata, keep="site", controls=adata.obs["batch"] != "d")
    assert [notice.rsplit(": ", 1)[1] for notice in notices[:2]] == ["'d'.", "'c'."]
    assert adata.obs["integrated_shift"][adata.obs["batch"].isin(["c", "d"])].max() < 1e-3
    assert notices[2] == adata.uns["integrated"]["message"]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"keep": "batch"}, ValueError, "cannot be told from"),
        ({"keep": ["label", "batch"]}, ValueError, "cannot be told from"),
        ({"keep": "age"}, ValueError, "holds numbers"),
        ({"keep": "gappy"}, ValueError, "missing"),
        ({"batch_key": "gappy"}, ValueError, "missing"),
        ({"batch_key": "same"}, ValueError, "one level"),
        ({"batch_key": []}, ValueError, "empty"),
        ({"batch_key": "bach"}, KeyError, "Did you mean 'batch'"),
        ({"batch_key": "age"}, ValueError, "at most 5,000"),
        ({"controls": "is_a"}, ValueError, "fewer than two"),
        ({"controls": np.zeros(6000, bool)}, ValueError, "fewer than two"),
        ({"controls": "label"}, ValueError, "booleans"),
        ({"n_pcs": 21}, ValueError, "between 1 and 20"),
        ({"key": "flat"}, ValueError, "no variance"),
        ({"key": "holed"}, ValueError, "NaN"),
        ({"key_added": "flat"}, ValueError, "already holds"),
    ],
)
def test_bad_input_is_refused(options, kind, message):
    adata = two_batches(1000)
    is_a = adata.obs["batch"] == "a"
    adata.obs = adata.obs.assign(
        age=np.arange(6000.0), same="x", is_a=is_a, gappy=adata.obs["label"].where(is_a)
    )
    adata.obsm.update(flat=np.ones((6000, 3)), holed=np.full((6000, 3), np.nan))
    with refused(adata, kind, message):
        sx.tl.integrate(adata, **{"batch_key": "batch", **options})


def test_it_is_not_stacked():
    integrated(adata := two_batches())
    with refused(adata, ValueError, "integrated already"):
        sx.tl.integrate(adata, "batch", key="integrated")
    with pytest.raises(KeyError, match="not a result of"):
        sx.get.batch_shifts(adata, key="pca")


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_it_says_what_it_did_also_after_saving(tmp_path, suffix):
    adata = with_genes()
    before = slots(adata)
    scores = integrated(adata, n_pcs=8)
    after = slots(adata)
    assert all(
        after[slot][key] == before[slot][key] for slot in ("obsm", "varm", "uns") for key in before[slot]
    )
    steps = adata.obsm["X_pca"][:, :8] - scores
    np.testing.assert_allclose(adata.obs["integrated_shift"], np.linalg.norm(steps, axis=1), atol=1e-4)

    table = sx.get.batch_shifts(reloaded(adata, tmp_path, suffix), n_genes=5)
    means = pd.DataFrame(steps).groupby(adata.obs["batch"].to_numpy(str)).mean()
    np.testing.assert_allclose(table["shift"][means.index], np.linalg.norm(means, axis=1), rtol=1e-4)
    for text in table.loc["batch 2", "genes_up"], table.loc["batch 1", "genes_down"]:
        assert set(text.split(", ")) == set(adata.var_names[:5])
        assert text in adata.uns["integrated"]["message"]


def test_cells_that_the_pca_left_out_are_moved_but_do_not_teach():
    adata = with_genes()
    is_fitted = np.arange(adata.n_obs) % 4 < 3
    sx.tl.pca_svd(adata, 10, normalize="log", mask_obs=is_fitted)
    alone = embedded(adata.obsm["X_pca"][is_fitted], batch=adata.obs["batch"].to_numpy()[is_fitted])
    np.testing.assert_allclose(integrated(adata)[is_fitted], integrated(alone), atol=1e-3)
    moved = adata.obs["integrated_shift"]
    assert moved[~is_fitted].mean() == pytest.approx(moved[is_fitted].mean(), rel=0.1)


def test_later_tests_know_of_it():
    adata = with_genes()
    adata.obs["arm"] = adata.obs["donor"].isin(["donor 1", "donor 2", "donor 3"])
    integrated(adata, "donor", keep="arm")
    sx.tl.pc_association(adata, ["arm"], key="integrated")
    assert sx.get.pc_association(adata, key="integrated")["pvalue"].isna().all()


def test_many_cells_give_the_same_bytes_on_any_threads_and_need_no_memberships():
    adata = study(("a", [14_000] * 3, 0), ("b", [9_000] * 3, SHIFT), ("c", [30] * 3, OTHER))
    adata.obsm["X_pca"] = adata.obsm["X_pca"].astype(np.float32)
    tracemalloc.start()
    scores = integrated(adata, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes + adata.n_obs * 64 * 4
    assert scores.tobytes() == integrated(adata, n_jobs=3).tobytes()
    assert error(adata, scores) < 0.3
    assert np.abs((scores - adata.obsm["X_true"])[-90:].mean(axis=0)[-2]) < 0.5


@settings(max_examples=12)
@given(st.integers(-60, 60), st.permutations(["x", "10", "a/b"]), st.sampled_from([np.float32, np.float64]))
def test_units_and_names_do_not_matter(power, names, dtype):
    adata = study(("a", [40] * 3, 0), ("b", [30] * 3, SHIFT), ("c", [5] * 3, OTHER))
    scores = adata.obsm["X_pca"] = adata.obsm["X_pca"].astype(dtype)
    other = embedded(
        scores * 2.0**power, batch=adata.obs["batch"].map(dict(zip("abc", names, strict=True))).to_numpy()
    )
    assert integrated(other).dtype == dtype
    assert np.array_equal(other.obsm["X_integrated"], integrated(adata) * 2.0**power)


def test_the_origin_and_the_axes_do_not_matter():
    adata, turn = two_batches(), np.linalg.qr(np.random.default_rng(0).normal(size=(N_DIMS, N_DIMS)))[0]
    other = embedded(adata.obsm["X_pca"] @ turn + 1e4, batch=adata.obs["batch"].to_numpy())
    np.testing.assert_allclose(integrated(other) - 1e4, integrated(adata) @ turn, atol=0.01)


@given(
    st.integers(2, 70), st.integers(1, 6), st.integers(2, 9), st.sampled_from([2, 1000]), st.integers(0, 99)
)
def test_any_small_input_gives_bounded_moves(n_cells, n_dims, n_batches, n_values, seed):
    random = np.random.default_rng(seed)
    scores = random.integers(n_values, size=(n_cells, n_dims))
    scores[:2, 0] = 0, n_values
    adata = embedded(scores, batch=np.arange(n_cells) % n_batches)
    assert np.isfinite(integrated(adata)).all()
    assert adata.obs["integrated_shift"].max() <= 1.5 * np.linalg.norm(np.ptp(scores, axis=0))


@given(st.lists(st.integers(0, 60), min_size=1, max_size=8).filter(sum), st.integers(1, 200))
def test_the_sample_keeps_small_groups_whole(sizes, wanted):
    group = np.repeat(np.arange(len(sizes)), sizes)
    drawn = even_sample(np.arange(len(group)), group, wanted, np.random.default_rng(0))
    taken = np.bincount(group[np.unique(drawn)], minlength=len(sizes))
    assert (taken == np.minimum(sizes, taken.max())).all()
    assert min(wanted, len(group)) <= len(drawn) < wanted + len(sizes)


@pytest.mark.parametrize(
    ("sizes", "offset", "is_removed"),
    [
        ([200, 50, 100], 2 * SHIFT, True),
        ([200, 50, 100], 0 * SHIFT, True),
        ([0, 200], OTHER, True),
        ([0, 200], 0 * SHIFT, True),
        ([0, 200], 2.5 * np.eye(N_DIMS)[6], False),
        ([150, 150, 150, 150], SHIFT, True),
        ([0, 0, 0, 200], CENTRES[0] / 2, False),
    ],
    ids=[
        "mixture",
        "no effect",
        "sorted",
        "sorted, no effect",
        "one end of a type",
        "one more type",
        "only another type",
    ],
)
def test_a_query_is_moved_by_its_batch_effect_alone(sizes, offset, is_removed):
    adata = study(("reference", [700] * 3, 0), ("query", sizes, offset))
    scores = adata.obsm["X_pca"]
    steps = scores[2100:] - map_query(scores[:2100], scores[2100:]).scores
    assert np.linalg.norm(steps - is_removed * offset, axis=1).mean() < (1 if offset.any() else 0.05)


def test_a_query_is_compared_with_its_own_level():
    effect = 3 * np.eye(N_DIMS)[12]
    adata = study(("a", [400] * 2, 0), ("b", [400] * 2, effect), ("query", [200] * 2, effect + SHIFT))
    (reference, query), theirs = np.split(adata.obsm["X_pca"], [1600]), np.repeat([0, 1], 800)
    known, unknown = (map_query(reference, query, levels=(theirs, np.full(400, level))) for level in (1, 2))
    assert np.linalg.norm(known.shifts[0] - SHIFT) < 0.6
    assert unknown.moved.max() < 1e-3
