import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scpca_ext as sx
from scpca_ext._matrix import group_totals
from scpca_ext._util import parallel
from support import STORAGES, quietly, refused, reloaded, slots, to_dense
from test_storage import reads, small_pieces, stored  # noqa: F401


def study():
    return sx.datasets.simulate_cells(600, 80, n_types=3, n_donors=5, density=0.3)


def test_equals_scanpys_sums(store):
    adata = study()
    adata.X = store(adata.X.toarray())
    before = slots(adata)
    bulk = sx.pp.pseudobulk(adata, "donor", "cell_type", min_cells=1)
    assert slots(adata) == before
    with quietly():
        expected = sc.get.aggregate(study(), ["donor", "cell_type"], "sum")
    assert set(bulk.obs_names) == set(expected.obs_names)
    np.testing.assert_array_equal(bulk[expected.obs_names].X, to_dense(expected.layers["sum"]))
    np.testing.assert_array_equal(bulk.obs["total_counts"], bulk.X.sum(axis=1))


@given(
    st.integers(0, 2**32),
    st.sampled_from(list(STORAGES)),
    st.sampled_from(["uint8", "int32", "float32", "float64", "bool"]),
    st.integers(1, 3),
)
def test_equals_pandas_for_any_labels(seed, storage, dtype, n_jobs):
    random = np.random.default_rng(seed)
    values = (random.integers(0, 250, (40, 7)) * (random.random((40, 7)) < 0.5)).astype(dtype)
    obs = pd.DataFrame({"a": random.choice([1, 2, 10, np.nan], 40), "b": random.choice(["x", "y"], 40)})
    adata = ad.AnnData(STORAGES[storage](values), obs=obs.rename(index=str))
    bulk = sx.pp.pseudobulk(adata, ["a", "b"], min_cells=3, n_jobs=n_jobs)
    groups = pd.DataFrame(values.astype(float)).groupby([obs["a"], obs["b"]])
    np.testing.assert_array_equal(bulk.X, groups.sum()[groups.size() >= 3])
    assert bulk.obs["n_cells"].tolist() == groups.size()[groups.size() >= 3].tolist()
    assert bulk.uns["pseudobulk"]["n_unlabelled"] == obs["a"].isna().sum()


@pytest.mark.parametrize(("dtype", "index"), [("float32", "int64"), ("float64", "int32")])
def test_rows_of_any_length_are_summed_alike_by_any_threads(dtype, index):
    random = np.random.default_rng(0)
    is_filled = random.random((1003, 37)) < random.choice([0, 0.1, 1], (1003, 1))
    values, groups = (
        (random.lognormal(0, 5, (1003, 37)) * is_filled).astype(dtype),
        random.integers(-1, 130, 1003),
    )
    matrix = sparse.csr_array(values)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    found = []
    for n_jobs in (1, 2):
        with parallel.threads(n_jobs):
            found.append(group_totals(matrix, groups, 130, lambda _: None, lambda _: None))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(
        found[0], (groups == np.arange(130)[:, None]) @ values.astype(float), rtol=1e-13
    )


@pytest.mark.parametrize("row", range(200, 205))
def test_an_index_out_of_range_is_refused_in_any_row(row):
    matrix = sparse.csr_array(np.ones((205, 6), np.float32))
    matrix.indices[6 * row + 5] = 6
    with pytest.raises(ValueError, match="ind"):
        group_totals(matrix, np.zeros(205, int), 1, lambda _: None, lambda _: None)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    "kind", ["h5ad dense", "zarr csc", "files csr", "lazy csr", "dask csr", "grid dense"]
)
def test_every_storage_agrees_with_memory(stored, kind):  # noqa: F811
    found, expected = (
        sx.pp.pseudobulk(one, "donor", "cell_type") for one in (stored(study(), kind), study())
    )
    np.testing.assert_array_equal(found.X, expected.X)
    assert found.obs["batch"].tolist() == expected.obs["batch"].tolist()


@pytest.mark.usefixtures("small_pieces")
def test_a_file_is_read_once(stored, reads):  # noqa: F811
    sx.pp.pseudobulk(stored(study(), "h5ad csr"), "donor")
    assert sum(reads) == study().X.nnz


def test_carries_the_columns_that_are_constant_in_a_sample(tmp_path):
    adata = study()
    codes = adata.obs["donor"].cat.codes.to_numpy()
    adata.obs["age"] = np.array([30, 41, np.nan, 55, 62])[codes]
    adata.obs["site"] = np.array(["a", "b", "a", "b", "c"])[codes]
    adata.obs["once_unknown"] = adata.obs["batch"].where(np.arange(600) != 599)
    adata.uns["batch_colors"] = ["#111111", "#222222"]
    bulk = reloaded(sx.pp.pseudobulk(adata, "donor"), tmp_path, "h5ad")
    assert list(bulk.obs) == ["batch", "donor", "age", "site", "n_cells", "total_counts"]
    np.testing.assert_array_equal(bulk.obs["age"], [30, 41, np.nan, 55, 62])
    assert list(bulk.uns["pseudobulk"]["not_carried"]) == ["cell_type", "depth", "once_unknown"]
    assert list(bulk.uns["batch_colors"]) == ["#111111", "#222222"]


def test_small_groups_are_dropped_and_reported(log):
    adata = study()
    keep = (adata.obs["donor"] != "donor 2") | (adata.obs.groupby("donor", observed=True).cumcount() < 9)
    bulk = sx.pp.pseudobulk(adata, "donor", mask_obs=keep)
    assert "donor 2" not in bulk.obs_names
    assert bulk.uns["pseudobulk"]["dropped"].to_numpy().tolist() == [["donor 2", 9]]
    assert "'donor 2'" in log.getvalue()


def test_reads_raw_and_layers():
    adata = study()
    expected = sx.pp.pseudobulk(adata, "donor").X
    adata.raw, adata.layers["counts"] = adata.copy(), adata.X.copy()
    adata = adata[:, :10].copy()
    np.testing.assert_array_equal(sx.pp.pseudobulk(adata, "donor", use_raw=True).X, expected)
    np.testing.assert_array_equal(sx.pp.pseudobulk(adata, "donor", layer="counts").X, expected[:, :10])


def test_labels_that_join_to_one_name_stay_apart():
    obs = pd.DataFrame({"a": ["x_y", "x"], "b": ["z", "y_z"]}, index=["0", "1"])
    assert sx.pp.pseudobulk(ad.AnnData(np.eye(2), obs=obs), "a", "b", min_cells=1).obs_names.is_unique


def test_bad_input_is_refused():
    adata = study()
    with refused(adata, ValueError, "lower min_cells"):
        sx.pp.pseudobulk(adata, "depth")
    with refused(adata, KeyError, "Did you mean 'donor'"):
        sx.pp.pseudobulk(adata, "donors")
    adata.X.data[-5] = np.nan
    with refused(adata, ValueError, "NaN, infinite or negative values for 'gene"):
        sx.pp.pseudobulk(adata, "donor")
    adata.X.indices[-1] = 80
    with pytest.raises(ValueError, match="corrupt"):
        sx.pp.pseudobulk(adata, "donor")
    counts = study().X * 3
    for matrix in (counts.log1p(), sparse.vstack([counts[:300], counts[300:].log1p()], "csr")):
        adata.X = matrix
        with refused(adata, ValueError, "logarithms"):
            sx.pp.pseudobulk(adata, "donor")
