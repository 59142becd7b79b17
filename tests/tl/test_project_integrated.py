"""New samples map onto an integrated reference, which stays where it is."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import scpca_ext as sx
from counts_support import pbmc
from support import assert_columns_close, made_once, real, refused, slots, texts

FROM_COUNTS = {"normalize": "log", "n_top_genes": 2000, "scale": True, "max_value": 10}


def right(query, column):
    return (query.obs[f"{column}_predicted"].astype(str) == query.obs[column].astype(str)).mean()


def mixing(query, reference, key):
    """The share of the query's neighbours that are of the reference, over that of all cells."""
    scores = np.vstack([query.obsm[key], reference.obsm[key]])
    found = np.argsort(cdist(scores[: query.n_obs], scores), axis=1)[:, 1:16]
    return (found >= query.n_obs).mean() * len(scores) / reference.n_obs


@made_once
def other_protocol():
    adata = sx.datasets.mixology()
    reference, query = (adata[(adata.obs["batch"] == "dropseq") == side].copy() for side in (False, True))
    sx.tl.pca_svd(reference, 20, **FROM_COUNTS)
    sx.tl.integrate(reference, "batch")
    return query, reference


def test_a_new_batch_mixes_with_the_reference_and_keeps_its_own_pca():
    query, reference = other_protocol()
    plain, before = sx.tl.project(query, reference, copy=True), slots(reference)
    sx.tl.pca_svd(query, 5, normalize="log")
    own = query.obsm["X_pca"].copy()
    for _ in range(2):
        sx.tl.project(query, reference, key="integrated", obs="cell_line")
    assert slots(reference) == before
    np.testing.assert_array_equal(query.obsm["X_pca"], own)
    assert mixing(query, reference, "X_integrated") > 0.6 > 2 * mixing(plain, reference, "X_pca")
    assert right(query, "cell_line") > 0.9
    moved = np.linalg.norm(query.obsm["X_integrated"] - plain.obsm["X_pca"], axis=1)
    np.testing.assert_allclose(query.obs["integrated_shift"], moved, rtol=1e-3)


def test_a_reference_without_its_matrix_gives_the_same(tmp_path):
    query, reference = other_protocol()
    sx.io.save_results(reference, tmp_path / "reference.h5ad")
    saved = sx.io.open_results(tmp_path / "reference.h5ad")
    assert saved.X is None
    found, expected = (sx.tl.project(query, one, key="integrated", copy=True) for one in (saved, reference))
    np.testing.assert_array_equal(found.obsm["X_integrated"], expected.obsm["X_integrated"])


def test_a_query_without_the_column_is_one_batch(log):
    query, reference = other_protocol()
    expected = sx.tl.project(query, reference, key="integrated", copy=True)
    del query.obs["batch"]
    sx.tl.project(query, reference, key="integrated")
    np.testing.assert_array_equal(query.obsm["X_integrated"], expected.obsm["X_integrated"])
    assert "no column 'batch'" in log.getvalue()


def test_a_reference_whose_pca_was_fitted_again_is_refused():
    query, reference = other_protocol()
    sx.tl.pca_svd(reference, 20, normalize="log", n_top_genes=500)
    with refused(query, ValueError, "Run `tl.integrate` on the reference again"):
        sx.tl.project(query, reference, key="integrated")


def test_a_kept_condition_stays_apart_in_the_query():
    random = np.random.default_rng(0)
    centres, effect = 3 * random.normal(size=(3, 40)), random.normal(size=40)

    def sample(name, condition):
        types = np.arange(240) % 3
        values = centres[types] + random.normal(size=(240, 40)) + 0.5 * random.normal(size=40)
        obs = pd.DataFrame({"sample": name, "condition": condition}, [f"{name} {i}" for i in range(240)])
        return ad.AnnData(values + effect * (condition == "sick"), obs=obs)

    reference = ad.concat([sample(f"s{i}", ["well", "sick"][i % 2]) for i in range(6)])
    sx.tl.pca_svd(reference, 10)
    sx.tl.integrate(reference, "sample", keep="condition")
    query = ad.concat([sample("a", "sick"), sample("b", "well")])
    sx.tl.project(query, reference, key="integrated", obs="condition")
    assert right(query, "condition") > 0.95
    assert mixing(query, reference, "X_integrated") > 0.8


@pytest.mark.parametrize("key", ["pca", "integrated"])
def test_a_sorted_population_is_not_moved_onto_its_relative(key):
    adata = real("kang_full")
    is_new = adata.obs["donor"] == adata.obs["donor"].value_counts().index[0]
    reference, query = (
        adata[~is_new].copy(),
        adata[is_new & (adata.obs["cell_type"] == "CD16+ Monocytes")].copy(),
    )
    sx.tl.pca_svd(reference, 30, regress_out="donor" if key == "pca" else None, **FROM_COUNTS)
    if key == "integrated":
        sx.tl.integrate(reference, "donor")
    sx.tl.project(query, reference, key=key, obs="cell_type")
    assert right(query, "cell_type") > 0.85


def test_says_when_the_whole_query_is_far(log):
    query, reference = other_protocol()
    sx.tl.project(reference[::5].copy(), reference)
    assert "far from the reference" not in log.getvalue()
    sx.tl.project(query, reference)
    assert "far from the reference" in log.getvalue()


@pytest.mark.parametrize("by_id", ["query", "reference", "both, in two versions"])
@pytest.mark.parametrize("subset", [False, True])
def test_genes_are_matched_through_their_symbols(by_id, subset, log):
    def named(version):
        adata = pbmc()
        adata.var = pd.DataFrame({"symbol": adata.var_names}, adata.var["gene_ids"].astype(str) + version)
        return adata

    def plain():
        adata = pbmc()
        del adata.var["gene_ids"]
        return adata

    query, reference = (
        plain() if by_id == "reference" else named(".1"),
        plain() if by_id == "query" else named(""),
    )
    sx.tl.pca_svd(reference, 5, normalize="log", n_top_genes=150)
    reference = reference[:, reference.var["highly_variable"]].copy() if subset else reference
    query = query[:, ::-1].copy()
    sx.tl.project(query, reference)
    assert_columns_close(query.obsm["X_pca"], reference.obsm["X_pca"], 1e-4)
    assert "named differently" in log.getvalue()


def test_the_plot_draws_the_query_over_its_reference():
    query, reference = other_protocol()
    with pytest.raises(ValueError, match="has not been projected"):
        sx.pl.projection(query, reference, key="integrated")
    sx.tl.project(query, reference, key="integrated", obs="cell_line", key_added="mapped")
    ax = sx.pl.projection(query, reference, "cell_line_predicted", key="integrated", show=False)
    for points, scores in zip(
        ax.collections, (reference.obsm["X_integrated"], query.obsm["mapped"]), strict=True
    ):
        np.testing.assert_array_equal(np.sort(points.get_offsets(), axis=0), np.sort(scores[:, :2], axis=0))
    assert "H1975" in texts(ax.figure)
    query.obs["cell_line"] = query.obs["cell_line_predicted"].astype(str).astype("category")
    query.obs["cell_line"] = query.obs["cell_line"].cat.reorder_categories(
        query.obs["cell_line"].cat.categories[::-1]
    )
    axes = sx.pl.projection(
        query, reference, ["cell_line", "cell_line_predicted"], key="integrated", show=False
    )
    np.testing.assert_array_equal(*(ax.collections[1].get_facecolor() for ax in axes))
