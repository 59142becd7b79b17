"""Cells stay paired with their rows of the files, whether they are dropped, sorted or saved."""

import pickle
import zlib

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from hypothesis import given, settings
from hypothesis import strategies as st

import scpca_ext as sx
from files_support import notices, tiny, write
from scpca_ext._matrix import FileMatrix
from scpca_ext._matrix.blocks import canonical
from support import STORAGES, quietly, to_dense


@pytest.fixture(scope="module")
def whole():
    return sx.datasets.simulate_cells(90, 40, density=0.4)


def in_files(whole, folder):
    paths = []
    for at, (layout, store) in enumerate(STORAGES.items()):
        part = whole[30 * at : 30 * at + 30].copy()
        part.X = store(to_dense(part.X))
        paths.append(write(part, folder / f"{layout}.h5ad"))
    return paths


@pytest.fixture(scope="module")
def opened(whole, tmp_path_factory):
    return sx.io.open_files(in_files(whole, tmp_path_factory.mktemp("parts")))


@pytest.fixture
def never_loaded(monkeypatch):
    monkeypatch.setattr(FileMatrix, "_load", lambda *_: pytest.fail("The matrix was loaded."))


def assert_paired(adata, whole):
    assert isinstance(adata.X, FileMatrix)
    np.testing.assert_array_equal(to_dense(adata.X[:]), to_dense(whole[adata.obs_names].X))


def edited(path, change):
    with quietly():
        change(ad.read_h5ad(path)).copy().write_h5ad(path)


@settings(max_examples=15)
@given(rows=st.sets(st.integers(0, 89), min_size=1).map(sorted), step=st.integers(1, 3))
def test_any_cells_can_be_dropped_again_and_again(whole, opened, monkeypatch, rows, step):
    monkeypatch.setattr(canonical, "_SPARSE_ENTRIES", (50, 100))
    monkeypatch.setattr(canonical, "_DENSE_ENTRIES", (100, 200))
    for part in (opened[rows].copy()[::step].copy(), opened[rows][::step].copy()):
        assert part.obs_names.equals(whole.obs_names[rows][::step])
        assert_paired(pickle.loads(pickle.dumps(part)), whole)


def test_dropping_cells_loads_nothing_and_fits_as_in_memory(whole, opened, tmp_path, never_loaded):
    adata, mask = opened.copy(), np.arange(90) % 4 > 0
    adata.layers["counts"], adata.layers["held"], adata.raw = adata.X, whole.X, adata
    kept, in_place = adata[mask].copy(), adata.copy()
    in_place._inplace_subset_obs(mask)  # What Scanpy's filters call.
    sx.io.save_results(adata[mask], tmp_path / "results.h5ad")
    expected = whole[mask].copy()
    sx.tl.pca_svd(expected, 3, normalize="log")
    for each in (kept, in_place, sx.io.open_results(tmp_path / "results.h5ad")):
        assert (each.layers["held"] != expected.X).nnz == 0
        for options in ({}, {"layer": "counts"}, {"use_raw": True}):
            sx.tl.pca_svd(each, 3, normalize="log", **options)
            np.testing.assert_allclose(each.obsm["X_pca"], expected.obsm["X_pca"], atol=1e-4)


def test_other_slices_are_loaded(whole, opened):
    adata = opened.copy()
    adata.raw = adata
    for index in (np.s_[::-1], np.s_[:9, :5], np.s_[:, ::-1]):
        part = adata[index].copy()
        assert type(part) is ad.AnnData
        assert (part.X != whole[index].X).nnz == (part.raw.X != whole[part.obs_names].X).nnz == 0


def test_results_that_were_sorted_cut_or_renamed_keep_their_counts(whole, opened, tmp_path):
    adata = opened[10:].copy()
    adata.obs["total"] = to_dense(whole.X[10:]).sum(axis=1)
    sx.io.save_results(adata, path := tmp_path / "results.h5ad")
    edited(path, lambda results: results[results.obs["total"].argsort().to_numpy()[5:]])
    with notices() as said:
        again = sx.io.open_results(path)
    assert "had been sorted" in said.getvalue()
    assert (again.n_obs, list(again.obsm), list(again.varm)) == (75, list(adata.obsm), list(adata.varm))
    assert_paired(again, whole)

    def renamed(results):
        results.obs_names, results.var_names = results.obs_names[::-1], results.var_names + "!"
        return results

    edited(path, renamed)
    again = sx.io.open_results(path)
    np.testing.assert_array_equal(to_dense(again.X[:]).sum(axis=1), again.obs["total"])


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (lambda results: results[:, ::-1], "no longer has the genes"),
        (lambda results: results[:, 1:], "no longer has the genes"),
        (lambda results: results[[0, 0, 1]], "each at most once"),
        (lambda results: ad.AnnData(obs=results.obs, var=results.var, uns=results.uns), "has lost obsm"),
    ],
)
def test_results_that_cannot_be_paired_are_refused(opened, tmp_path, change, match):
    sx.io.save_results(opened, path := tmp_path / "results.h5ad")
    edited(path, change)
    with quietly(), pytest.raises(ValueError, match=match):
        sx.io.open_results(path)


@pytest.mark.parametrize("at", range(3))
def test_a_source_may_be_saved_again_but_not_with_other_values(whole, tmp_path, at):
    paths = in_files(whole, tmp_path)
    sx.io.save_results(sx.io.open_files(paths), results := tmp_path / "results.h5ad")
    source = ad.read_h5ad(paths[at])
    source.X, source.obs["new"] = STORAGES["csr"](to_dense(source.X).astype(float)), 1
    write(source, paths[at], compression="gzip")
    assert_paired(sx.io.open_results(results), whole)
    sc.pp.normalize_total(source)
    write(source, paths[at])
    with pytest.raises(ValueError, match=rf"{paths[at].name} does not have the values"):
        sx.io.open_results(results)


def as_first_released(paths, target, **options):
    """Write results as the first release did: with one checksum of the names in each file."""
    parts = {label: ad.read_h5ad(path) for label, path in paths.items()}
    names = ("\n".join([*part.obs_names, "", *part.var_names]) for part in parts.values())
    record = {"slot": "X", "paths": [path.name for path in paths.values()], "matrix": "X", "join": "inner"}
    record["checksums"] = np.array([zlib.crc32(text.encode()) for text in names])
    joined = ad.concat(parts, label="file", **options)
    write(ad.AnnData(obs=joined.obs, var=joined.var, uns={"matrix_files": {"0": record}}), target)
    return joined


@pytest.mark.parametrize("genes", ["abc", "012"])
def test_results_of_the_first_release_open_whole_and_paired(tmp_path, genes):
    paths = {label: write(tiny(genes, n), tmp_path / f"{n}.h5ad") for label, n in [("y", 3), ("x", 4)]}
    joined = as_first_released(paths, results := tmp_path / "results.h5ad", index_unique="-")
    assert sx.io.open_results(results).obs.equals(joined.obs)
    edited(results, lambda results: results[::-1])
    assert_paired(sx.io.open_results(results), joined)
    edited(results, lambda results: results[:, ::-1])
    with pytest.raises(ValueError, match="no longer has the genes"):
        sx.io.open_results(results)


def test_results_of_the_first_release_notice_a_normalised_source(whole, tmp_path):
    paths = dict(zip("abc", in_files(whole, tmp_path), strict=True))
    as_first_released(paths, tmp_path / "results.h5ad")
    edited(paths["b"], lambda source: sc.pp.normalize_total(source, target_sum=1e4) or source)
    with pytest.warns(UserWarning, match=r"csr\.h5ad': not counts"):
        sx.io.open_results(tmp_path / "results.h5ad")
    edited(paths["b"], lambda source: source[::-1])
    with quietly(), pytest.raises(ValueError, match="does not have the cells and genes"):
        sx.io.open_results(tmp_path / "results.h5ad")
