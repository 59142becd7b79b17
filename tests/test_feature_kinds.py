"""Antibodies do not enter the totals of genes, and quality is measured on what the user means."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scpca_ext as sx
from counts_support import log_normalised, pbmc
from support import assert_columns_close, real, refused


@pytest.fixture
def both():
    """Genes with 20 antibodies among them, whose counts are far larger and differ far more."""
    genes, random = pbmc(), np.random.default_rng(0)
    counts = random.poisson(
        np.exp(random.normal(5, 1.5, (genes.n_obs, 1)) + random.normal(size=(genes.n_obs, 20)))
    )
    proteins = ad.AnnData(
        sparse.csr_matrix(counts.astype(genes.X.dtype)),
        genes.obs[[]],
        pd.DataFrame(index=[f"ab{i}" for i in range(20)]),
    )
    adata = ad.concat([genes[:, :100], proteins, genes[:, 100:]], axis=1)
    adata.var["feature_types"] = np.where(
        adata.var_names.isin(genes.var_names), "Gene Expression", "Antibody Capture"
    )
    adata.obs = genes.obs.copy()
    return adata, genes, proteins


@pytest.mark.parametrize("normalize", ["log", "pearson"])
def test_counts_are_normalised_within_the_kind_that_is_fitted(both, normalize, log):
    adata, genes, proteins = both
    is_gene = adata.var["feature_types"] == "Gene Expression"
    for alone, options in [(genes, {}), (genes, {"mask_var": is_gene}), (proteins, {"mask_var": ~is_gene})]:
        count = alone.n_vars // 4
        sx.tl.pca_svd(adata, 3, normalize=normalize, n_top_genes=count, **options)
        sx.tl.pca_svd(alone, 3, normalize=normalize, n_top_genes=count)
        assert_columns_close(adata.obsm["X_pca"], alone.obsm["X_pca"], 1e-4)
        assert_columns_close(adata[:, alone.var_names].varm["PCs"], alone.varm["PCs"], 1e-4)
        assert_columns_close(
            sx.tl.project(adata[:50], adata, copy=True).obsm["X_pca"], alone.obsm["X_pca"][:50], 1e-3
        )
    assert log.getvalue().count("leaves out 'Antibody Capture'") == 1


def test_genes_and_quality_are_of_gene_expression(both):
    adata, genes, _ = both
    for each in (adata, genes):
        sx.pp.highly_variable_genes(each, 100)
        sx.pp.qc_metrics(each)
    assert set(adata.var_names[adata.var["highly_variable"]]) == set(
        genes.var_names[genes.var["highly_variable"]]
    )
    pd.testing.assert_frame_equal(adata.obs, genes.obs)


def test_factors_normalise_each_view_or_refuse_counts(both):
    adata, genes, proteins = both
    with refused(adata, ValueError, "'Antibody Capture' looks like raw counts"):
        sx.tl.multiomic_factors(adata, 3, view_key="feature_types", normalize={"Gene Expression": "log"})
    with refused(adata, KeyError, "`normalize` names 'rna'"):
        sx.tl.multiomic_factors(
            adata,
            3,
            view_key="feature_types",
            normalize=dict.fromkeys(["rna", *adata.var["feature_types"]], "log"),
        )
    sx.tl.multiomic_factors(adata, 3, view_key="feature_types", normalize="log")
    twin = ad.concat([log_normalised(genes), log_normalised(proteins)], axis=1)[:, adata.var_names].copy()
    twin.var = adata.var
    sx.tl.multiomic_factors(twin, 3, view_key="feature_types")
    assert_columns_close(adata.obsm["X_mofa"], twin.obsm["X_mofa"], 1e-2)


def test_mitochondrial_genes_are_found_behind_ensembl_ids(log):
    adata = sx.datasets.pbmc_facs()[:200].copy()
    expected = 100 * np.ravel(
        adata[:, adata.var_names.str.startswith("MT-")].X.sum(axis=1) / adata.X.sum(axis=1)
    )
    adata.var = pd.DataFrame({"symbol": adata.var_names}, adata.var["gene_ids"].astype(str))
    adata.var["mt"], adata.var["hb"] = adata.var_names.str.startswith("MT-"), False
    sx.pp.qc_metrics(adata, ["mt", "ribo", "hb"])
    np.testing.assert_allclose(adata.obs["pct_counts_mt"], expected, rtol=1e-6)
    assert adata.obs["pct_counts_ribo"].median() > 20
    assert "No gene belongs to 'hb'" in log.getvalue()


def test_logarithms_are_not_summed_as_counts():
    with refused(adata := log_normalised(pbmc()), ValueError, "Raw counts are needed"):
        sx.pp.qc_metrics(adata)


@pytest.mark.parametrize("name", ["pbmc_facs", "kang_ifnb"])
def test_types_that_differ_in_depth_are_not_technical(name):
    adata = sx.datasets.pbmc_facs() if name == "pbmc_facs" else real(name)
    sx.tl.pca_svd(adata, 20, normalize="log", n_top_genes=2000, scale=True, max_value=10)
    depth = np.log1p(adata.obs["pca_total_counts"])
    assert max(np.corrcoef(scores, depth)[0, 1] ** 2 for scores in adata.obsm["X_pca"].T) > 0.3
    assert "depth" not in set(sx.get.technical_flags(adata)["flag"])
    adata.X = adata.X.astype(float).log1p()
    sx.tl.pca_svd(adata, 20, scale=True)
    adata.obs["total_counts"] = np.expm1(depth)
    assert "depth" in set(sx.get.technical_flags(adata)["flag"])
