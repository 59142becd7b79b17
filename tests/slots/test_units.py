"""Donors are found by their name or their structure, and subtypes are not taken for them."""

import numpy as np
import pytest

import scpca_ext as sx
from support import embedded, fitted


def study(name, n_units, n_rows, variable="group"):
    """Units with effects of their own, in two groups that do not differ."""
    random, unit = np.random.default_rng(0), np.repeat(np.arange(n_units), n_rows)
    scores = random.normal(size=(len(unit), 6)) + random.normal(size=(n_units, 6))[unit]
    return embedded(scores, **{name: unit.astype(str), variable: (unit % 2).astype(str)})


@pytest.mark.parametrize(
    ("name", "n_units", "n_rows", "variable", "is_found"),
    [
        ("orig.ident", 4, 3, "group", True),
        ("Sample_Name", 8, 2, "group", True),
        ("donor_name", 8, 50, "group", True),
        ("batch", 4, 30, "group", True),
        ("batch", 4, 30, "sample_type", True),
        ("x17", 8, 30, "group", True),
        ("x17", 4, 400, "group", True),
        ("batch", 8, 4, "group", False),
        ("batch", 2, 50, "group", False),
        ("pam50", 4, 200, "group", False),
        ("subtype", 8, 300, "group", False),
        ("fine", 8, 300, "cell_type", False),
        ("mouse_strain", 4, 10, "group", False),
    ],
)
def test_every_test_finds_the_same_units(name, n_units, n_rows, variable, is_found):
    adata, expected = study(name, n_units, n_rows, variable), name if is_found else None
    sx.tl.permanova(adata, variable, use_rep="pca", metric="euclidean", n_permutations=19)
    sx.tl.pc_association(adata, variable, n_permutations=19)
    sx.tl.lda_scores(adata, variable)
    for key in ("permanova", "pc_association", "lda"):
        assert adata.uns[key]["params"]["sample_key"] == expected, key


@pytest.mark.parametrize(("n_units", "expected"), [(12, "orig.ident"), (4, None)])
def test_the_verdict_finds_donors_where_they_can_decide(n_units, expected):
    adata = study("orig.ident", n_units, 50)
    adata.obsm["X_pca"] += (
        2 * np.random.default_rng(1).normal(size=(n_units, 6))[adata.obs["orig.ident"].astype(int)]
    )
    sx.tl.batch_check(adata, "group")
    check = adata.uns["batch_check"]
    assert (check["params"]["sample_key"], check["verdict"] == "inconclusive") == (expected, bool(expected))
    assert ("`tl.integrate` over 'orig.ident'" in check["message"]) == bool(expected)
    assert sx.get.batch_check(adata, "group", sample_key=None).attrs["verdict"].startswith("batch")


def test_stability_is_over_donors_unless_told_otherwise(log):
    cells = study("orig.ident", 8, 50)
    adata = fitted(cells.obsm["X_pca"], 3)
    adata.obs = cells.obs
    for options, expected in [({}, "orig.ident"), ({"sample_key": None}, None)]:
        sx.tl.pc_stability(adata, **options)
        assert adata.uns["pc_stability"]["params"]["sample_key"] == expected
    assert log.getvalue().count("same 'orig.ident' are not independent") == 1
