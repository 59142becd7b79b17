"""The controls of a scatter, and what it takes from Scanpy."""

import pickle

import anndata as ad
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.patches import Patch

import scpca_ext as sx
from legibility import faults
from scpca_ext.pl._text import text_width, wrap
from support import cells, embedded, quietly, slots, texts


@pytest.fixture(scope="module")
def fitted():
    adata = cells(batch_effect=1)
    sx.tl.pca_svd(adata, 5)
    return adata


@pytest.fixture
def adata(fitted):
    return fitted.copy()


def drawn_rows(ax, adata):
    row_at = {float(x): row for row, x in enumerate(adata.obsm["X_pca"][:, 0])}
    return [row_at[x] for x in ax.collections[0].get_offsets()[:, 0]]


def colors_of(ax, adata, column):
    colors = map(to_hex, ax.collections[0].get_facecolors())
    return set(zip(adata.obs[column].to_numpy()[drawn_rows(ax, adata)], colors, strict=True))


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_crowded_labels_keep_apart_and_on_their_points():
    scores = np.random.default_rng(0).normal(size=(24, 2)) * np.repeat([0.01, 1], 12)[:, None]
    adata = embedded(scores, donor=[f"donor ${i}$" for i in range(24)])
    ax = sx.pl.scores(adata, label="donor", width=3.5, show=False)
    assert faults(ax.figure) == []
    shown = {text.get_text(): tuple(text.xy) for text in ax.texts if text.get_visible() and text.get_text()}
    assert shown == {rf"donor \${i}\$": tuple(point) for i, point in enumerate(scores)}


def test_labels_that_cannot_fit_are_counted():
    adata = embedded(np.random.default_rng(0).normal(size=(60, 2)))
    adata.obs_names = [f"a rather long name {i}" for i in range(60)]
    shown = texts(sx.pl.scores(adata, label=True, width=2.5, return_fig=True))
    assert f"{60 - sum('long name' in text for text in shown)} labels do not fit" in shown


def test_an_ellipse_holds_its_share_of_a_normal_group():
    random = np.random.default_rng(0)
    scores = np.vstack([random.normal(size=(4000, 2)) @ [[3, 1], [0, 0.3]], [[9, 9], [9, 8]]])
    adata = embedded(scores, group=["large"] * 4000 + ["pair"] * 2)
    for ellipse, share in [(True, 0.95), (0.5, 0.5)]:
        [outline] = sx.pl.scores(adata, "group", ellipse=ellipse, show=False).patches
        radii = np.linalg.norm(outline.get_patch_transform().inverted().transform(scores[:4000]), axis=1)
        assert (radii <= 1).mean() == pytest.approx(share, abs=0.02)


def test_shapes_groups_and_palette(adata):
    before, chosen = slots(adata), adata.obs["cell_type"].iloc[0]
    ax = sx.pl.scores(
        adata,
        "cell_type",
        shape="batch",
        groups=chosen,
        palette={chosen: "red"},
        title="$5",
        alpha=0.5,
        show=False,
    )
    rows, points = drawn_rows(ax, adata), ax.collections[0]
    shapes = set(zip(adata.obs["batch"].iloc[rows], (len(path) for path in points.get_paths()), strict=True))
    assert len(shapes) == len({corners for _, corners in shapes}) == 2
    assert all(
        color == ("#ff0000" if name == chosen else "#d9d9d9")
        for name, color in colors_of(ax, adata, "cell_type")
    )
    assert (adata.obs["cell_type"].iloc[rows] == chosen).is_monotonic_increasing
    assert legend_of(ax) == [chosen, "other", "", "batch:", "batch 1", "batch 2"]
    assert isinstance(ax.get_legend().legend_handles[0], Patch)
    assert (ax.get_title(), points.get_alpha()) == (r"\$5", 0.5)
    assert slots(adata) == before
    assert pickle.loads(pickle.dumps(ax.figure)).axes[0].get_title() == r"\$5"


def test_legend_places(adata):
    assert sx.pl.scores(adata, "batch", legend_loc=None, show=False).get_legend() is None
    assert sx.pl.scores(adata, "batch", legend_loc="upper left", show=False).get_legend().get_frame_on()
    on_data = sx.pl.scores(adata, "batch", legend_loc="on data", show=False)
    assert on_data.get_legend() is None
    assert {"batch 1", "batch 2"} <= {text.get_text() for text in on_data.texts}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"color": "GENE30"}, KeyError, "neither a gene .* Did you mean 'gene30'"),
        ({"color": "batch", "groups": "batch 9"}, KeyError, "'batch 9'.*Use some of 'batch 1'"),
        ({"color": "batch", "palette": "no map"}, ValueError, "colour map"),
        ({"color": "gene3", "use_raw": True, "layer": "x"}, ValueError, "only one"),
        ({"color": "gene3", "ellipse": True}, ValueError, "needs groups"),
        ({"color": "batch", "ellipse": 95}, ValueError, "between 0 and 1"),
        ({"label": True}, ValueError, "400 samples"),
        ({"label": ["nobody"]}, KeyError, "nobody"),
        ({"shape": "depth"}, ValueError, "12 shapes"),
        ({"legend_loc": "middle"}, ValueError, "on data"),
        ({"title": ["a", "b"]}, ValueError, "one for each"),
        ({"width": 180}, ValueError, "inches"),
    ],
)
def test_bad_controls_are_refused_before_a_figure_opens(fitted, options, error, message):
    with pytest.raises(error, match=message):
        sx.pl.scores(fitted, **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("stored", [None, ["no colour"] * 12])
def test_a_category_has_scanpys_colour_and_order_everywhere(adata, stored):
    adata.obs["plate"] = [f"plate {1 + row % 12}" for row in range(adata.n_obs)]
    if stored:
        adata.uns["plate_colors"] = stored
    ours = [sx.pl.scores(adata, "plate", show=False), sx.pl.batch_first_pca(adata, "plate", show=False)[0]]
    with quietly():
        sc.pl.pca(adata, color="plate", show=False)
    names = adata.obs["plate"].cat.categories.tolist()
    for ax in ours:
        assert legend_of(ax) == names == [f"plate {number}" for number in range(1, 13)]
        assert colors_of(ax, adata, "plate") == set(zip(names, adata.uns["plate_colors"], strict=True))


def test_genes_come_from_raw_as_in_scanpy():
    def limits(plot, **options):
        return plot(adata, color="CST3", show=False, **options).collections[0].get_clim()

    with quietly():
        adata = sc.datasets.pbmc68k_reduced()
        for options in ({}, {"use_raw": False}):
            assert limits(sx.pl.scores, **options) == pytest.approx(limits(sc.pl.pca, **options))
    assert limits(sx.pl.scores)[0] == 0 > limits(sx.pl.scores, use_raw=False)[0]


def test_a_fit_from_counts_wins_over_raw():
    adata = sx.datasets.simulate_cells(100, 50, density=0.5)
    adata.raw = adata.copy()
    sx.tl.pca_svd(adata, 3, normalize="log", target_sum=100)
    counts = adata.X.toarray()
    for use_raw, expected in [
        (None, np.log1p(100 * counts[:, 2] / counts.sum(axis=1))),
        (True, counts[:, 2]),
    ]:
        ax = sx.pl.scores(adata, "gene3", use_raw=use_raw, show=False)
        np.testing.assert_allclose(ax.collections[0].get_array(), expected[drawn_rows(ax, adata)], rtol=1e-5)


def test_mudata_is_coloured_by_a_feature():
    mudata = pytest.importorskip("mudata")
    random = np.random.default_rng(0)
    rna, protein = (ad.AnnData(random.normal(size=(30, 2))) for _ in range(2))
    rna.var_names, protein.var_names = ["CD4", "LYZ"], ["CD4", "CD8"]
    with quietly():
        data = mudata.MuData({"rna": rna, "protein": protein[:9:-1].copy()})
    data.obsm["X_pca"] = random.normal(size=(30, 2))
    for name, column in [("CD8", 1), ("protein:CD4", 0)]:
        ax = sx.pl.scores(data, name, show=False)
        expected = np.r_[[np.nan] * 10, protein.X[10:, column]][drawn_rows(ax, data)]
        np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), expected)
    with pytest.raises(ValueError, match="'rna:CD4', 'protein:CD4'"):
        sx.pl.scores(data, "CD4")


def test_figure_params_and_autosave(adata, tmp_path):
    before = {name: getattr(sc.settings, name) for name in ("autosave", "figdir", "file_format_figs")}
    sc.settings.autosave, sc.settings.figdir = True, tmp_path
    with mpl.rc_context(), quietly():
        try:
            sc.set_figure_params(fontsize=14, figsize=(6, 5), color_map="magma", frameon=False, format="svg")
            ax = sx.pl.scores(adata, "gene3", show=False)
        finally:
            sc.set_figure_params(vector_friendly=False)
            for name, value in before.items():
                setattr(sc.settings, name, value)
    assert (ax.collections[0].get_cmap().name, ax.xaxis.label.get_size()) == ("magma", 14)
    assert ax.figure.get_figheight() == pytest.approx(5)
    assert not ax.get_frame_on()
    assert [path.name for path in tmp_path.iterdir()] == ["scores.svg"]


def test_an_unexpressed_gene_has_no_r2(adata):
    adata.X = adata.X.toarray() * (adata.var_names != "gene3")
    _, gene, strip = sx.pl.batch_first_pca(adata, "batch", "gene3", show=False)
    assert gene.get_title("left") == "gene3\nThe same in every sample"
    assert legend_of(strip) == ["batch"]


def test_arrows_cover_both_axes_of_mixology():
    adata = sx.datasets.mixology()
    sx.tl.pca_svd(adata, 2, normalize="log", n_top_genes=500)
    tips = np.array([text.xy for text in sx.pl.biplot(adata, show=False).texts if hasattr(text, "xy")])
    assert len(set(np.rint(np.arctan2(*tips.T) / (np.pi / 2)) % 4)) == 4


def test_the_heat_maps_bar_shows_who_the_cells_are(adata):
    adata.uns["batch_colors"] = ["#ff0000", "#0000ff"]
    ax = sx.pl.pc_heatmap(adata, 2, color="batch", n_cells=20, show=False)
    order = np.argsort(adata.obsm["X_pca"][:, 1])
    codes = adata.obs["batch"].cat.codes.to_numpy()[np.r_[order[:20], order[-20:]]]
    assert [to_hex(color) for color in np.array(ax.images[1].get_array())[0]] == [
        adata.uns["batch_colors"][c] for c in codes
    ]


@given(st.text("abW -_/$é", max_size=60), st.floats(0.3, 3))
def test_wrapping_fits_and_loses_nothing(text, width):
    wrapped = wrap(text, width, 8)
    assert text_width(wrapped, 8) <= width
    assert "".join(wrapped.split()) == "".join(text.split())


def test_outliers_are_named_until_the_fit_changes():
    values = np.random.default_rng(0).normal(size=(20, 60))
    values[7] *= 6
    adata = ad.AnnData(values)
    adata.obs_names = [f"sample {row}" for row in range(20)]
    adata.obs["batch"] = np.resize(["a", "b"], 20)
    sx.tl.pca_svd(adata, 4)
    sx.tl.outliers(adata)
    assert [text.get_text() for text in sx.pl.scores(adata, show=False).texts if text.get_text()] == [
        "sample 7"
    ]
    assert not sx.pl.scores(adata, label=False, show=False).texts
    page = sx.pl.overview(adata, "batch", width=7.2, return_fig=True)
    assert faults(page) == []
    headline, message = page.subfigs[-1].axes[0].texts
    assert headline.get_text() == "Outliers"
    assert "'sample 7'" in " ".join(message.get_text().split())
    sx.tl.pca_svd(adata, 4, scale=True)
    assert not sx.pl.scores(adata, show=False).texts
