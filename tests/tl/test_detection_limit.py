import numpy as np
import pytest
from scipy import stats

from support import fitted

SKEWED = {"exponential": stats.expon(20), "lognormal": stats.lognorm(0.75, 20), "gamma": stats.gamma(2, 20)}


@pytest.mark.parametrize("law", SKEWED)
@pytest.mark.parametrize(("shape", "share"), [((12, 300), 0.25), ((30, 110), 0.25), ((100, 200), 0.3)])
def test_skewed_features_with_a_floor_of_their_own_are_no_detection_limit(law, shape, share):
    random = np.random.default_rng(0)
    for _ in range(5):
        values = np.where(random.random(shape) < share, np.nan, SKEWED[law].rvs(shape, random))
        assert np.isfinite(fitted(values, 2, missing="mean").obsm["X_pca"]).all()


@pytest.mark.parametrize(("shape", "share"), [((30, 200), 0.3), ((40, 100), 0.5), ((200, 150), 0.2)])
def test_gaussians_that_are_cut_at_one_floor_are(shape, share):
    random = np.random.default_rng(0)
    values = random.normal(25, 1, shape)
    is_missing = (values < np.quantile(values, share)) | (random.random(shape) < 0.02)
    with pytest.raises(ValueError, match="end abruptly"):
        fitted(np.where(is_missing, np.nan, values), 2, missing="mean")
