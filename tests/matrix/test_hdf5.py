"""Reading HDF5 past h5py gives what h5py gives."""

import os
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scpca_ext._matrix.sources import hdf5

GZIP = {"compression": "gzip"}
VALUES = np.arange(1000, dtype=np.float32)


@given(data=st.data(), shape=st.lists(st.integers(1, 40), min_size=1, max_size=2).map(tuple))
@pytest.mark.parametrize("filters", [None, {}, GZIP, {**GZIP, "shuffle": True}], ids=str)
def test_any_rows_of_any_chunking(tmp_path, data, shape, filters):
    dtype = data.draw(st.sampled_from(["?", "i1", "u2", "i4", "i8", "f2", "f4", "f8"]))
    values = (np.random.default_rng(0).normal(size=shape) * 1e4).astype(int).astype(dtype)
    chunks = tuple(data.draw(st.integers(1, length)) for length in shape)
    rows = slice(*sorted(data.draw(st.integers(0, shape[0])) for _ in range(2)))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=values, **({} if filters is None else {"chunks": chunks, **filters}))
    with h5py.File(tmp_path / "a.h5") as file:
        direct = hdf5.open_rows(file["a"], by_name=False)
    assert isinstance(direct, hdf5.DirectRows)
    np.testing.assert_array_equal(direct[rows], values[rows], strict=True)


@pytest.mark.parametrize(
    ("file_options", "options"),
    [
        ({}, {"compression": "lzf"}),
        ({}, {**GZIP, "fletcher32": True}),
        ({}, {"scaleoffset": 0}),
        ({}, {"dtype": ">f4"}),
        ({"userblock_size": 512}, GZIP),
    ],
    ids=str,
)
def test_other_layouts_are_left_to_h5py(tmp_path, file_options, options):
    with h5py.File(tmp_path / "a.h5", "w", **file_options) as file:
        file.create_dataset("a", data=VALUES, chunks=(64,), **options)
    with h5py.File(tmp_path / "a.h5") as file:
        rows = hdf5.open_rows(file["a"], by_name=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rows))[100:900], VALUES[100:900])


def test_unwritten_and_unfiltered_chunks(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("partly", (1000,), "f4", chunks=(64,), fillvalue=7, **GZIP)[:100] = 1
        skipped = file.create_dataset("skipped", data=VALUES, chunks=(64,), **GZIP)
        skipped.id.write_direct_chunk((64,), VALUES[:64].tobytes(), filter_mask=1)
    with h5py.File(tmp_path / "a.h5") as file:
        for dataset in file.values():
            np.testing.assert_array_equal(hdf5.open_rows(dataset, by_name=False)[:], dataset[:])


def test_the_open_file_counts_and_not_the_bytes_under_its_name(tmp_path):
    for name, values in [("a.h5", VALUES), ("b.h5", -VALUES)]:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("a", data=values, chunks=(64,), **GZIP)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        (dataset := file["a"])[:10] = 5  # Still in HDF5's cache.
        assert (hdf5.open_rows(dataset, by_name=False)[:10] == 5).all()
    if os.name == "posix":
        with h5py.File(tmp_path / "a.h5") as file:
            (tmp_path / "b.h5").replace(tmp_path / "a.h5")
            np.testing.assert_array_equal(hdf5.open_rows(file["a"], by_name=False)[10:], VALUES[10:])
