"""Counts to components on every storage type: the same numbers, in few reads, with the work where the data are."""

import os

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scpca_ext as sx
from counts_support import METHODS, chosen, each_method, pbmc
from scpca_ext._matrix.sources import compact
from support import quietly
from test_storage import KINDS, assert_same_pca, reads, small_pieces, stored  # noqa: F401

pytestmark = pytest.mark.usefixtures("small_pieces")
EVERYTHING = {
    "scale": True,
    "max_value": 5,
    "regress_out": "batch",
    "balance_by": "lineage",
    "zero_center": True,
}


@pytest.fixture
def no_room(monkeypatch):
    """Send all but the first blocks of a copy to the temporary file, and count the arrays written."""
    written, write = [], compact.Scratch.write
    monkeypatch.setattr(compact, "MEMORY_BYTES", (5000, 5000))
    monkeypatch.setattr(compact, "_BLOCK_ENTRIES", 3000)
    monkeypatch.setattr(compact.Scratch, "write", lambda *args: (written.append(1), write(*args))[1])
    return written


def late_cells(adata):
    """Leave the first blocks without a single chosen cell."""
    return (np.arange(adata.n_obs) > 250) & (np.arange(adata.n_obs) % 7 > 0)


@pytest.mark.parametrize("kind", KINDS)
def test_every_storage_agrees_with_memory(stored, kind):  # noqa: F811
    memory = pbmc()
    adata = stored(memory, kind)
    for method in METHODS:
        for each in (memory, adata):
            sx.tl.pca_svd(each, 4, normalize=method, n_top_genes=100)
        np.testing.assert_array_equal(np.asarray(adata.var["highly_variable"]), chosen(memory))
        assert_same_pca(adata, memory)


@each_method
@pytest.mark.parametrize("kind", ["gzip csr", "lazy csr"])
def test_a_copy_in_a_temporary_file_and_what_follows(stored, no_room, kind, method):  # noqa: F811
    memory = pbmc()
    adata = stored(memory, kind)
    for each in (memory, adata):
        assert not no_room
        sx.tl.pca_svd(each, 4, normalize=method, n_top_genes=100, mask_obs=late_cells(each), **EVERYTHING)
        sx.tl.parallel_analysis(each)
    assert no_room
    assert_same_pca(adata, memory)
    np.testing.assert_allclose(
        *(each.uns["parallel_analysis"]["observed"] for each in (adata, memory)), rtol=1e-4
    )
    maps = (sx.get.extremes(each, n_cells=400).loc[:, memory.obs_names] for each in (adata, memory))
    np.testing.assert_allclose(*maps, atol=1e-4)


@pytest.mark.parametrize("kind", ["h5ad dense", "zarr csc", "dask csr"])
def test_mask_obs_on_prepared_values(stored, no_room, kind):  # noqa: F811
    memory = pbmc()
    memory.X = memory.X.log1p()
    adata = stored(memory, kind)
    for each in (memory, adata):
        sx.tl.pca_svd(each, 4, mask_obs=late_cells(each), scale=True)
    assert_same_pca(adata, memory)


@pytest.mark.parametrize("kind", ["h5ad csr", "files csc", "lazy dense", "grid csr"])
def test_genes_and_qc_metrics(stored, kind):  # noqa: F811
    memory = pbmc()
    memory.var["ribo"] = memory.var_names.str.match("RP[LS]")
    adata = stored(memory, kind)
    for each in (memory, adata):
        sx.pp.qc_metrics(each, "ribo")
        sx.pp.highly_variable_genes(each, 100, flavor="pearson_residuals", batch_key="batch")
    for name in ("total_counts", "n_genes_by_counts", "pct_counts_ribo"):
        np.testing.assert_allclose(np.asarray(adata.obs[name]), memory.obs[name])
    for name in ("n_cells_by_counts", "residual_variances", "highly_variable"):
        np.testing.assert_allclose(np.asarray(adata.var[name]), memory.var[name])


def test_raw_of_a_backed_file(tmp_path):
    memory = pbmc()
    adata = ad.AnnData(
        memory.X[:, :50].log1p(), obs=memory.obs, var=memory.var[:50], raw={"X": memory.X, "var": memory.var}
    )
    with quietly():
        adata.write_h5ad(tmp_path / "atlas.h5ad")
    adata = ad.read_h5ad(tmp_path / "atlas.h5ad", backed="r")
    sx.tl.pca_svd(adata, 4, normalize="log", n_top_genes=100, use_raw=True)
    sx.tl.pca_svd(memory, 4, normalize="log", n_top_genes=100)
    np.testing.assert_allclose(adata.uns["pca"]["variance"], memory.uns["pca"]["variance"], rtol=1e-5)
    pd.testing.assert_frame_equal(
        sx.get.extremes(adata),
        sx.get.extremes(memory),
        atol=1e-4,
        check_like=True,
        check_column_type=False,
        check_index_type=False,
    )
    adata.file.close()


@each_method
@pytest.mark.parametrize("genes", ["chosen", "given"])
def test_the_counts_are_read_twice_or_once(stored, reads, no_room, method, genes):  # noqa: F811
    memory = pbmc()
    options = {"n_top_genes": 100} if genes == "chosen" else {"mask_var": np.arange(memory.n_vars) % 5 == 0}
    adata = stored(memory, "h5ad csr")
    sx.tl.pca_svd(
        adata, 4, normalize=method, mask_obs=late_cells(adata), svd_solver="lanczos", **options, **EVERYTHING
    )
    passes = 2 if genes == "chosen" or method == "shifted_clr" else 1  # Its constant comes from all genes.
    assert passes - 0.2 < sum(reads) / memory.X.nnz <= passes


def test_qc_metrics_take_one_read(stored, reads):  # noqa: F811
    memory = pbmc()
    memory.var["some"] = np.arange(memory.n_vars) < 10
    sx.pp.qc_metrics(stored(memory, "h5ad csr"), "some")
    assert sum(reads) == memory.X.nnz


@each_method
def test_bytes_do_not_depend_on_threads(method, monkeypatch):
    monkeypatch.setattr(compact, "_BLOCK_ENTRIES", 1000)
    runs = [
        sx.tl.pca_svd(pbmc(), 4, normalize=method, n_top_genes=100, n_jobs=n, copy=True) for n in (1, 2, 5)
    ]
    assert len({run.obsm["X_pca"].tobytes() for run in runs}) == 1


def test_on_a_cluster_the_counts_are_read_twice_and_stay_on_the_workers(tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    memory, client_pid = pbmc(), os.getpid()

    def logged(chunk, block_id=None):
        assert os.getpid() != client_pid
        with (tmp_path / f"chunk {block_id[0]}").open("a") as file:
            file.write("x")
        return chunk

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    fit = {"normalize": "pearson", "n_top_genes": 100, "mask_obs": late_cells(memory), **EVERYTHING}
    sx.tl.pca_svd(memory, 4, **fit)
    monkeypatch.setattr(compact, "_Store", None)  # A copy in this process would fail.
    with quietly(), LocalCluster(**options) as workers, Client(workers):
        adata = pbmc()
        lazy = da.from_array(memory.X, chunks=(110, -1), asarray=False)
        adata.X = lazy.map_blocks(logged, meta=sparse.csr_matrix((0, 0), dtype=np.float32))
        sx.tl.pca_svd(adata, 4, **fit)
    assert_same_pca(adata, memory)
    assert [(tmp_path / f"chunk {i}").read_text() for i in range(1, 6)] == ["xx"] * 5
