import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scpca_ext._methods.neighbors import exact, lists
from scpca_ext._methods.neighbors.exact import Search
from scpca_ext._methods.neighbors.search import find_all_others, find_nearest, nearest, nearest_others
from scpca_ext._util import parallel


@pytest.fixture(scope="module", autouse=True)
def _kernel_for_all_but_the_least():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "_TINY", 100)
        yield


def assert_exact(points, queries, count):
    found, distances = find_nearest(points, queries, count, None), cdist(queries, points)
    expected, tolerance = np.sort(distances)[:, :count], 20 * np.finfo(points.dtype).eps
    np.testing.assert_allclose(found.distances, expected, rtol=tolerance)
    np.testing.assert_allclose(np.take_along_axis(distances, found.indices, axis=1), expected, rtol=tolerance)
    assert (np.diff(np.sort(found.indices)) > 0).all()


@given(
    seed=st.integers(0, 10**6),
    n_points=st.sampled_from([1, 7, 130, 1001, 5000]),
    n_queries=st.integers(1, 40),
    width=st.sampled_from([1, 2, 7, 30]),
    apart=st.sampled_from([0, 30, 1e4]),
    unit=st.sampled_from([1e-25, 1, 1e25]),
    count=st.sampled_from([1, 16, 100]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_neighbours_are_those_of_scipy_on_any_scale(
    seed, n_points, n_queries, width, apart, unit, count, dtype
):
    random, size = np.random.default_rng(seed), n_points + n_queries
    both = random.normal(size=(size, width)) + apart * random.integers(3, size=(size, 1))
    assert_exact(*np.split((unit * both).astype(dtype), [n_points]), count)


@given(
    seed=st.integers(0, 10**6),
    n_points=st.integers(20, 700),
    width=st.sampled_from([1, 3, 30]),
    count=st.sampled_from([1, 14]),
    n_copies=st.sampled_from([0, 20]),
    far=st.sampled_from([1, 1e4]),
)
def test_all_points_find_each_other_on_any_threads(seed, n_points, width, count, n_copies, far):
    points = np.random.default_rng(seed).standard_normal((n_points, width), np.float32)
    points[1 : 1 + n_copies], points[-2:] = points[0], far * points[-2:]
    distances = cdist(points, points) + np.diag(np.full(n_points, np.inf))
    found = find_all_others(points, count, None)
    for ours in (found.distances, np.take_along_axis(distances, found.indices, axis=1)):
        np.testing.assert_allclose(ours, np.sort(distances)[:, :count], rtol=1e-5)
    assert (np.diff(np.sort(found.indices)) > 0).all()
    with parallel.threads(3):
        assert (find_all_others(points, count, None).indices == found.indices).all()


@pytest.mark.parametrize("far", [20, 1e3, 1e15])
def test_wild_outliers_find_each_other(far):
    points = np.random.default_rng(0).normal(size=(6000, 5)).astype(np.float32)
    points[:10] = far * np.arange(1, 11)[:, None]  # Far apart, but in one place on the rim of the grid.
    points[10:20] = far * (10 + points[10:20] / 10)  # Near the last of those, but elsewhere on the rim.
    assert_exact(points, points[:100], 8)


def test_near_ties_are_decided_by_the_true_coordinates():
    random = np.random.default_rng(0)
    shell = random.normal(size=(2000, 40))
    shell *= (1 + 1e-7 * random.random((2000, 1))) / np.linalg.norm(shell, axis=1, keepdims=True)
    assert_exact(shell, np.zeros((1, 40)), 15)


def test_missing_coordinates_are_refused():
    with pytest.raises(ValueError, match="NaN or infinite"):
        nearest(np.ones((500, 3)), np.array([[0, np.nan, 0]]), 2)


def test_a_point_is_not_its_own_neighbour_even_among_copies():
    points = np.repeat(np.random.default_rng(0).normal(size=(20, 3)), 40, axis=0)
    [found] = nearest_others([(points, rows := np.arange(len(points)))], 15)
    assert (found != rows[:, None]).all()
    assert (found // 40 == rows[:, None] // 40).all()
    assert all(len(set(own)) == 15 for own in found)


def test_the_last_of_too_few_others_is_repeated():
    [found] = nearest_others([(np.array([[0.0], [1], [3]]), np.array([2]))], 4)
    assert found.tolist() == [[1, 0, 0, 0]]


def with_rare_types(width, seed):
    random = np.random.default_rng(seed)
    types = random.permutation(np.repeat(np.arange(6), [5000, 2500, 300, 60, 25, 10]))
    spreads, centres = random.uniform(0.7, 1.5, (6, 1)), random.normal(size=(6, width))
    return (random.normal(size=(len(types), width)) * spreads[types] + centres[types]).astype("f"), types


def in_lists(points, queries, own, count=10):
    return lists.search_in_lists(Search.of(points, queries, own, count), np.random.default_rng(0))


@pytest.mark.parametrize(("width", "least"), [(3, 0.99), (12, 0.97), (40, 0.95)])
def test_the_lists_find_nearly_all_neighbours_of_each_type_and_say_how_many(width, least):
    points, types = with_rare_types(width, seed=width)
    found = in_lists(points, points, np.arange(len(points)))
    rows = np.concatenate([np.flatnonzero(types == code)[:150] for code in range(6)])
    true = np.argsort(cdist(points[rows], points))[:, 1:11]
    recalls = (found.indices[rows, :, None] == true[:, None]).any(axis=1).mean(axis=1)
    by_type = np.bincount(types[rows], recalls) / np.bincount(types[rows])
    assert by_type.min() >= least
    assert found.recall == pytest.approx(np.average(by_type, weights=np.bincount(types)), abs=0.01)
    assert (np.diff(np.sort(found.indices)) > 0).all()


def test_a_search_that_falls_short_goes_further(monkeypatch):
    monkeypatch.setattr(lists, "_STRATA", {1: 0.3})
    monkeypatch.setattr(lists, "_AMPLE_GAIN", np.inf)
    monkeypatch.setattr(lists, "_GAIN_PER_POINT", 1)
    points = with_rare_types(20, 0)[0]
    true = np.argsort(cdist(points[:300], points))[:, 1:11]
    found = in_lists(points, points, np.arange(len(points))).indices[:300]
    assert (found[:, :, None] == true[:, None]).any(axis=1).mean() >= 0.95


@pytest.mark.parametrize("count", [5, 400])
def test_the_lists_serve_queries_from_elsewhere_and_more_neighbours_than_they_hold(count):
    points, queries = with_rare_types(12, 0)[0], with_rare_types(12, 1)[0][:200]
    found, distances = in_lists(points, queries, np.full(200, -1), count), cdist(queries, points)
    measured = np.take_along_axis(distances, found.indices, axis=1)
    np.testing.assert_allclose(found.distances, measured, rtol=1e-5)
    assert (measured <= np.sort(distances)[:, [count - 1]]).mean() >= 0.95


def test_the_lists_cope_with_a_few_points_in_many_copies():
    points = np.tile(np.eye(3, dtype=np.float32), (1000, 1))
    found = in_lists(points, points, rows := np.arange(3000))
    assert (found.indices % 3 == rows[:, None] % 3).all()
    assert (found.indices != rows[:, None]).all()
    assert (found.recall, found.distances.max()) == (1, 0)


def test_threads_do_not_change_what_the_lists_find():
    points, results = with_rare_types(20, 0)[0].round(), set()  # Rounding makes ties.
    for n_jobs in (1, 3):
        with parallel.threads(n_jobs):
            found = in_lists(points, points, np.arange(len(points)))
        results.add((found.indices.tobytes(), found.distances.tobytes(), found.recall))
    assert len(results) == 1
