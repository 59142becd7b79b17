import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scpca_ext as sx


@pytest.mark.parametrize("layout", ["tocsr", "tocsc", "toarray"])
def test_a_view_gives_the_tables_of_its_copy(layout):
    adata = sx.datasets.simulate_cells(400, 300)
    adata = ad.AnnData(getattr(adata.X, layout)(), obs=adata.obs, var=adata.var)
    sx.tl.pca_svd(adata, 5, normalize="log", n_top_genes=100, scale=True)
    random = np.random.default_rng(0)
    view = adata[random.permutation(adata.n_obs), random.permutation(adata.n_vars)]
    for table in (sx.get.extremes, sx.get.technical_flags, sx.get.parallel_analysis):
        pd.testing.assert_frame_equal(table(view), table(view.copy()))
    assert view.is_view
