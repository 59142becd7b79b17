from importlib.resources import as_file, files

from anndata import AnnData

from scpca_ext.io import read_table


def bladder() -> AnnData:
    """Load 57 bladder biopsies on microarrays, in which batch and cancer status are partly confounded.

    These are the 2,000 most variable probes of Bioconductor's `bladderbatch` 1.36.0 (Artistic-2.0), rounded
    to four decimals. Cite Dyrskjøt et al. 2004, Cancer Research 64:4040.

    Returns
    -------
    Log2 intensities, with `obs` columns `batch`, `cancer` and `outcome`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> sx.datasets.bladder().shape
    (57, 2000)
    """
    adata = _read("bladder")
    adata.obs["batch"] = adata.obs["batch"].astype(str).astype("category")
    return adata


def lung_microbiome() -> AnnData:
    """Load 53 airway samples from 6 people, as counts of 1,514 16S OTUs.

    From `lungData` in Bioconductor's metagenomeSeq 1.40.0 (Artistic-2.0): the OTUs seen in at least 8
    samples, and the samples with at least 500 reads. Cite Charlson et al. 2011, American Journal of
    Respiratory and Critical Care Medicine 184:957.

    Returns
    -------
    Counts, with `obs` columns `SiteSampled`, `SmokingStatus` (fixed per person) and `subject`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> sx.datasets.lung_microbiome().shape
    (53, 1514)
    """
    return _read("lung_16s")


def _read(name: str) -> AnnData:
    folder = files(__package__) / "data"
    with as_file(folder / f"{name}.csv.gz") as table, as_file(folder / f"{name}_samples.csv") as sheet:
        return read_table(table, sheet)
