"""All that ask whether values are counts get one answer."""

import anndata as ad
import numpy as np
import pytest

import scpca_ext as sx
from support import data_file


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
