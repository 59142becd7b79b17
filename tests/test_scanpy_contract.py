import pickle

import numpy as np
import pytest
import scanpy as sc

import scpca_ext as sx
from support import assert_columns_close, cells, python, quietly, reloaded, texts


def variable_cells():
    adata = cells(200, 120)
    adata.var["highly_variable"] = np.arange(120) % 4 > 0
    return adata


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_scanpy_runs_on_a_reloaded_result(tmp_path, suffix):
    adata = variable_cells()
    sx.tl.pca_svd(adata, 12, scale=True, max_value=10)
    saved = reloaded(adata, tmp_path, suffix)
    assert saved.uns["pca"]["params"].keys() == adata.uns["pca"]["params"].keys()
    assert sx.get.variance(saved).equals(sx.get.variance(adata))
    assert sx.get.reconstruction(saved).equals(sx.get.reconstruction(adata))
    with quietly():
        figure = sc.pl.pca(saved, color="batch", annotate_var_explained=True, return_fig=True)
        sc.pl.pca_loadings(saved, show=False)
        sc.pl.pca_variance_ratio(saved, show=False)
    share = round(100 * adata.uns["pca"]["variance_ratio"][0], 2)
    assert any(f"({share}%)" in text for text in texts(figure))


def test_neighbors_umap_and_tsne_use_the_scores(tmp_path):
    adata, path = variable_cells(), tmp_path / "cells.pickle"
    sx.tl.pca_svd(adata, 12)
    path.write_bytes(pickle.dumps(adata))
    code = f"""
import pathlib, pickle, scanpy as sc
path = pathlib.Path({str(path)!r})
adata = pickle.loads(path.read_bytes())
sc.pp.neighbors(adata, n_pcs=10, method="gauss")
sc.tl.umap(adata, maxiter=10)
sc.tl.tsne(adata, n_pcs=10)
path.write_bytes(pickle.dumps(adata))
"""
    # Compiling umap and pynndescent takes a minute. So few cells take seconds without it.
    python(code, NUMBA_DISABLE_JIT="1")
    adata = pickle.loads(path.read_bytes())
    assert np.isfinite(adata.obsm["X_umap"]).all()
    assert np.isfinite(adata.obsm["X_tsne"]).all()
    nearest = adata.obsp["distances"][0]
    scores = adata.obsm["X_pca"][:, :10]
    np.testing.assert_allclose(
        nearest.data, np.linalg.norm(scores[nearest.indices] - scores[0], axis=1), atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "is_reproducible"),
    [
        ({}, True),
        ({"mask_var": None}, True),
        ({"mask_var": np.arange(120) < 70}, True),
        ({"zero_center": False}, True),
        ({"scale": True}, False),
        ({"layer": "other"}, False),
        ({"regress_out": "depth"}, False),
        ({"balance_by": "batch"}, False),
    ],
    ids=str,
)
def test_ingest_is_right_or_stops(monkeypatch, options, is_reproducible):
    # Mapping a PCA does not use the neighbour index, which is slow to compile and fails in Scanpy 1.11.
    monkeypatch.setattr("scanpy.tools._ingest.Ingest._init_pynndescent", lambda *_, **__: None)
    reference, query = variable_cells(), variable_cells()
    reference.layers["other"] = reference.X * 2
    sx.tl.pca_svd(reference, 10, **options)
    with quietly():
        sc.pp.neighbors(reference, method="gauss")
        if is_reproducible:
            sc.tl.ingest(query, reference, embedding_method="pca")
            assert_columns_close(query.obsm["X_pca"], reference.obsm["X_pca"], 1e-4)
        else:
            with pytest.raises((KeyError, ValueError), match=r"use_highly_variable|tl\.project"):
                sc.tl.ingest(query, reference, embedding_method="pca")


@pytest.mark.skipif(not hasattr(sc, "Preset"), reason="this Scanpy has no presets")
def test_follows_the_preset_and_leaves_one_layout(monkeypatch):
    # Choosing the preset checks for optional packages that PCA does not use.
    monkeypatch.setattr("scanpy._settings.presets._missing_scanpy2_deps", list)
    adata = variable_cells()
    sx.tl.pca_svd(adata, 5)
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        assert len(sx.get.variance(adata)) == 5
        sx.tl.pca_svd(adata, 4)
    assert (set(adata.obsm), set(adata.varm)) == ({"pca"}, {"pca"})
    assert len(sx.get.top_loadings(adata, 4)) == 20
    sx.tl.pca_svd(adata, 3)
    assert (set(adata.obsm), set(adata.varm)) == ({"X_pca"}, {"PCs"})
