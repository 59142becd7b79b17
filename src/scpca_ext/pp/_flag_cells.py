from anndata import AnnData

from scpca_ext._slots.call import computing
from scpca_ext._util import log
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.quality import MEASURES, judged_cells


@shared_parameters
def flag_cells(
    adata: AnnData,
    groupby: str | None = None,
    *,
    n_mads: float = 3.0,
    min_counts: float | None = None,
    min_genes: float | None = None,
    max_mt: float | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Mark the cells that pass quality control, by robust cut-offs for each sample. Run :func:`qc_metrics` first.

    A cell fails if it has too few counts or genes, or too large a mitochondrial share. None is removed.

    Parameters
    ----------
    {adata}
    groupby
        The `obs` column of samples, each of which gets its own cut-offs.
    n_mads
        How many median absolute deviations from its sample's median a cell may lie, on a log scale for counts and
        genes. To fail, it must also have under half the median, or over twice the median share and over 5%.
    min_counts, min_genes, max_mt
        A cut-off for all samples in place of the robust one. `max_mt` is a percentage.
    {copy}

    Returns
    -------
    The copy if `copy=True`. Writes `obs['qc_pass']`, and `uns['qc_cutoffs']` with a `message` and a `table` of each
    sample's quantiles, cut-offs and failed cells.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.mixology()
    >>> sx.pp.qc_metrics(adata)
    >>> sx.pp.flag_cells(adata, "batch", max_mt=20)
    >>> sx.tl.pca_svd(adata, 10, normalize="log", mask_obs="qc_pass")
    """
    with computing("flag_cells", adata, n_jobs=1, copy=copy, key_added=None) as call:
        params = {"n_mads": n_mads, "min_counts": min_counts, "min_genes": min_genes, "max_mt": max_mt}
        if wrong := [name for name, value in params.items() if value is not None and not value >= 0]:
            raise ValueError(f"{wrong[0]}={params[wrong[0]]!r} must not be negative.")
        given = dict(zip(MEASURES, (min_counts, min_genes, max_mt), strict=True))

        table, passes = judged_cells(adata, groupby, n_mads, given)

        reasons = []
        for name, part in table.groupby("measure", sort=False):
            limits = " to ".join(dict.fromkeys(f"{x:,.0f}" for x in part["cutoff"].agg(["min", "max"])))
            what = (
                f"at most {limits}% mitochondrial"
                if "pct" in name
                else f"at least {limits} {MEASURES[name].lower()}"
            )
            reasons.append(f"{what} ({part['n_failed'].sum():,} fail)")
        by_sample = ", depending on its sample," * (table["sample"].nunique() > 1)
        message = f"{passes.sum():,} of {adata.n_obs:,} cells pass quality control. "
        message += f"A cell needs{by_sample} {', '.join(reasons)}."
        log.notice(message)
        call.write("obs", "qc_pass", passes)
        call.write_entry(
            {"params": params | {"groupby": groupby}, "table": table, "message": message, "origin": {}}
        )
    return call.result
