import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import scpca_ext as sx
from support import cells, slots, texts


@pytest.fixture
def adata():
    adata = cells()
    sx.tl.pca_svd(adata, 10)
    return adata


def test_scree_draws_the_shares(adata):
    bars, line = sx.pl.scree(adata, 6, log=True, return_fig=True).axes
    ratio = adata.uns["pca"]["variance_ratio"][:6]
    np.testing.assert_allclose([bar.get_height() for bar in bars.patches], ratio)
    np.testing.assert_allclose(line.lines[0].get_ydata(), ratio.cumsum())
    assert bars.get_yscale() == "log"


def test_stale_shares_are_not_shown_as_current(adata):
    assert "%" in sx.pl.scores(adata, show=False).get_xlabel()
    subset = adata[:100].copy()
    assert sx.pl.scores(subset, show=False).get_xlabel() == "PC1"
    assert "original fit" in sx.pl.scree(subset, show=False).get_title()


def test_points_keep_their_stored_colours_and_are_shuffled(adata):
    adata.uns["batch_colors"] = ["#ff0000", "#0000ff"]
    before, ax = slots(adata), plt.subplots()[1]
    assert sx.pl.scores(adata, "batch", components=(3, 1), ax=ax) is ax
    points = ax.collections[0]
    row_at = {float(x): row for row, x in enumerate(adata.obsm["X_pca"][:, 2])}
    rows = [row_at[x] for x in points.get_offsets()[:, 0]]
    assert len(rows) == 400
    assert rows != sorted(rows)
    expected = np.array(adata.uns["batch_colors"])[adata.obs["batch"].cat.codes.to_numpy()[rows]]
    assert [to_hex(color) for color in points.get_facecolors()] == expected.tolist()
    assert slots(adata) == before


def test_labels_show_as_typed(adata):
    adata.obs["$odd^$"] = pd.Categorical(np.resize(np.array(["_first", r"$\bad$", None], dtype=object), 400))
    shown = [text.replace(r"\$", "$") for text in texts(sx.pl.scores(adata, "$odd^$", return_fig=True))]
    assert {"_first", r"$\bad$", "missing", "$odd^$"} <= set(shown)


def test_genes_pairs_and_single_axes(adata):
    points = sx.pl.scores(adata, "gene3", show=False).collections[0]
    np.testing.assert_allclose(np.sort(points.get_array()), np.sort(adata.X[:, 2].toarray().ravel()))
    assert len(sx.pl.scores(adata, "batch", components=range(1, 5), show=False)) == 6
    strip = sx.pl.scores(adata, "batch", components=2, show=False)
    assert [tick.get_text() for tick in strip.get_yticklabels()] == ["batch 1", "batch 2"]
    with pytest.raises(KeyError, match="Did you mean 'batch'"):
        sx.pl.scores(adata, "bacth")


def test_a_single_cell_is_still_drawn_on_two_axes():
    adata = sx.datasets.simulate_cells(100, 50)
    sx.tl.pca_svd(adata, 3)
    assert sx.pl.scores(adata[:1], show=False).get_ylabel() == "PC2"


def test_a_stored_stability_is_shown(adata):
    assert sx.pl.scree(adata, show=False).get_legend() is None
    sx.tl.pc_stability(adata)
    verdicts = adata.uns["pc_stability"]["table"]["verdict"].tolist()
    bars = sx.pl.scree(adata, show=False)
    key = bars.get_legend()
    names = {
        to_hex(mark.get_facecolor()): text.get_text()
        for mark, text in zip(key.legend_handles, key.texts, strict=True)
    }
    assert [names[to_hex(bar.get_facecolor())] for bar in bars.patches] == verdicts
    first, last = sx.pl.loadings(adata, [1, 10], show=False)
    assert verdicts[0] in first.get_title()
    assert "noise" in last.get_title()
    top = sx.get.top_loadings(adata, 1, n_genes=10, per_sign=True).sort_values("loading")
    np.testing.assert_allclose(np.array(first.collections[0].get_segments())[:, :, 0], top[["low", "high"]])
