"""Plots. They change nothing in an AnnData, and their numbers are available from `get`."""

from ._association import pc_association
from ._batch import batch_first_pca
from ._before_after import before_after
from ._biplot import biplot
from ._contrast_path import contrast_path
from ._integration import integration
from ._loadings import loadings
from ._overview import overview
from ._parallel_analysis import parallel_analysis
from ._pc_heatmap import pc_heatmap
from ._projection import projection
from ._qc import qc
from ._report import report
from ._sample_pca import sample_pca
from ._scores import scores
from ._scree import scree
from ._view_variance import view_variance

__all__ = [
    "batch_first_pca",
    "before_after",
    "biplot",
    "contrast_path",
    "integration",
    "loadings",
    "overview",
    "parallel_analysis",
    "pc_association",
    "pc_heatmap",
    "projection",
    "qc",
    "report",
    "sample_pca",
    "scores",
    "scree",
    "view_variance",
]
