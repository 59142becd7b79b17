import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scpca_ext._matrix import Operator, as_source, symmetric_times
from scpca_ext._matrix.blocks import skinny
from scpca_ext._matrix.reductions import pairs


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    n_vectors=st.integers(1, 6),
    dtype=st.sampled_from(["f4", "f8"]),
    order=st.sampled_from("CF"),
    step=st.integers(1, 2),
)
def test_skinny_products_match_numpy(shape, n_vectors, dtype, order, step):
    random = np.random.default_rng(0)
    matrix = random.integers(-9, 9, shape).astype(dtype, order=order)[::step]
    left, right = (random.integers(-9, 9, (size, n_vectors)).astype(dtype) for size in matrix.shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skinny, "_LEAST_ENTRIES", 0)
        np.testing.assert_array_equal(skinny.times(matrix, right), matrix @ right)
        np.testing.assert_array_equal(skinny.transposed_times(matrix, left), matrix.T @ left)


@given(size=st.integers(1, 70), n_vectors=st.integers(1, 4), task_entries=st.sampled_from([7, 900, 10**6]))
def test_symmetric_products_match_numpy(size, n_vectors, task_entries):
    random = np.random.default_rng(0)
    half, vectors = (random.integers(-9, 9, (size, count)).astype(float) for count in (size, n_vectors))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "_TASK_ENTRIES", task_entries)
        np.testing.assert_array_equal(symmetric_times(half + half.T, vectors), (half + half.T) @ vectors)


@given(
    shape=st.tuples(st.integers(1, 70), st.sampled_from([1, 65, 2100])),
    density=st.sampled_from([0.02, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
    index=st.sampled_from([np.int32, np.int64]),
)
def test_overlaps_match_numpy(kernels, shape, density, dtype, index):
    random = np.random.default_rng(0)
    values, others = (random.integers(1, 9, (2, *shape)) * (random.random((2, *shape)) < density)).astype(
        dtype
    )
    matrix = sparse.csr_array(values)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    left, right = (pairs.Overlaps(as_source(one), dtype) for one in (matrix, others))
    rows, chosen = slice(shape[0] // 3, shape[0]), random.permutation(shape[0])[: left.width]
    expected = np.minimum(values[rows, None], others[chosen]).sum(axis=2)
    np.testing.assert_array_equal(left.between(rows, chosen, right), expected)


@given(
    rows=st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=6), is_sorted=st.booleans()
)
def test_repeated_entries_are_summed_wherever_they_lie(kernels, rows, is_sorted):
    indices = np.array([column for row in rows for column in (sorted(row) if is_sorted else row)], np.int32)
    indptr = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((np.ones(len(indices), "f4"), indices, indptr), (len(rows), 6))
    values = matrix.toarray()
    np.testing.assert_array_equal(Operator.plain(as_source(matrix)).gram(), values.T @ values)
