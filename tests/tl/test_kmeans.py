import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

from scpca_ext._methods.stats.kmeans import kmeans
from scpca_ext._util import parallel


@pytest.mark.parametrize("offset", [0, 1e3])
def test_steps_are_those_of_scipy(offset):
    points = (offset + np.random.default_rng(0).normal(size=(500, 4))).astype(np.float32)
    start, centres = (kmeans(points, 7, np.random.default_rng(1), n_steps) for n_steps in (0, 3))
    expected = kmeans2(points.astype(float), start.astype(float), iter=3, minit="matrix")[0]
    assert centres.dtype == np.float32
    np.testing.assert_allclose(centres, expected, atol=1e-4)


def test_threads_do_not_change_the_centres():
    points, found = np.random.default_rng(0).normal(size=(9000, 20)).astype(np.float32), set()
    for n_jobs in (1, 3):
        with parallel.threads(n_jobs):
            found.add(kmeans(points, 100, np.random.default_rng(0), 3).tobytes())
    assert len(found) == 1


def test_more_clusters_than_distinct_points():
    points = np.repeat(np.eye(2, dtype=np.float32), 3, axis=0)
    centres = kmeans(points, 10, np.random.default_rng(0), 2)
    assert sorted(centres.tolist()) == sorted(points.tolist())
