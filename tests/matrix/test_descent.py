import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scpca_ext._matrix import non_negative_sweeps


@given(
    count=st.integers(1, 9),
    n_columns=st.sampled_from([1, 31, 64, 65, 10_003]),
    n_sweeps=st.integers(1, 3),
    dtype=st.sampled_from([np.float32, np.float64]),
    order=st.sampled_from("CF"),
    has_dead_row=st.booleans(),
)
def test_sweeps_match_plain_coordinate_descent(count, n_columns, n_sweeps, dtype, order, has_dead_row):
    random = np.random.default_rng(0)
    design = random.random((12, count))
    if has_dead_row:
        design[:, 0] = 0
    cross, overlap = random.normal(0.3, 1, (n_columns, 12)) @ design, design.T @ design
    start = random.random((count, n_columns)).astype(dtype, order=order)
    expected = start.astype(float)
    found, fit = non_negative_sweeps(start, cross, overlap, n_sweeps)
    np.testing.assert_array_equal(start, expected)
    for _ in range(n_sweeps):
        for row in np.flatnonzero(np.diag(overlap)):
            step = (cross[:, row] - overlap[row] @ expected) / overlap[row, row]
            expected[row] = np.maximum(expected[row] + step, 0)
    tolerance = 100 * float(np.finfo(dtype).eps)
    np.testing.assert_allclose(found, expected, atol=tolerance)
    explained = np.sum(expected * (2 * cross.T - overlap @ expected))
    assert fit == pytest.approx(explained, abs=tolerance * n_columns * count)
