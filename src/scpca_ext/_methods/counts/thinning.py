"""Counts as if every sample had been sequenced to the same depth."""

import numpy as np
from scipy import sparse

from scpca_ext._matrix import Source, as_source, as_sparse, to_array

from .checks import require_counts


def thinned(counts: Source, random: np.random.Generator) -> Source:
    """Keep each count with the chance that brings its sample to the least total.

    No size factor can do this: a transform of few counts differs from that of many in both its mean and its noise.
    """
    require_counts(counts)
    rows = sparse.csr_array(to_array(counts))
    totals = rows.sum(axis=1, dtype=np.float64)
    chances = np.repeat(totals[totals > 0].min(initial=np.inf) / np.maximum(totals, 1), np.diff(rows.indptr))
    rows.data = random.binomial(np.rint(rows.data).astype(np.int64), np.minimum(chances, 1)).astype(
        np.float32
    )
    rows.eliminate_zeros()
    return as_sparse(as_source(rows))
