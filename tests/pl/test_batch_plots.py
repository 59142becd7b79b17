import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc

import scpca_ext as sx
from support import cells, slots, texts


@pytest.fixture
def adata():
    adata = cells(batch_effect=1)
    sx.tl.pca_svd(adata, 12)
    return adata


def test_batch_comes_first_with_its_numbers_and_the_verdict(adata):
    before = slots(adata)
    batch, biology, strip = sx.pl.batch_first_pca(adata, "batch", "cell_type", components=(1, 3), show=False)
    assert slots(adata) == before
    sx.tl.batch_check(adata, "batch", "cell_type")
    table = adata.uns["batch_check"]["table"][:10]
    assert (
        batch.get_title("left")
        == f"batch\nR² {table['batch_r2'][0]:.2f} on PC1, {table['batch_r2'][2]:.2f} on PC3"
    )
    np.testing.assert_array_equal(batch.collections[0].get_offsets(), biology.collections[0].get_offsets())
    np.testing.assert_allclose(
        [bar.get_height() for bar in strip.patches], np.r_[table["batch_r2"], table["biology_r2"]]
    )
    assert f"Batch dominates (mixing {adata.uns['batch_check']['mixing']:.2f})" in texts(batch.figure.figure)


def test_given_axes_and_foreign_embeddings(adata):
    sc.pp.pca(adata, 5)
    adata.obsm["X_harmony"] = adata.obsm["X_pca"][:, 1:]
    figure, axes = plt.subplots(1, 4, figsize=(16, 4))
    sx.pl.batch_first_pca(adata, "donor", ["gene2", "batch"], key="X_harmony", axes=axes)
    assert {"Confounded", "harmony 1"} <= {text.partition(" (mixing")[0] for text in texts(figure)}
    with pytest.raises(ValueError, match="2 panels and got 4"):
        sx.pl.batch_first_pca(adata, "batch", axes=axes)


@pytest.mark.parametrize("corrected", ["corrected", "regressed"])
def test_before_and_after(adata, corrected):
    sx.pp.correct_batch(adata, "batch", keep="cell_type")
    sx.tl.pca_svd(adata, regress_out="batch", key_added="regressed")
    sx.tl.pca_svd(adata, layer="corrected", key_added="corrected")
    before = slots(adata)
    shown = texts(sx.pl.before_after(adata, "batch", "cell_type", corrected=corrected, return_fig=True))
    before_headline, after_headline = (text for text in shown if "(mixing" in text)
    assert before_headline.startswith("Before: batch dominates (mixing 0.0")
    after = sx.get.before_after(adata, "batch", "cell_type", corrected=corrected).loc["after"]
    assert after_headline == f"After: {after['verdict']} (mixing {after['mixing']:.2f})"
    assert after["mixing"] > 0.8
    assert slots(adata) == before


def test_heat_map_follows_a_refit(adata):
    sx.tl.pc_association(adata, ["batch"])
    assert sx.pl.pc_association(adata, show=False).images[0].get_array()[0, 0] > 0.5
    sx.tl.pca_svd(adata, 12, regress_out="batch")
    shown = sx.pl.pc_association(adata, show=False).images[0].get_array()
    assert shown.shape == (1, 10)
    assert shown.max() < 0.01


def test_loadings_biplot_and_heatmap_show_the_top_genes(adata):
    loadings = adata.varm["PCs"]
    order = np.argsort(loadings[:, 1])
    ends = adata.var_names[np.r_[order[:4], order[-4:]]].tolist()
    assert [t.get_text() for t in sx.pl.loadings(adata, 2, n_genes=4, show=False).get_yticklabels()] == ends
    heat = sx.pl.pc_heatmap(adata, 2, n_genes=4, n_cells=30, show=False)
    assert [t.get_text() for t in heat.get_yticklabels()] == ends[::-1]
    values = heat.images[0].get_array()
    assert values[:4, 30:].mean() > 0 > values[:4, :30].mean()
    longest = adata.var_names[np.hypot(*loadings[:, :2].T).argmax()]
    assert longest in set(texts(sx.pl.biplot(adata, "batch", n_genes=5, return_fig=True)))
    assert len(sx.pl.overview(adata, "batch", "cell_type", show=False)) == 9


@pytest.mark.parametrize(
    ("prefix", "flag"),
    [
        ("MT-CO", "mitochondrial"),
        ("mt-Nd", "mitochondrial"),
        ("Rpl", "ribosomal"),
        ("RPS6KA", None),
        ("own", "mine"),
    ],
)
def test_gene_families_are_flagged(prefix, flag):
    import anndata as ad

    random = np.random.default_rng(0)
    values = random.normal(size=(300, 400))
    values[:, :12] += 2 * random.normal(size=(300, 1))
    adata = ad.AnnData(values)
    adata.var["symbol"] = [f"{prefix}{i + 1}" if i < 12 else f"G{i}" for i in range(400)]
    adata.var["mine"] = adata.var["symbol"].str.startswith("own")
    sx.tl.pca_svd(adata, 5)
    flags = sx.get.technical_flags(adata, gene_sets="mine")
    assert list(zip(flags["component"], flags["flag"], strict=True)) == ([(1, flag)] if flag else [])


def test_depth_is_flagged_without_a_qc_column():
    adata = cells(n_types=1, batch_effect=0, depth_spread=1)
    sx.tl.pca_svd(adata, 3)
    first, second, _ = sx.pl.loadings(adata, show=False)
    assert "follows depth" in first.get_title()
    assert "flag" not in second.get_title()


def test_a_design_too_small_to_test_does_not_read_as_clean():
    adata = sx.datasets.simulate_cells(600, 300, n_donors=4, batch_effect=0.4)
    sx.tl.pca_svd(adata, 10, scale=True, max_value=10)
    shown = texts(sx.pl.batch_first_pca(adata, "batch", sample_key="donor", return_fig=True))
    assert any(text.startswith("Inconclusive (mixing") for text in shown)
