import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import scpca_ext as sx
from scpca_ext._matrix import (
    Design,
    Recipe,
    as_source,
    fill_missing,
    pearson_residuals,
    select_rows,
    standardize,
    to_array,
)
from scpca_ext._matrix.steps.logarithm import _log1p


def test_steps_survive_plain_pickle():
    values = np.random.default_rng(0).poisson(1.0, (30, 8)).astype(float)
    source = fill_missing(as_source(values), np.zeros(8)).minus(Design(30), np.ones((1, 8))).densified()
    source = standardize(source, Recipe(scale=True, max_value=1, weights=np.ones(30)), np.float64)[0].source
    assert len(source.steps) >= 6
    block = source.raw_head()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(source.prepare))(block).stored(), source.prepare(block).stored()
    )


def test_methods_do_not_import_the_inner_modules():
    for path in (Path(sx.__file__).parent / "_methods").rglob("*.py"):
        assert "scpca_ext._matrix." not in path.read_text(encoding="utf-8"), path


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_logarithm_keeps_its_digits_near_zero(dtype):
    values = np.r_[0, np.geomspace(1e-20, 1e12, 2000)].astype(dtype)
    np.testing.assert_allclose(
        _log1p(values.copy()), np.log1p(values.astype(float)), rtol=4 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("depths", [(500, 500), (990, 1000), (300, 30_000), (10, 1e6)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-6), (np.float64, 1e-10)])
def test_pearson_residuals_over_any_range_of_depths(kernels, depths, dtype, tolerance):
    totals, shares = np.geomspace(*depths, 200), np.geomspace(1e-8, 0.1, 60)
    expected = np.outer(totals, shares)
    counts = np.random.default_rng(0).poisson(expected)
    residuals = np.clip((counts - expected) / np.sqrt(expected + expected**2 / 100), -14, 14)
    source = pearson_residuals(as_source(sparse.csr_array(counts.astype(dtype))), totals, shares, 14.0)
    np.testing.assert_allclose(to_array(source), residuals, rtol=0, atol=tolerance)
    rows, columns = np.arange(200) % 3 > 0, np.array([50, 2, 31])
    part = select_rows(source, rows).select_columns(columns)
    assert part.difference.base.is_sparse
    np.testing.assert_allclose(to_array(part), residuals[rows][:, columns], rtol=0, atol=tolerance)
