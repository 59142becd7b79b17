"""No write harms a source, and one that fails keeps the old file."""

from functools import partial

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from zarr.storage import LocalStore

import scpca_ext as sx
from files_support import contents, tiny, write
from support import STORAGES, quietly, to_dense

pytestmark = pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
SLICES = {
    "all": lambda adata: adata,
    "cells": lambda adata: adata[:2],
    "genes": lambda adata: adata[:, :2],
    "twice": lambda adata: adata[::-1][1:],
}


@pytest.mark.parametrize("layout", ["csr", "dense"])
def test_writing_the_whole_object(tmp_path, suffix, layout):
    part = tiny("abcd")
    part.X = STORAGES[layout](part.X.toarray())
    adata = sx.io.open_files([write(part, tmp_path / f"{name}.{suffix}") for name in "ab"])
    adata.layers["counts"], adata.raw = adata.X.copy(), adata
    with quietly():
        getattr(adata, f"write_{suffix}")(tmp_path / f"all.{suffix}")
        again = getattr(ad, f"read_{suffix}")(tmp_path / f"all.{suffix}")
    for each in (again, adata.to_memory()):
        for matrix in (each.X, each.layers["counts"], each.raw.X):
            assert type(matrix) is type(part.X)
            np.testing.assert_array_equal(to_dense(matrix), np.tile(to_dense(part.X), (2, 1)))


@pytest.mark.parametrize("cut", SLICES.values(), ids=SLICES)
def test_no_way_of_writing_harms_a_source(tmp_path, suffix, cut):
    paths = [write(tiny("abcd"), tmp_path / f"{name}.{suffix}") for name in "ab"]
    part, before = cut(sx.io.open_files(paths)), contents(tmp_path)
    function = getattr(ad.io, f"write_{suffix}")
    writers = [
        getattr(part, f"write_{suffix}"),
        partial(sx.io.save_results, part),
        partial(function, adata=part),
        partial(function, adata=part, convert_strings_to_categoricals=False),
    ]
    if suffix == "zarr":
        places = LocalStore, lambda path: f"file://{path}", lambda path: path / "X", lambda path: path.parent
        writers += [lambda path, place=place: part.write_zarr(place(path)) for place in places]
    else:
        writers.append(lambda path: sc.write(path, part))
    for writer in writers:
        with quietly(), pytest.raises(ValueError, match=r"would destroy"):
            writer(paths[1])
        assert contents(tmp_path) == before


@pytest.mark.parametrize("cut", SLICES.values(), ids=SLICES)
def test_an_earlier_file_is_replaced_only_by_a_whole_one(tmp_path, suffix, cut):
    adata = sx.io.open_files(write(tiny("abcd"), tmp_path / "source.h5ad"))
    target, before = write(tiny("xy"), tmp_path / f"out.{suffix}"), contents(tmp_path)
    adata.uns["unwritable"] = object()
    with quietly(), pytest.raises(Exception, match="No method registered"):
        getattr(cut(adata), f"write_{suffix}")(target)
    assert contents(tmp_path) == before
    del adata.uns["unwritable"]
    with quietly():
        getattr(cut(adata), f"write_{suffix}")(target)
        again = getattr(ad, f"read_{suffix}")(target)
    np.testing.assert_array_equal(again.X.toarray(), cut(tiny("abcd")).X.toarray())
    assert sorted(tmp_path.iterdir()) == [target, tmp_path / "source.h5ad"]


def test_a_folder_of_other_files_is_not_replaced(tmp_path, suffix):
    adata = sx.io.open_files(write(tiny("abcd"), tmp_path / "source.h5ad"))
    with quietly():
        adata.write_csvs(tmp_path / "tables")
    before = contents(tmp_path)
    with quietly(), pytest.raises((ValueError, OSError), match="tables"):
        getattr(adata, f"write_{suffix}")(tmp_path / "tables")
    assert contents(tmp_path) == before


def test_what_has_been_loaded_is_written_by_anndata(tmp_path, suffix):
    part = sx.io.open_files(write(tiny("abcd"), tmp_path / "source.h5ad"))[:, :2]
    with quietly():
        part.obs["new"] = 1
        getattr(ad.io, f"write_{suffix}")(tmp_path / f"out.{suffix}", part)
        again = getattr(ad, f"read_{suffix}")(tmp_path / f"out.{suffix}")
    np.testing.assert_array_equal(again.X.toarray(), tiny("abcd").X[:, :2].toarray())
