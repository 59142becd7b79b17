import anndata as ad
import numpy as np
import pytest
from sklearn.decomposition import NMF

import scpca_ext as sx
from support import cells, prepared, quietly, refused, to_dense


def planted(dtype=np.float32):
    random = np.random.default_rng(0)
    programs = np.kron(np.eye(4), np.ones(20)) * random.uniform(1, 3, (4, 80))
    rates = random.gamma(0.5, 3, (500, 4)) @ np.pad(programs, [(0, 0), (0, 120)]) + 0.1
    return random.poisson(rates).astype(dtype), programs / np.linalg.norm(programs, axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_recovers_planted_programs(store, dtype):
    values, truth = planted(dtype)
    adata = ad.AnnData(store(values))
    sx.tl.nmf(adata, 4)
    usages, programs, result = adata.obsm["X_nmf"], adata.varm["NMF"], adata.uns["nmf"]
    assert (truth @ programs[:80]).max(axis=1).min() > 0.99
    assert min(usages.min(), programs.min()) >= 0
    error = np.linalg.norm(values - usages @ programs.T)
    assert result["reconstruction_error"] == pytest.approx(error, rel=1e-4)
    assert result["variance_ratio"].sum() == pytest.approx(1 - error**2 / np.square(values).sum(), rel=1e-3)
    assert (np.diff(result["variance_ratio"]) <= 0).all()


def test_sparsity_leaves_the_planted_gene_sets_unshrunk():
    values, truth = planted()
    adata = ad.AnnData(values)
    sx.tl.nmf(adata, 4, sparsity=0.01)
    assert {tuple(np.flatnonzero(p)) for p in adata.varm["NMF"].T} == {
        tuple(np.flatnonzero(p)) for p in truth
    }
    assert (adata.obsm["X_nmf"] @ adata.varm["NMF"].T).sum() == pytest.approx(values[:, :80].sum(), rel=0.03)


def test_stability_falls_beyond_the_true_rank():
    adata, stability = ad.AnnData(planted()[0]), []
    for rank in (4, 9):
        sx.tl.nmf(adata, rank, n_restarts=4)
        stability.append(adata.uns["nmf"]["stability"].min())
    assert stability[0] > 0.99 > 0.9 > stability[1]


def test_loss_is_no_worse_than_scikit_learns():
    adata = prepared("pbmc_facs")
    values = adata[:, adata.var["highly_variable"]].X.copy()
    with quietly():
        theirs = NMF(10, random_state=0).fit(values).reconstruction_err_
    sx.tl.nmf(adata, 10)
    assert (
        np.linalg.norm(
            to_dense(values) - adata.obsm["X_nmf"] @ adata.varm["NMF"][adata.var["highly_variable"]].T
        )
        <= theirs
    )


def test_more_programs_than_the_rank():
    adata = ad.AnnData(np.outer(np.arange(30.0), np.arange(20.0)))
    sx.tl.nmf(adata, 3)
    np.testing.assert_allclose(adata.obsm["X_nmf"] @ adata.varm["NMF"].T, adata.X, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-22, 1, 1e18])
@pytest.mark.parametrize("noise", [1e-3, 30])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_float32_fits_as_well_as_float64(unit, noise, shape):
    random = np.random.default_rng(0)
    values = random.gamma(0.5, 3, (shape[0], 3)) @ random.gamma(0.5, 3, (3, shape[1]))
    values = (unit * (values + noise * random.random(shape))).astype(np.float32)
    single, double = ad.AnnData(values), ad.AnnData(values.astype(float))
    for adata in (single, double):
        sx.tl.nmf(adata, 3)
    error = np.linalg.norm(double.X - single.obsm["X_nmf"] @ single.varm["NMF"].astype(float).T)
    for adata in (single, double):
        assert adata.uns["nmf"]["reconstruction_error"] / error == pytest.approx(1, rel=1e-3)


def test_negative_input_and_lack_of_convergence():
    adata = cells()
    with pytest.warns(UserWarning, match="did not converge"):
        sx.tl.nmf(adata, 5, max_iter=3)
    assert not adata.uns["nmf"]["converged"]
    adata.X = adata.X.toarray() - 1
    with refused(adata, ValueError, "unscaled"):
        sx.tl.nmf(adata)
