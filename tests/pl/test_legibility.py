"""Every plot at a column's and a page's width, and as a panel: no text may overlap or be cut off."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from matplotlib.colors import to_hex

import scpca_ext as sx
from legibility import drawn_texts, faults
from support import quietly

ONTOLOGY = {
    "A549": "CD4-positive, CD25-positive, alpha-beta regulatory T cell",
    "H1975": "effector memory CD8-positive, alpha-beta T cell, terminally differentiated",
    "H2228": "CD14-low, CD16-positive monocyte",
    "H838": "plasmacytoid dendritic cell",
    "HCC827": "B cell",
}
PLOTS = {
    "scores": {"color": "type", "shape": "protocol", "ellipse": True, "label": "named"},
    "scree": {"rules": ["elbow", "cumulative"], "log": True},
    "parallel_analysis": {},
    "loadings": {"components": 1},
    "biplot": {"color": "cell_line"},
    "pc_heatmap": {"components": 1, "color": "cell_line"},
    "pc_association": {},
    "view_variance": {},
    "contrast_path": {"color": "cell_line", "n_panels": 2},
    "integration": {"batch_key": "batch", "biology_key": "type", "keys": ["X_pca", "regressed"]},
    "batch_first_pca": {"batch_key": "batch", "color": "type"},
    "before_after": {"batch_key": "batch", "corrected": "regressed"},
    "sample_pca": {
        "biology_key": "experiment",
        "batch_key": "protocol",
        "groupby": "type",
        "layer": "counts",
    },
    "overview": {"batch_key": "batch", "color": "cell_line"},
    "qc": {"groupby": "type"},
    "projection": {"color": "type"},
}


def drawn(adata, name, **options):
    if name == "projection":
        with quietly():
            sx.tl.project(query := AnnData(adata.X[::3], adata.obs[::3], adata.var), adata)
        return sx.pl.projection(query, adata, **options, return_fig=True)
    return getattr(sx.pl, name)(adata, **options, return_fig=True)


@pytest.fixture(scope="module")
def adata():
    adata = sx.datasets.mixology()[::5, ::20].copy()
    adata.layers["counts"] = adata.X
    adata.X = np.log1p(adata.X.toarray())
    adata.obs["type"] = adata.obs["cell_line"].cat.rename_categories(ONTOLOGY)
    adata.obs["named"] = np.arange(adata.n_obs) % 50 == 0
    adata.obs["plate"] = (np.arange(adata.n_obs) % 12).astype(str)
    adata.var["view"] = np.resize(["gene expression", "surface proteins"], adata.n_vars)
    target, background = adata.obs["experiment"].cat.categories
    with quietly():
        sx.pp.qc_metrics(adata, layer="counts")
        sx.pp.flag_cells(adata, "type")
        sx.tl.pca_svd(adata, 10, scale=True)
        sx.tl.pca_svd(adata, 10, scale=True, regress_out="batch", key_added="regressed")
        sx.tl.parallel_analysis(adata, 15)
        sx.tl.pc_association(adata)
        sx.tl.multiomic_factors(adata, 4, view_key="view")
        sx.tl.contrastive_pca(adata, "experiment", target=target, background=background, alpha=[0, 10])
    return adata


def test_no_plot_is_left_out():
    assert set(PLOTS) == set(sx.pl.__all__) - {"report"}  # That is a page, made of the others.


@pytest.mark.parametrize("width", [3.5, 7.2])
@pytest.mark.parametrize("name", PLOTS)
def test_legible_at_both_widths(adata, name, width):
    figure = drawn(adata, name, **PLOTS[name], width=width)
    assert figure.get_figwidth() == width
    assert faults(figure) == []


@pytest.mark.skipif(not hasattr(sc, "Preset"), reason="this Scanpy has no presets")
@pytest.mark.parametrize("name", PLOTS)
def test_drawn_under_scanpys_next_preset(adata, name, monkeypatch):
    # Choosing the preset checks for optional packages that no plot here uses.
    monkeypatch.setattr("scanpy._settings.presets._missing_scanpy2_deps", list)
    # More labels than Matplotlib has colours, so that Scanpy's palettes are needed.
    options = PLOTS[name] | {"color": "plate"} if "color" in PLOTS[name] else PLOTS[name]
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        figure = drawn(adata, name, **options)
    assert any(ax.has_data() for ax in figure.axes)
    if name == "scores":
        shown = {to_hex(color) for points in figure.axes[0].collections for color in points.get_facecolor()}
        assert set(sc.pl.palettes.default_20[:12]) <= shown


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        (None, ["scores", "scree", "pc_association", "loadings"]),
        ("constrained", ["biplot", "parallel_analysis", "pc_heatmap", "view_variance"]),
    ],
)
def test_legible_as_panels(adata, layout, names):
    figure, axes = plt.subplots(2, 2, figsize=(7.2, 6.4), layout=layout)
    for name, ax in zip(names, axes.flat, strict=True):
        getattr(sx.pl, name)(adata, **PLOTS[name], ax=ax)
    assert faults(figure) == []
    if layout is None:
        figure.tight_layout()
        assert faults(figure) == []


def test_long_names_are_wrapped_whole(adata):
    for components in (1, (1, 2)):
        figure = sx.pl.scores(adata, "type", components=components, width=3.5, return_fig=True)
        shown = {" ".join(text.get_text().split()) for text in drawn_texts(figure)}
        assert set(ONTOLOGY.values()) <= shown


def test_faults_are_found():
    figure, ax = plt.subplots(figsize=(2, 2))
    ax.set_xticks([0.5, 0.51], ["one", "other"])
    ax.set_title("far too long a title for so small a figure")
    ax.legend(ax.plot([0, 1]), ["line"])
    assert {"'one' overlaps 'other'", "'line' lies on the data"} < set(faults(figure))
    assert f"{ax.get_title()!r} is cut off" in faults(figure)
