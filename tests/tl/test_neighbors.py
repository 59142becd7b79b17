import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scpca_ext._methods.stats.neighbors import nearest, nearest_others


@given(
    seed=st.integers(0, 10**6),
    n_points=st.sampled_from([1, 7, 130, 1001, 33_000]),
    width=st.sampled_from([1, 2, 30]),
    apart=st.sampled_from([0, 30, 1e4]),
    unit=st.sampled_from([1e-25, 1, 1e25]),
    count=st.sampled_from([1, 16]),
)
def test_neighbours_are_those_of_scipy_on_any_scale(seed, n_points, width, apart, unit, count):
    random = np.random.default_rng(seed)
    both = random.normal(size=(n_points + 40, width)) + apart * random.integers(3, size=(n_points + 40, 1))
    points, queries = np.split(unit * both, [n_points])
    distances = cdist(queries, points)
    found = np.take_along_axis(distances, nearest(points, queries, count), axis=1)
    expected = np.sort(distances, axis=1)[:, :count]
    np.testing.assert_allclose(found[:, -1], expected[:, -1], rtol=0.01, atol=1e-7 * unit * (1 + apart))
    np.testing.assert_allclose(np.sort(found), expected, atol=0.01 * expected.max())


def test_a_point_is_not_its_own_neighbour_even_among_copies():
    points = np.repeat(np.random.default_rng(0).normal(size=(20, 3)), 40, axis=0)
    [found] = nearest_others([(points, rows := np.arange(len(points)))], 15)
    assert (found != rows[:, None]).all()
    assert (found // 40 == rows[:, None] // 40).all()
    assert all(len(set(own)) == 15 for own in found)
