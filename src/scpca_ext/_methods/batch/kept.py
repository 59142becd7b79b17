"""What an embedding keeps of the biology. Mixing alone would reward one that erases everything."""

import numpy as np

from scpca_ext._methods.stats.covariates import Covariate, group_means
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .mixing import Mixing

_PAIRS = 1e7  # This is only a mean over types, which a thousand cells give to about 0.01.
_ROWS = 3000  # Enough to tell a share of variance to about 0.01.
_RELATED = 0.03  # Of the uncorrected PCA's variance. Its first component alone has more, and noise has none.


def biology_kept(
    scores: Array, biology: Covariate, within: Covariate | None, random: np.random.Generator
) -> float:
    """Measure how well neighbours agree in their biology: 0 as by chance, and 1 entirely.

    Every type counts the same, so that the loss of a rare one shows. A number is cut into five equal parts.
    `within` confines the search to each cell's own batch, so that labels may merge across batches.
    """
    rows = biology.known & within.known if within else biology.known
    codes = biology.take(rows).values
    if biology.levels is None:
        fifths = np.digitize(codes, np.quantile(codes, [0.2, 0.4, 0.6, 0.8]), right=True)
        codes = np.unique(fifths, return_inverse=True)[1]
    strata = within.take(rows).values if within else np.zeros_like(codes)
    mixing = Mixing.of(scores[rows], codes, strata, _PAIRS, random)
    if not (is_known := ~np.isnan(mixing.by_group)).any():
        return np.nan
    types, sizes = mixing.groups.batches[is_known], mixing.groups.sizes[is_known]
    totals = np.bincount(types, sizes)
    return float(
        1 - (np.bincount(types, sizes * mixing.by_group[is_known]) / nonzero(totals))[totals > 0].mean()
    )


def is_unrelated(scores: Array, uncorrected: Array, batch: Covariate, random: np.random.Generator) -> bool:
    """Tell whether an embedding explains next to nothing of how the uncorrected scores vary within batches."""
    rows = np.flatnonzero(batch.known)
    rows = random.choice(rows, min(_ROWS, len(rows)), replace=False)
    batch = batch.take(rows)
    own, theirs = (x[rows] - group_means(x[rows], batch.values)[batch.values] for x in (scores, uncorrected))
    coefficients, _, rank, _ = np.linalg.lstsq(own, theirs)
    if (free := len(rows) - batch.n_levels) < 2 * rank:  # So many components would fit anything.
        return False
    unexplained = np.square(theirs - own @ coefficients).sum() * free / max(free - rank, 1)
    return bool(unexplained > (1 - _RELATED) * np.square(theirs).sum())
