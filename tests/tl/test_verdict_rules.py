"""Each rule of the verdict, on a study that no other rule decides, and beside one that falls just short of it."""

import re

import numpy as np
import pytest
from scipy import stats

import scpca_ext as sx
from support import embedded


def study(batch, biology=None, *, n_pcs=10, seed=0):
    """Noise, with each type far from the others along the first component."""
    scores = np.random.default_rng(seed).normal(size=(len(batch), n_pcs))
    if biology is None:
        return embedded(scores, batch=np.asarray(batch, str))
    scores[:, 0] += 30 * np.unique(biology, return_inverse=True)[1]
    return embedded(scores, batch=np.asarray(batch, str), biology=np.asarray(biology, str))


def moved(adata, rows, by, pc=-1):
    adata.obsm["X_pca"][rows, pc] += by
    return adata


def checked(adata, *, has_labels=True, **options):
    sx.tl.batch_check(adata, "batch", "biology" if has_labels and "biology" in adata.obs else None, **options)
    return adata.uns["batch_check"]


CELLS = np.arange(2400)


@pytest.mark.parametrize(
    ("shift", "least", "most", "verdict"),
    [
        (0.15, 0.98, 1.02, "no batch effect"),
        (0.55, 0.92, 0.98, "mostly mixed"),
        (1.1, 0.8, 0.86, "mostly mixed"),
        (1.4, 0.7, 0.8, "batch present"),
        (2.1, 0.4, 0.6, "batch dominates"),
    ],
)
def test_the_words_rank_as_the_mixing_does(shift, least, most, verdict):
    result = checked(moved(study(CELLS % 2), CELLS % 2 == 1, shift))
    assert least < result["mixing"] < most
    assert result["verdict"] == verdict


def test_a_slight_effect_is_none_however_sure():
    cells = np.arange(12_000)
    result = checked(moved(study(cells % 2, n_pcs=3), cells % 2 == 1, 0.24))
    assert 0.98 < result["mixing"] < 0.99
    assert result["verdict"] == "no batch effect"


def test_batch_does_not_dominate_cells_that_partly_mix():
    adata = moved(study(CELLS % 3), CELLS % 3 == 0, 2.3)
    result = checked(adata)
    assert 0.6 < result["mixing"] < 0.8
    assert result["table"]["batch_effect"].max() > 0.5
    assert result["verdict"] == "batch present"


@pytest.mark.parametrize(
    ("spread", "has_labels", "verdict"),
    [
        (0.8, True, "mostly mixed"),
        (1.2, True, "batch present"),
        (1.2, False, "mostly mixed"),
        (2, False, "batch present"),
    ],
)
def test_many_batches_cannot_hide_a_component_that_is_mostly_batch(spread, has_labels, verdict):
    adata = moved(study(CELLS % 80, CELLS < 1200), CELLS, spread * stats.norm.ppf((CELLS % 80 + 0.5) / 80))
    adata.obsm["X_pca"][CELLS < 1200, 0] -= 30
    result = checked(adata, has_labels=has_labels)
    assert result["mixing"] > 0.9
    assert result["table"]["batch_effect"].max() > 0.3
    assert result["verdict"] == verdict


@pytest.mark.parametrize(("size", "verdict"), [(10, "batch present"), (30, "mostly mixed")])
def test_in_small_batches_the_components_decide(size, verdict):
    batch = np.arange(240) // size
    result = checked(moved(study(batch), batch % 2 == 1, 1.5))
    assert result["mixing"] > 0.8
    assert result["verdict"] == verdict


def test_batch_dominates_by_what_it_shares_with_less_biology():
    batch = CELLS % 2
    biology = np.where(CELLS % 40 < 6, 1 - batch, batch)
    adata = embedded(
        np.random.default_rng(0).normal(size=(2400, 10)), batch=batch, biology=biology.astype(str)
    )
    result = checked(moved(adata, batch == 1, 9))
    assert result["table"]["batch_effect"].max() < 0.5
    assert result["verdict"] == "batch dominates"
    result = checked(moved(adata, biology == 1, 10))
    assert result["table"]["batch_adj_r2"].max() > 0.5
    assert result["table"]["batch_effect"].max() > 0.1
    assert result["verdict"] == "batch present"


def test_the_leading_component_is_tested_with_most_power():
    batch = np.arange(20) % 2
    scores = np.random.default_rng(0).normal(size=(20, 15))
    scores[:, 0] = 10 * (stats.norm.ppf((np.arange(20) // 2 + 0.5) / 10) + 1.2 * batch)
    result = checked(embedded(scores, batch=batch))
    pvalues = stats.ttest_ind(scores[::2], scores[1::2]).pvalue
    weights = scores.var(axis=0) / scores.var(axis=0).sum()
    np.testing.assert_allclose(result["table"]["padj"], np.minimum(pvalues / weights, 1))
    assert 15 * pvalues[0] > 0.05  # Plain Bonferroni would miss it.
    assert result["verdict"] == "batch present"


@pytest.mark.parametrize(
    ("scale", "shift", "verdict"),
    [(0.5, 1, "batch present"), (0.1, 1, "no batch effect"), (0.5, 0.45, "no batch effect")],
)
def test_only_a_sizeable_share_of_a_component_that_matters_counts(scale, shift, verdict):
    batch = CELLS // 8
    adata = moved(study(batch), batch % 2 == 1, shift)
    adata.obsm["X_pca"][:, -1] *= scale
    result = checked(adata)
    assert result["table"]["padj"].iloc[-1] < 0.05 or shift < 1
    assert result["verdict"] == verdict


@pytest.mark.parametrize(("n_batches", "verdict"), [(2, "batch present"), (6, "mostly mixed")])
def test_a_type_may_lose_one_batch_of_many(n_batches, verdict):
    cells = np.arange(6000)
    batch, is_rare = cells % n_batches, cells < 24 * n_batches
    result = checked(moved(study(batch, is_rare), is_rare & (batch == 0), 30))
    assert result["mixing"] > 0.97
    assert result["verdict"] == verdict
    assert result["mixing_table"].iloc[0][["batch", "biology", "unmixed"]].tolist() == ["0", "True", True]


def test_a_type_that_is_split_in_part_is_named_and_passes():
    batch, is_rare = CELLS % 2, CELLS < 60
    result = checked(moved(study(batch, is_rare), is_rare & (batch == 0), 3.8))
    assert 0.25 < result["worst_mixing"] < 0.5
    assert result["verdict"] == "mostly mixed"
    assert "lowest for 'True'" in result["message"]


def test_a_small_type_is_split_although_its_groups_are_too_small_for_islands():
    cells = np.arange(3000)
    is_rare = cells < 44
    result = checked(moved(study(cells % 2, is_rare), is_rare & (cells % 2 == 0), 6))
    assert 0.1 < result["worst_mixing"] < 0.25
    assert result["verdict"] == "batch present"


def test_a_type_of_a_few_cells_is_not_judged():
    is_rare = CELLS < 24
    result = checked(moved(study(CELLS % 2, is_rare), is_rare & (CELLS % 2 == 0), 10))
    assert (result["verdict"], result["mixing_table"]["judged"].sum()) == ("no batch effect", 2)


def test_one_batch_of_many_may_not_lie_apart():
    cells = np.arange(6000)
    batch = np.where(cells < 48, 6, cells % 6)
    result = checked(moved(study(batch), batch == 6, 8))
    assert result["mixing"] > 0.98
    assert result["verdict"] == "batch present"
    assert "lowest for batch '6'" in result["message"].partition("\n")[0]


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("count", "verdict"), [(15, "no batch effect"), (20, "mostly mixed"), (40, "batch present")]
)
def test_islands_count_within_a_label_too(count, verdict, has_labels):
    adata = moved(study(CELLS % 2, CELLS % 4 < 2), np.arange(count) * 4, 12)
    result = checked(adata, has_labels=has_labels)
    assert result["worst_mixing"] > 0.85
    assert result["verdict"] == verdict
    assert (f"About {count} cells" in result["message"]) == (count > 15)


def test_the_fringe_of_a_mixed_cloud_is_no_island():
    cells = np.arange(6000)
    adata = study(cells % 2, n_pcs=30)
    # In many dimensions, the cells of a tighter batch are the neighbours of all, and of each other.
    adata.obsm["X_pca"][cells % 2 == 0] *= 0.88
    result = checked(adata)
    assert "cells lie among" not in result["message"]
    assert result["verdict"] == "mostly mixed"


def test_islands_with_a_shore_are_named_and_pass():
    result = checked(moved(study(CELLS % 2), np.arange(100) * 2, 4.5))
    assert int(re.search(r"About (\d+) cells", result["message"])[1]) > 0.01 * len(CELLS)
    assert result["verdict"] == "mostly mixed"


def test_cells_of_a_large_batch_are_no_islands():
    assert checked(study(CELLS % 40 == 0))["verdict"] == "no batch effect"


@pytest.mark.parametrize(
    ("n_moved", "verdict"), [(0, "no batch effect"), (1, "mostly mixed"), (3, "batch present")]
)
def test_plates_that_mix_only_within_their_experiment_are_found(n_moved, verdict):
    cells = np.arange(4800)
    plate, kind = cells % 12, cells // 12 % 4
    adata = moved(
        study(plate, kind),
        (plate < 4) & (kind < n_moved),
        np.array([9, -9, 9, 0])[kind][(plate < 4) & (kind < n_moved)],
    )
    result = checked(adata)
    assert result["mixing"] > 0.8
    assert result["verdict"] == verdict
    assert ("lie apart from the others" in result["message"]) == (n_moved > 0)
    assert ("as `keep`" in result["message"]) == (n_moved == 3)
    assert set(result["mixing_table"].query("unmixed")["batch"]) == set("0123"[: 4 * n_moved])


def test_a_split_counts_whichever_side_is_the_smaller():
    cells = np.arange(4800)
    plate, kind = cells % 12, cells // 12 % 4
    adata = study(plate, kind)
    for one in range(4):
        moved(adata, (plate % 4 == one) & (kind == one), 9, pc=1 + one)
    assert checked(adata)["verdict"] == "batch present"


def test_chance_does_not_make_a_few_samples_unmixed():
    results = [checked(study(np.arange(10) % 2, n_pcs=8, seed=seed)) for seed in range(100)]
    low = [result for result in results if result["mixing"] < 0.8 and result["table"]["padj"].min() > 0.05]
    assert len(low) >= 3
    assert sum(result["verdict"] == "batch present" for result in low) <= len(low) / 4


def test_chance_does_not_name_a_group():
    cells, random = np.arange(6000), np.random.default_rng(0)
    adata = study(cells % 30 == 0, cells // 600)
    # A few central cells are the neighbours of all, so it is luck whether a small batch supplies any.
    adata.obsm["X_pca"] = random.uniform(0.5, 2, (len(cells), 1)) * random.normal(size=(len(cells), 30))
    result = checked(adata)
    assert result["worst_mixing"] < 0.5
    assert (result["verdict"], result["mixing_table"]["unmixed"].any()) == ("no batch effect", False)


def test_a_study_is_too_small_if_half_of_a_component_would_not_show():
    verdicts = [checked(study(np.arange(count) % 2, n_pcs=4))["verdict"] for count in (8, 24)]
    assert verdicts == ["inconclusive", "no batch effect"]


def test_batches_that_share_no_label_are_not_compared():
    result = checked(study(CELLS % 2, CELLS % 4))
    assert (result["verdict"], result["mixing"]) == ("inconclusive", 0)


def of_donors(batch, donor, spread):
    adata = study(batch)
    adata.obs["donor"] = donor.astype(str)
    adata.obsm["X_pca"] += spread * np.random.default_rng(1).normal(size=(donor.max() + 1, 10))[donor]
    return adata


def test_donors_that_lie_apart_leave_the_question_open():
    adata = of_donors(CELLS % 2, CELLS % 120, 3)
    assert checked(adata, sample_key=None)["verdict"] == "batch present"
    result = checked(adata)
    assert result["table"]["batch_effect"].max() < 0.1
    assert result["verdict"] == "inconclusive"


def test_too_few_donors_leave_a_sizeable_component_open():
    result = checked(moved(of_donors(CELLS % 2, CELLS % 6, 0), CELLS % 2 == 1, 0.9), sample_key="donor")
    assert result["mixing"] > 0.8
    assert result["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("donor", "words"),
    [(CELLS % 2, "Each batch holds one 'donor'"), (CELLS // 800, "Every 'donor' is in every")],
)
def test_rows_are_tested_where_donors_cannot_be(donor, words):
    result = checked(moved(of_donors(CELLS % 2, donor, 0), CELLS % 2 == 1, 5), sample_key="donor")
    assert (result["verdict"], words in result["message"]) == ("batch dominates", True)


@pytest.mark.parametrize(
    ("count", "n_others", "verdict"),
    [
        (30, 0, "composition differs"),
        (200, 0, "composition differs"),
        (300, 0, "inconclusive"),
        (300, 9, "inconclusive"),
        (300, 30, "composition differs"),
    ],
)
def test_labels_that_follow_batch_get_no_pass(count, n_others, verdict):
    batch = np.where(count > CELLS, n_others <= CELLS, CELLS % 2)
    result = checked(study(batch, count > CELLS))
    assert result["verdict"] == verdict
    assert ("If the labels are clusters" in result["message"]) == (verdict == "inconclusive")
    assert ("cannot be checked" in result["message"]) == (count <= 200)


def test_labels_do_not_follow_a_batch_that_holds_nearly_all_cells():
    assert checked(study(CELLS % 31 == 0, CELLS % 2))["verdict"] == "no batch effect"


def tumours(n_patients, healthy=0.6, shift=0.0):
    """Each patient has healthy cells like the others', and malignant ones of their own."""
    patient, is_malignant = CELLS % n_patients, healthy * len(CELLS) <= CELLS
    adata = study(patient, is_malignant)
    adata.obsm["X_pca"][CELLS, 1 + patient] += np.where(is_malignant, 20, shift)
    return adata


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("options", "is_advised"),
    [
        ({"n_patients": 4}, True),
        ({"n_patients": 2}, False),
        ({"n_patients": 4, "healthy": 0.05}, False),
        ({"n_patients": 4, "shift": 3.4}, False),
    ],
)
def test_controls_are_advised_where_patients_own_cells_lie_apart(options, is_advised, has_labels):
    result = checked(tumours(**options), has_labels=has_labels)
    assert result["verdict"] in ("batch present", "batch dominates")
    assert ("`controls`" in result["message"]) == is_advised


def test_an_embedding_that_shows_no_biology_is_not_called_sound():
    adata = study(CELLS % 2, CELLS % 3)
    assert "No correction is needed" in checked(adata)["message"]
    adata.obsm["X_pca"] = adata.obsm["X_pca"][:, 1:]
    assert "No correction" not in (message := checked(adata)["message"])
    assert "no component follows 'biology'" in message
