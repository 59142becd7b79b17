"""Median-of-ratios size factors (Anders and Huber 2010)."""

from itertools import pairwise
from typing import Any

import numpy as np

from scpca_ext._matrix import Source, depth_moments, map_values
from scpca_ext._util.types import Array

from .variable_genes import UNSCALED

# A median over fewer genes is mostly noise. More would take in genes with zeros sooner, and those make
# shallow samples look deeper than they are.
_FEWEST_GENES = 50


def reference_genes(counts: Source, groups: Array) -> Array:
    """Give the log geometric mean, over group 0, of each gene without a zero, and NaN for the others.

    If too few have none, those with the fewest zeros are used, with the mean of their positive counts.
    """
    detected, logs = (
        depth_moments(map_values(counts, function), groups, [UNSCALED], None)[1][0].sums[0]
        for function in (np.sign, _log_of_positive)
    )
    least = max(np.sort(detected)[-_FEWEST_GENES:][0], 1)
    return np.where(detected >= least, logs / np.maximum(detected, 1), np.nan)


def size_factors(block: Any, log_means: Array, relative_totals: Array) -> Array:
    """Take each row's median ratio over its positive reference genes; with none, its relative total, or 1."""
    ratios = np.where(block.data > 0, _log_of_positive(block.data) - log_means[block.indices], np.nan)
    sizes = np.where(relative_totals > 0, relative_totals, 1.0)
    for row, (start, stop) in enumerate(pairwise(block.indptr)):
        own = ratios[start:stop]
        if len(own := own[~np.isnan(own)]):
            sizes[row] = np.exp(np.median(own))
    return sizes


def _log_of_positive(values: Array) -> Array:
    return np.log(np.where(values > 0, values, 1), dtype=np.float64)
