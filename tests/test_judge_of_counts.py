"""All that ask whether values are counts get one answer."""

import anndata as ad
import numpy as np
import pytest

import scpca_ext as sx
from support import data_file, log_normalized


def test_rounded_tpm_is_not_counts():
    adata = sx.io.read_table(data_file("misread/tpm_rounded.csv"))
    with pytest.raises(ValueError, match=r"not counts: every sample has the same total.*TPM"):
        sx.tl.pca_svd(adata, 2, normalize="vst")


@pytest.mark.parametrize("depth", [5000, 1_000_000])
def test_rarefied_counts_are_counts(depth):
    random = np.random.default_rng(0)
    shares = random.dirichlet(np.ones(200), 8)
    adata = ad.AnnData(np.array([random.multinomial(depth, row) for row in shares]))
    sx.tl.pca_svd(adata, 2, normalize="vst")
    if depth == 5000:  # Totals are only almost alike once rare features have been dropped.
        adata.X[:4, 0] += 1
        sx.tl.pca_svd(adata, 2, normalize="vst")


def test_counts_with_fractions_are_counts_to_all():
    counts = sx.datasets.pbmc_facs()[::10].copy()
    counts.X = counts.X.astype(float)
    counts.X.data *= np.random.default_rng(0).uniform(
        0.8, 1, counts.X.nnz
    )  # As ambient correction leaves them.
    counts.obs["batch"] = np.resize(["a", "b"], counts.n_obs)
    with pytest.warns(UserWarning, match="look like raw counts"):
        sx.tl.pca_svd(counts, 2)
    with pytest.raises(ValueError, match="counts"):
        sx.pp.correct_batch(counts, "batch")
    sx.tl.pca_svd(counts, 2, normalize="log")
    reference = counts.copy()
    reference.X = log_normalized(counts.X)
    sx.tl.pca_svd(reference, 2)
    with pytest.raises(ValueError, match="held logarithms of counts, and the query holds raw counts"):
        sx.tl.project(counts, reference)
