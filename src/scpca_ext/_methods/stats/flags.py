"""Signs that a component is technical: it follows depth, or loads on one family of genes."""

import numpy as np

from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

DEPTH_R2 = 0.3
FAMILY_WEIGHT = 0.1  # Least share of a component's squared loadings.
_FAMILY_TOP = 50
_FAMILY_PVALUE = 0.01

FAMILIES = {
    "mitochondrial": r"(?i)MT-.+",
    # The protein genes themselves: not kinases such as RPS6KA1, pseudogenes or mitochondrial MRPL genes.
    "ribosomal": r"(?i)RP[LS]\d+[AXYL]?|RPS4Y\d|RPL36AL|RPLP[012]|RPSA",
}


def are_genotypes(values: Array) -> bool:
    """Tell allele counts or dosages, whose number of non-zero values is ancestry, not depth."""
    known = values[~np.isnan(values)]
    return bool(known.size and known.min() >= 0 and known.max() == 2)


def family_enrichment(loadings: Array, members: Array) -> tuple[Array, Array]:
    """Return the family's share of each component's squared loadings, and whether it is enriched.

    Enriched means a real share, and more members among the top loadings than chance allows.
    """
    from scipy.stats import hypergeom

    used = loadings.any(axis=1)
    squares, members = loadings[used] ** 2, members[used]
    totals = squares.sum(axis=0)
    weight = squares[members].sum(axis=0) / nonzero(totals)
    n_top = min(_FAMILY_TOP, max(1, len(squares) // 5))
    hits = members[np.argpartition(-squares, n_top - 1, axis=0)[:n_top]].sum(axis=0)
    pvalues = hypergeom.sf(hits - 1, len(squares), members.sum(), n_top)
    return weight, (weight >= FAMILY_WEIGHT) & (pvalues * len(weight) <= _FAMILY_PVALUE)
