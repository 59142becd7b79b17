import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from sklearn.metrics import silhouette_score

import scpca_ext as sx
from support import assert_columns_close, quietly, real, reference, refused, texts

ROLES = {"target": "target", "background": "background"}


def mice():
    adata = real("mice_protein")
    adata.X = np.nan_to_num(adata.X)
    return adata, (adata.obs["cpca_role"] == "target").to_numpy()


def groups(values, roles, **obs):
    adata = ad.AnnData(values)
    adata.obs = adata.obs.assign(role=roles, **obs)
    return adata


def test_matches_the_authors_package():
    adata, target = mice()
    for expected in reference("mice_protein.cpca")["centered_only"]["fixed"]:
        sx.tl.contrastive_pca(adata, "cpca_role", **ROLES, alpha=expected["alpha"], scale=False, n_comps=5)
        np.testing.assert_allclose(adata.uns["cpca"]["eigenvalues"], expected["eigenvalues"], rtol=1e-8)
        assert_columns_close(
            adata.obsm["X_cpca"][target, :2],
            np.array(list(expected["scores"].values())).T,
            1e-8,
            any_sign=True,
        )


@pytest.mark.parametrize("options", [{}, {"rng": 1}, {"sample_key": None}], ids=str)
def test_defaults_separate_the_genotypes(options):
    adata, target = mice()
    sx.tl.contrastive_pca(adata, "cpca_role", **ROLES, **options)
    assert silhouette_score(adata.obsm["X_cpca"][target, :2], adata.obs["Genotype"][target]) >= 0.4
    titles = [ax.get_title() for ax in sx.pl.contrast_path(adata, "Genotype", show=False)]
    assert len(set(titles)) == 4
    assert sum("(chosen)" in title for title in titles) == 1


@pytest.mark.parametrize("shape", [(1500, 450), (90, 600)], ids=["tall", "wide"])
def test_matches_numpy(store, shape):
    random, roles = np.random.default_rng(0), np.resize(["target", "background", "target", "other"], shape[0])
    values = random.poisson(0.4, shape) * random.uniform(1, 3, shape[1]) + 2.0 * (roles == "target")[
        :, None
    ] * (np.arange(shape[1]) < 9)
    values[:, -1] = 0
    adata = groups(store(values), roles)
    sx.tl.contrastive_pca(adata, "role", **ROLES, alpha=[1.5, 0], n_comps=4)
    target, background = values[roles == "target"], values[roles == "background"]
    pooled = np.vstack([target - target.mean(axis=0), background - background.mean(axis=0)]).std(
        axis=0, ddof=2
    )
    pooled[-1] = 1
    eigenvalues, axes = np.linalg.eigh(np.cov((target / pooled).T) - 1.5 * np.cov((background / pooled).T))
    np.testing.assert_allclose(adata.uns["cpca"]["eigenvalues"], eigenvalues[:-5:-1], rtol=1e-8)
    assert_columns_close(
        adata.obsm["X_cpca"], (values - target.mean(axis=0)) / pooled @ axes[:, :-5:-1], 1e-6, any_sign=True
    )
    assert {"α = 0", "α = 1.5"} <= set(texts(sx.pl.contrast_path(adata, return_fig=True)))
    sx.tl.contrastive_pca(adata, "role", **ROLES, alpha=1)
    assert "X_cpca_path" not in adata.obsm


@pytest.mark.parametrize("n_features", [40, 1000])
def test_auto_finds_a_planted_contrast_and_no_other(n_features):
    roles, found = np.resize(["target", "background"], 160), []
    for seed in range(15):
        random = np.random.default_rng(seed)
        values = 2 * random.normal(size=(160, 3)) @ random.normal(size=(3, n_features)) + random.normal(
            size=(160, n_features)
        )
        adata = groups(values, roles)
        with quietly():
            sx.tl.contrastive_pca(adata, "role", **ROLES)
        found.append(adata.uns["cpca"]["contrast_found"])
    assert sum(found) <= 1
    with pytest.warns(UserWarning, match="no contrast"):
        sx.tl.contrastive_pca(adata, "role", **ROLES)
    assert "No contrast" in sx.pl.scores(adata, key="cpca", show=False).get_title()
    hidden = random.normal(size=80)
    adata.X[::2] += 0.7 * np.outer(hidden, random.normal(size=n_features))
    sx.tl.contrastive_pca(adata, "role", **ROLES)
    assert abs(np.corrcoef(adata.obsm["X_cpca"][::2, 0], hidden)[0, 1]) > 0.85


def test_donor_effects_are_no_contrast_when_donors_are_held_out():
    random, donor = np.random.default_rng(0), np.repeat(np.arange(12), 40)
    adata = groups(
        random.normal(size=(12, 80))[donor] + random.normal(size=(480, 80)),
        np.where(donor % 2, "target", "background"),
        donor=donor,
    )
    sx.tl.contrastive_pca(adata, "role", **ROLES, sample_key=None)
    assert adata.uns["cpca"]["contrast_found"]
    with pytest.warns(UserWarning, match="no contrast"):
        sx.tl.contrastive_pca(adata, "role", **ROLES)
    assert adata.uns["cpca"]["params"]["sample_key"] == "donor"
    with pytest.warns(UserWarning, match="cannot be tested, as the target has a single 'donor'"):
        sx.tl.contrastive_pca(lone := adata[np.isin(donor, [0, 1, 2])].copy(), "role", **ROLES)
    assert np.isnan(lone.uns["cpca"]["pvalues"]).all()
    for error, match, options in [
        (KeyError, "no 'case'", {"target": "case"}),
        (ValueError, "both groups", {"target": ["target", "background"]}),
        (ValueError, "not negative", {"alpha": -1}),
        (ValueError, "2 levels of 'role'", {"sample_key": "role"}),
    ]:
        with refused(adata, error, match):
            sx.tl.contrastive_pca(adata, "role", **ROLES | options)


def test_repeated_samples_in_sample_space():
    random = np.random.default_rng(0)
    values = np.repeat(random.normal(size=(20, 300)) * np.geomspace(100, 0.01, 300), 3, axis=0)
    adata = ad.AnnData(values)
    adata.obs["role"] = np.repeat(["t", "b"], 30)
    sx.tl.contrastive_pca(adata, "role", target="t", background="b", n_comps=5, alpha=3, scale=False)
    expected, axes = np.linalg.eigh(np.cov(values[:30].T) - 3 * np.cov(values[30:].T))
    np.testing.assert_allclose(adata.uns["cpca"]["eigenvalues"], expected[:-6:-1], rtol=1e-9)
    assert_columns_close(adata.varm["cPCs"], axes[:, :-6:-1], 1e-8, any_sign=True)


@pytest.mark.parametrize("shape", [(400, 60), (60, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("normalize", ["log", "pearson"])
def test_counts_give_the_contrast_of_scanpys_normalised_values(kernels, normalize, shape):
    counts = sx.datasets.simulate_cells(*shape, density=0.5).X.astype(np.float64)
    counts = counts[:, np.ravel(counts.sum(axis=0)) > 0]
    ours, theirs = (
        groups(counts.copy(), np.resize(["target", "background", "other"], shape[0])) for _ in range(2)
    )
    with quietly():
        if normalize == "log":
            sc.pp.normalize_total(theirs)
            sc.pp.log1p(theirs)
        else:
            sc.experimental.pp.normalize_pearson_residuals(theirs)
    sx.tl.contrastive_pca(theirs, "role", **ROLES, alpha=2, n_comps=3)
    sx.tl.contrastive_pca(ours, "role", **ROLES, alpha=2, n_comps=3, normalize=normalize)
    np.testing.assert_allclose(ours.uns["cpca"]["eigenvalues"], theirs.uns["cpca"]["eigenvalues"], rtol=1e-6)
    assert_columns_close(ours.obsm["X_cpca"], theirs.obsm["X_cpca"], 1e-5)
