import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scpca_ext._matrix import Operator, as_source
from scpca_ext._matrix.blocks import skinny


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


@given(
    rows=st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=6), is_sorted=st.booleans()
)
def test_repeated_entries_are_summed_wherever_they_lie(kernels, rows, is_sorted):
    indices = np.array([column for row in rows for column in (sorted(row) if is_sorted else row)], np.int32)
    indptr = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((np.ones(len(indices), "f4"), indices, indptr), (len(rows), 6))
    values = matrix.toarray()
    np.testing.assert_array_equal(Operator.plain(as_source(matrix)).gram(), values.T @ values)
