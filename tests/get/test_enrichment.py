import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import scpca_ext as sx
from scpca_ext._methods.stats.enrichment import rank_test
from support import fitted, real

GENES = [f"G{i}" for i in range(400)]


@pytest.fixture
def adata():
    """PC1 is the first 12 genes, and the fit leaves out the last 100."""
    random = np.random.default_rng(0)
    values = random.standard_t(4, size=(200, 400))
    values[:, :12] += 3 * random.normal(size=(200, 1))
    adata = fitted(values, 4, mask_var=np.arange(400) < 300)
    adata.var_names = GENES
    return adata


def test_is_the_rank_sum_test_against_the_genes_of_the_fit(adata):
    sets = {"planted": [*GENES[:12], "G0", "G350", "absent"], "other": GENES[50:120], "small": GENES[297:]}
    table = sx.get.enrichment(adata, sets, 4, correlation=0)
    assert set(table["gene_set"]) == {"planted", "other"}
    for row in table.itertuples():
        values, members = adata.varm["PCs"][:300, row.pc - 1], np.isin(GENES[:300], sets[row.gene_set])
        expected = stats.mannwhitneyu(values[members], values[~members], use_continuity=False)
        assert row.pvalue == pytest.approx(expected.pvalue)
        assert row.effect == pytest.approx(2 * expected.statistic / members.sum() / (~members).sum() - 1)
    np.testing.assert_allclose(table["padj"], stats.false_discovery_control(table["pvalue"]))
    assert table["top_genes"][0] == ", ".join(sx.get.top_loadings(adata, 1, n_genes=5)["gene"])


def test_random_sets_give_uniform_pvalues(adata):
    random = np.random.default_rng(1)
    sets = {i: random.choice(GENES, random.integers(15, 80), replace=False) for i in range(1000)}
    assert stats.kstest(sx.get.enrichment(adata, sets, 1, correlation=0)["pvalue"], "uniform").pvalue > 0.01


def test_sets_of_correlated_genes_keep_the_level():
    random, members = np.random.default_rng(0), np.arange(1000) < 150
    loadings = np.where(members, np.sqrt(0.99), 1)[:, None] * random.normal(size=(1000, 3000))
    loadings[members] += 0.1 * random.normal(size=3000)
    weights = sparse.csr_array(members[None], dtype=float)
    assert (rank_test(loadings, weights).pvalues <= 0.05).mean() > 0.15
    assert stats.kstest(rank_test(loadings, weights, 0.01).pvalues[0], "uniform").pvalue > 0.01


def test_only_components_above_noise_are_tested_by_default(adata, log):
    assert set(sx.get.enrichment(adata, {"planted": GENES[:12]})["pc"]) == {1}
    assert "1 of the 4 components stand above noise" in log.getvalue()
    noise = fitted(np.random.default_rng(0).normal(size=(200, 400)), 4, scale=True)
    assert sx.get.enrichment(noise, {"some": noise.var_names[:12]}).empty


def test_a_gmt_file_reads_as_its_sets(adata, tmp_path):
    sets, path = {"first": GENES[:12], "ä second": GENES[20:50]}, tmp_path / "sets.GMT"
    lines = ["\t".join([name, "G99", *genes, ""]) for name, genes in sets.items()]
    path.write_text("\r\n".join([*lines, ""]), "utf-8-sig")
    for given in (path, str(path)):
        pd.testing.assert_frame_equal(sx.get.enrichment(adata, given, 2), sx.get.enrichment(adata, sets, 2))
    path.write_text("first,G1,G2")
    with pytest.raises(ValueError, match="no GMT file"):
        sx.get.enrichment(adata, path, 2)


def test_mostly_zero_loadings_and_signed_weights_keep_the_level():
    random = np.random.default_rng(0)
    loadings = (random.random((500, 2)) < [0.04, 1]) * random.random((500, 2))
    members = random.random((8000, 500), np.float32) < 0.03
    for weights in (members, members * random.normal(size=members.shape)):
        pvalues = rank_test(loadings, sparse.csr_array(weights, dtype=float)).pvalues
        assert (pvalues <= 0.01).mean(axis=0).max() < 0.02


def test_every_form_of_set_gives_the_same(adata):
    long = pd.DataFrame({"source": "mine", "target": GENES[:12]})
    expected, flags = sx.get.enrichment(adata, {"mine": GENES[:12]}), []
    adata.var["mine"] = np.arange(400) < 12
    for sets in (
        long,
        long.astype("category"),
        long.set_axis(["geneset", "genesymbol"], axis=1),
        "mine",
        {"mine": set(GENES[:12])},
    ):
        pd.testing.assert_frame_equal(sx.get.enrichment(adata, sets), expected)
        flags += sx.get.technical_flags(adata, gene_sets=sets)[["component", "flag"]].to_numpy().tolist()
    assert flags == [[1, "mine"]] * 5
    np.testing.assert_allclose(
        sx.get.enrichment(adata, long.assign(weight=-2))["effect"], -expected["effect"]
    )


def test_symbols_are_found_for_ensembl_ids(adata):
    expected = sx.get.enrichment(adata, {"mine": GENES[:12]})
    adata.var["gene_name"] = pd.Categorical([*GENES[:-1], None])
    assert sx.get.top_loadings(adata)["gene"].equals(before := sx.get.top_loadings(adata)["var_name"])
    adata.var_names = [f"ENSMUSG{i:011}.2" for i in range(400)]
    assert sx.get.top_loadings(adata)["gene"].tolist() == before.tolist()
    pd.testing.assert_frame_equal(sx.get.enrichment(adata, {"mine": GENES[:12]}), expected)
    assert sx.get.enrichment(adata, {"mine": adata.var_names[:12]})["pvalue"].equals(expected["pvalue"])


def test_a_sparse_pca_is_tested_against_all_its_genes(adata):
    sx.tl.sparse_pca(adata, 1, n_genes=12)
    assert sx.get.enrichment(adata, {"mine": GENES[:12]}, key="spca")["effect"].item() == 1


@pytest.mark.parametrize(
    ("sets", "match"),
    [
        ({"mouse": ["Cd3e"]}, "None of the sets' genes, such as 'Cd3e'"),
        ({"few": GENES[:2]}, "No gene set has at least 5"),
        ({"all": GENES}, "as many outside"),
        ({"text": "G1"}, "as a list"),
        ({}, "holds no genes"),
        ({"nan": {"G1": np.nan}}, "weights"),
        (pd.DataFrame({"a": [1]}), "'source'"),
    ],
)
def test_refusals(adata, sets, match):
    with pytest.raises((ValueError, TypeError), match=match):
        sx.get.enrichment(adata, sets)


def test_ancestry_is_not_depth():
    random = np.random.default_rng(0)
    frequencies = np.repeat([[0.1], [0.4]], 50, axis=0) * np.ones(300)
    adata = fitted(random.binomial(2, frequencies).astype(float), 3)
    assert sx.get.technical_flags(adata).empty


def test_hapmap_has_no_depth_flag():
    adata = real("hapmap")
    sx.tl.pca_svd(adata, 3, missing="mean", scale=True)
    assert sx.get.technical_flags(adata).empty
