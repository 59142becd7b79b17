"""The normalisations, with what each has learnt from the fitted cells.

Each needs one number for each cell, its *size*, and some need one for each gene. Those are kept with the
result, so the same values can be had again from any of the genes alone.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from scpca_ext._matrix import (
    Design,
    LogScaled,
    Moments,
    Source,
    depth_moments,
    log_sums,
    map_values,
    pearson_residuals,
)
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

from .size_factors import size_factors
from .variable_genes import UNSCALED

SIGNAC_SCALE = 1e4


@dataclass(frozen=True)
class Normalization(ABC):
    """Turns counts into values. Its fields are numbers or arrays, so that it can be stored."""

    name: ClassVar[str]
    is_non_negative: ClassVar[bool] = True
    sizes_are_totals: ClassVar[bool] = True

    def sizes(self, block: Any, totals: Array) -> Array:
        """Measure the cells of a block that has all genes, given their totals."""
        return totals

    def gene_terms(self, counts: Source, sizes: Array, groups: Array) -> Array:
        """Learn each gene's number from the cells of group 0."""
        return np.ones(counts.shape[1])

    @abstractmethod
    def apply(self, counts: Source, sizes: Array, gene_terms: Array) -> Source:
        """Normalise the counts of any genes."""


@dataclass(frozen=True)
class ShiftedLog(Normalization):
    """log(1 + target_sum · x / total), with the total over all genes."""

    target_sum: float
    name = "log"

    def apply(self, counts: Source, sizes: Array, gene_terms: Array) -> Source:
        """Normalise the counts of any genes."""
        return counts.map(LogScaled(self.target_sum / nonzero(sizes), None, counts.precision)).cached()


@dataclass(frozen=True)
class TfIdf(Normalization):
    """log(1 + target_sum · x / total / the feature's mean count), as in Signac (Stuart et al. 2021)."""

    target_sum: float
    name = "tfidf"

    def gene_terms(self, counts: Source, sizes: Array, groups: Array) -> Array:
        """Learn the inverse document frequencies."""
        means = _raw_moments(counts, groups).means[0]
        return (means > 0) / nonzero(means)

    def apply(self, counts: Source, sizes: Array, gene_terms: Array) -> Source:
        """Normalise the counts of any genes."""
        return counts.map(LogScaled(self.target_sum / nonzero(sizes), gene_terms, counts.precision)).cached()


@dataclass(frozen=True)
class ShiftedClr(Normalization):
    """log(1 + 4αx), less the cell's mean of that over all genes, which is its size."""

    alpha: float
    n_genes: int
    name = "shifted_clr"
    is_non_negative = False
    sizes_are_totals = False

    @classmethod
    def of(cls, raw: Moments) -> "ShiftedClr":
        """Fit the overdispersion α of variance = mean + α mean² by least squares, as Scanpy does."""
        means, variances = raw.means[0], raw.variances(ddof=0)[0]
        alpha = (variances - means) @ means**2 / (means**4).sum()
        if not alpha > 0:
            raise ValueError(
                "normalize='shifted_clr' needs counts that vary more than Poisson noise, and these do not. "
                "Use normalize='log'."
            )
        return cls(float(alpha), len(means))

    def sizes(self, block: Any, totals: Array) -> Array:
        """Take each cell's mean logarithm."""
        return log_sums(block, 4 * self.alpha) / self.n_genes

    def apply(self, counts: Source, sizes: Array, gene_terms: Array) -> Source:
        """Normalise the counts of any genes."""
        logs = counts.map(LogScaled(np.full(len(sizes), 4 * self.alpha), None, counts.precision)).cached()
        return logs.minus(Design(len(sizes), sizes[:, None]), np.ones((1, counts.shape[1])))


@dataclass(frozen=True)
class Pearson(Normalization):
    """Analytic Pearson residuals. A cell's size is its total over the fitted genes alone."""

    clip: float
    name = "pearson"
    is_non_negative = False
    sizes_are_totals = False

    def gene_terms(self, counts: Source, sizes: Array, groups: Array) -> Array:
        """Learn each gene's share of a cell's size."""
        return _raw_moments(counts, groups).sums[0] / (sizes[groups == 0].sum() or 1)

    def apply(self, counts: Source, sizes: Array, gene_terms: Array) -> Source:
        """Normalise the counts of any genes."""
        return pearson_residuals(counts, sizes, gene_terms, self.clip)


@dataclass(frozen=True)
class Vst(Normalization):
    """DESeq2's variance-stabilising transform for a dispersion of a + b / mean (Anders and Huber 2010).

    A sample's size is the median ratio of its counts to the reference genes' geometric means.
    """

    asymptotic_dispersion: float
    extra_poisson: float
    typical_total: float
    log_means: Array
    """For all genes; NaN in those that are no reference."""
    name = "vst"
    is_non_negative = False
    sizes_are_totals = False

    def among(self, positions: Array) -> "Vst":
        """Follow the genes to another matrix, given each column's position in the fitted one, or -1."""
        return replace(self, log_means=np.append(self.log_means, np.nan)[positions])

    def sizes(self, block: Any, totals: Array) -> Array:
        """Take the size factors."""
        return size_factors(block, self.log_means, totals / self.typical_total)

    def above_zero(self, counts: Source, sizes: Array) -> Source:
        """Transform, and subtract the value of a zero count, which keeps the matrix sparse."""
        factors = self.asymptotic_dispersion / (1 + self.extra_poisson) / sizes
        return map_values(counts.scale_rows(factors, counts.precision), _doubled_arcsinh_of_root)

    def apply(self, counts: Source, sizes: Array, gene_terms: Array) -> Source:
        """Normalise the counts of any genes."""
        of_zero = np.log2((1 + self.extra_poisson) / (4 * self.asymptotic_dispersion))
        sparse_part = self.above_zero(counts, sizes).cached()
        return sparse_part.minus(Design(len(sizes)), np.full((1, counts.shape[1]), -of_zero))


NORMALIZATIONS: dict[str, type[Normalization]] = {
    kind.name: kind for kind in (ShiftedLog, Pearson, ShiftedClr, TfIdf, Vst)
}


def _raw_moments(counts: Source, groups: Array) -> Moments:
    return depth_moments(counts, groups, [UNSCALED], None)[1][0]


@np.errstate(invalid="ignore")  # Values that are no counts are reported with the first sums.
def _doubled_arcsinh_of_root(values: Array) -> Array:
    """Approach log2(4x) for large x."""
    return np.arcsinh(np.sqrt(values)) * float(2 / np.log(2))
