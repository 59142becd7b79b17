import pandas as pd
from anndata import AnnData

from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Default, SampleKey, Seed
from scpca_ext._workflows import sample_pca as workflow


@shared_parameters
def sample_pca(
    adata: AnnData,
    biology_key: str,
    *,
    batch_key: str | None = None,
    groupby: str | Default | None = DEFAULT,
    sample_key: SampleKey = DEFAULT,
    n_top_genes: int = 500,
    layer: str | None = None,
    scores: bool = False,
    n_permutations: int = 999,
    rng: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Tabulate what the condition and the batch explain among the samples of each cell type.

    Each type gets its own `normalize='vst'` and its own variable genes. Sums of cells are first thinned to equal
    depth, so that fewer cells do not pass for a change in expression. Each variable is measured beyond the
    other, on all components, and tested as in :func:`~scpca_ext.tl.permanova`.

    Parameters
    ----------
    {study, condition_key, batch_key, cell_types, donor_key, n_genes_by_type, layer}
    scores
        Return the points of :func:`~scpca_ext.pl.sample_pca` instead: each sample's `group`, `outlier`, `n_cells`,
        `PC1` and `PC2`, with their shares of variance.
    {n_permutations, rng, n_jobs}

    Returns
    -------
    A row for each `group` and `variable`:

    `r2`, `r2_alone`, `r2_chance`
        The share of the variance that it explains beyond the other variable, by itself, and (as a yardstick for
        `r2`) what meaningless labels of as many levels would explain among independent samples.
    `pvalue`, `padj`, `min_pvalue`
        Of `r2`; adjusted over the cell types by Benjamini and Hochberg; and the least that the design allows.
    `top_genes`
        Those that spread the samples most in the type's panel, on PC1 and PC2.
    `n_samples`, `sample_key`, `note`
        The samples, the column whose units were kept together, and why a number is missing or cannot be small.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> cells = sx.datasets.simulate_cells(3000, 300, n_types=2, n_donors=12)
    >>> table = sx.get.sample_pca(sx.pp.pseudobulk(cells, "donor", "cell_type"), "batch")
    >>> bool((table["padj"] < 0.05).all())
    True
    """
    with parallel.threads(n_jobs):
        result = workflow.sample_pca(
            adata, biology_key, batch_key, groupby, sample_key, n_top_genes, layer, n_permutations, rng
        )
    return result.samples.set_axis(adata.obs_names[result.samples.index]) if scores else result.table
