"""Reading HDF5 past h5py gives what h5py gives."""

import os
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scpca_ext._matrix.sources import fingerprint, hdf5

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


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize(
    "maxshape", [(25, None), (None, 40), (None, None), (None, 90), (60, 90), (60, None)], ids=str
)
def test_matrices_that_can_grow(tmp_path, libver, maxshape):
    values = VALUES.reshape(25, 40)
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        file.create_dataset("a", data=values, chunks=(4, 7), maxshape=maxshape, **GZIP)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(hdf5.open_rows(file["a"], by_name=False)[3:24], values[3:24])


@settings(max_examples=12)
@given(strings=st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=40), min_size=1))
@pytest.mark.parametrize("options", [{}, GZIP], ids=str)
def test_text_is_hashed_by_what_it_says_and_not_by_where_it_lies(tmp_path, strings, options):
    strings = np.array([*strings * 200, "ab", "c"], object)
    others = [strings[::-1], [*strings[:-2], "a", "bc"], [strings[0] + "x", *strings[1:]]]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for at, values in enumerate([strings, *others]):
            file.create_dataset(str(at), data=values, dtype=h5py.string_dtype(), **options)
        file.create_dataset("same", data=others[2], dtype=h5py.string_dtype())[0] = strings[0]
    with h5py.File(tmp_path / "a.h5") as file:
        *hashes, same = map(fingerprint.hash_of_text, file.values())
    assert same == hashes[0]
    assert len({0, *hashes}) == 5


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
