from anndata import AnnData

from scpca_ext._slots.call import computing
from scpca_ext._util import log
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, SampleKey, Seed
from scpca_ext._workflows.stability import stability_entry


@shared_parameters
def pc_stability(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    sample_key: SampleKey = DEFAULT,
    n_resamples: int = 20,
    key: str = "pca",
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Tell whether each component of a PCA would come out again, and put an interval on its loadings.

    Random halves of the study are fitted as the whole was, on the same genes, and compared with it.

    Parameters
    ----------
    {adata}
    n_pcs
        How many leading components to test. By default, all.
    sample_key
        The `obs` column of independent units, to ask whether other donors would give the same components. Left out,
        one that is named like donors, samples or batches, if it has at least four. `None` splits the rows, which
        asks about other cells of the same donors.
    n_resamples
        How many halves to fit; an even number. Very few units allow fewer.
    key
        The PCA, ours or Scanpy's.
    {key_added, rng, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `uns['pc_stability']`, whose `table` has a row for each `pc`:

    `cosine`
        Between its loadings and those of its counterpart in a half, averaged over the halves.
    `verdict`
        `'rotates'` if it mixes with the components in `rotates_with` while the space that they span comes out
        again. Otherwise `'stable'` from a cosine of 0.9, `'weak'` from 0.8, and `'noise'` below.
    `subspace_cosine`
        Between its loadings and the counterparts of all the components that it mixes with.

    Until the scores change, :func:`~scpca_ext.get.top_loadings` then gives each gene a 95% interval.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(1000, 200, n_types=2, n_batches=1, n_donors=16, density=0.5)
    >>> sx.tl.pca_svd(adata, 20, normalize="log", scale=True)
    >>> sx.tl.pc_stability(adata)
    >>> adata.uns["pc_stability"]["table"]["verdict"].iloc[[0, -1]].tolist()
    ['stable', 'noise']
    """
    with computing("pc_stability", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        entry = stability_entry(adata, n_pcs, key, sample_key, n_resamples, rng)
        counts = entry["table"]["verdict"].value_counts(sort=False)
        log.info("    " + ", ".join(f"{verdict}: {count}" for verdict, count in counts.items()))
        call.write_entry(entry)
    return call.result
