from unittest.mock import patch

import anndata as ad
import numpy as np
import pytest
from scipy.linalg import subspace_angles

import scpca_ext as sx
from scpca_ext._methods.multiomic import fit
from scpca_ext._methods.multiomic.factor_posterior import Posterior
from support import assert_columns_close, data_file, quietly, reference, refused, texts, to_dense


@pytest.fixture
def mudata():
    with quietly():
        yield pytest.importorskip("mudata", exc_type=ImportError)


def planted(n_samples=200, gaps=0.0):
    """Factor 1 is shared, 2 is particular to the first view and 3 to the second."""
    random = np.random.default_rng(0)
    factors, weights = (
        random.normal(size=(n_samples, 3)),
        random.normal(size=(3, 150)) * (random.random((3, 150)) < 0.5),
    )
    weights[1, 100:] = weights[2, :100] = 0
    whole = (factors * [1.5, 1, 1]) @ weights + random.normal(3, 1, (n_samples, 150)) * random.uniform(
        0.5, 1.2, 150
    )
    values = np.where(random.random(whole.shape) < gaps, np.nan, whole)
    values[: int(gaps * 100), 100:] = np.nan
    adata = ad.AnnData(values)
    adata.var["view"] = ["rna"] * 100 + ["z/protein"] * 50
    return adata, factors, weights


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_recovers_shared_and_particular_factors(store, gaps):
    adata, factors, weights = planted(gaps=gaps)
    values, adata.X = adata.X, store(adata.X)
    sx.tl.multiomic_factors(adata, view_key="view")
    result, found = adata.uns["mofa"], adata.obsm["X_mofa"]
    assert found.shape == (200, 3)
    correlations = np.abs(np.corrcoef(factors[30:].T, found[30:].T)[:3, 3:])
    assert correlations.max(axis=1).min() > 0.93
    order = correlations.argmax(axis=1)
    np.testing.assert_array_equal(result["variance_ratio"][order] > 0.01, [[1, 1], [1, 0], [0, 1]])
    assert np.median(np.abs(adata.varm["LFs"][:, order].T[weights == 0])) < 0.02
    centred = values - np.nanmean(values, axis=0)
    left = (centred - found @ adata.varm["LFs"].T) ** 2
    expected = [
        1 - np.nansum(left[:, view]) / np.nansum(centred[:, view] ** 2) for view in (np.s_[:100], np.s_[100:])
    ]
    np.testing.assert_allclose(result["total_variance_ratio"], expected, rtol=1e-8)
    assert result["converged"]
    assert np.diff(result["elbo"]).min() > -1e-3
    np.testing.assert_array_equal(to_dense(adata.X), values)


def test_momentum_reaches_as_high_a_bound_in_far_fewer_steps(monkeypatch):
    adata = sx.datasets.simulate_cells(1500, 120, density=0.4)
    adata.X = np.log1p(adata.X.toarray())
    adata.var["view"] = np.where(np.arange(120) < 100, "rna", "protein")
    results, step = [], Posterior.step
    for delay in (fit._MOMENTUM_DELAY, np.inf):
        monkeypatch.setattr(fit, "_MOMENTUM_DELAY", delay)
        with patch.object(Posterior, "step", autospec=True, side_effect=step) as counted:
            sx.tl.multiomic_factors(adata, 5, view_key="view")
        results.append((counted.call_count, adata.uns["mofa"]["elbo"][-1]))
    (n_steps, bound), (n_plain_steps, plain_bound) = results
    assert n_steps < 0.7 * n_plain_steps
    assert bound > plain_bound - 1e-5 * adata.X.size


def test_groups_are_centred_and_can_switch_a_factor_off():
    adata, factors, weights = planted(400)
    adata.obs["batch"] = group = np.arange(400) % 2
    adata.X = adata.X + 5 * group[:, None] - np.outer(factors[:, 1] * group, weights[1])
    sx.tl.multiomic_factors(adata, view_key="view", group_key="batch")
    found = adata.obsm["X_mofa"]
    assert found.shape[1] == 3
    assert np.sort(found[1::2].std(axis=0) / found[::2].std(axis=0))[:2].tolist() == [
        pytest.approx(0, abs=0.1),
        pytest.approx(1, abs=0.3),
    ]


def test_units_of_a_view_change_only_its_weights_and_masks_never_empty_one():
    adata, other = planted()[0], planted()[0]
    other.X[:, 100:] *= 1e6
    for each in (adata, other):
        each.var["highly_variable"] = np.arange(150) < 70
        sx.tl.multiomic_factors(each, 3, view_key="view", scale_views=True)
    assert_columns_close(other.varm["LFs"], adata.varm["LFs"], 1e-6)
    np.testing.assert_array_equal(
        adata.varm["LFs"].any(axis=1), (np.arange(150) < 70) | (np.arange(150) >= 100)
    )
    assert {"rna", "z/protein"} <= set(texts(sx.pl.view_variance(adata, return_fig=True)))
    with refused(adata, ValueError, "view_key"):
        sx.tl.multiomic_factors(adata)


@pytest.mark.parametrize(
    ("name", "file", "count", "leading"),
    [
        ("breast_tcga", "breast_tcga", 10, 10),
        ("breast_tcga_train", "breast_tcga", 10, 10),
        ("scmt", "scmt", 3, 1),
    ],
)
def test_matches_mofapy2(mudata, name, file, count, leading):
    expected = reference(f"{name}.mofa")
    data, run = mudata.read_h5mu(data_file(f"{file}.h5mu"))[expected["samples"]].copy(), expected["runs"][0]
    sx.tl.multiomic_factors(data, count)
    result = data.uns["mofa"]
    np.testing.assert_allclose(
        result["total_variance_ratio"], [run["r2_total"][view] for view in result["views"]], atol=0.03
    )
    theirs = np.array(list(run["factors"].values())).T[:, :leading]
    assert np.cos(subspace_angles(theirs, data[expected["samples"]].obsm["X_mofa"])).min() > 0.98


def test_mudata_is_aligned_by_name_and_served_by_the_plots(mudata, tmp_path):
    adata = planted()[0]
    data = mudata.MuData({"rna": adata[:, :100].copy(), "protein": adata[:29:-1, 100:].copy()})
    data.obs["batch"] = np.arange(200) % 2
    adata.X[:30, 100:] = np.nan
    sx.tl.multiomic_factors(adata, 3, view_key="view")
    sx.tl.multiomic_factors(data, 3)
    assert_columns_close(data[adata.obs_names].obsm["X_mofa"], adata.obsm["X_mofa"], 1e-3)
    data.write(tmp_path / "saved.h5mu")
    saved = mudata.read_h5mu(tmp_path / "saved.h5mu")
    assert sx.get.view_variance(saved).index.tolist() == ["rna", "protein"]
    assert "LF1" in texts(sx.pl.overview(saved, "batch", key="mofa", return_fig=True))
