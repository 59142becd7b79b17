"""Preprocessing: computations that write a new layer or a graph, or annotate cells and genes."""

from ._correct_batch import correct_batch
from ._flag_cells import flag_cells
from ._highly_variable_genes import highly_variable_genes
from ._neighbors import neighbors
from ._pseudobulk import pseudobulk
from ._qc_metrics import qc_metrics
from ._vst import vst

__all__ = [
    "correct_batch",
    "flag_cells",
    "highly_variable_genes",
    "neighbors",
    "pseudobulk",
    "qc_metrics",
    "vst",
]
