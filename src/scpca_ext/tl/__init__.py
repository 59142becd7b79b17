"""Tools: computations that write their results to an AnnData."""

from ._association import batch_check, pc_association
from ._lda import lda_scores
from ._n_pcs import choose_n_pcs, parallel_analysis
from ._pca import pca_svd
from ._pcoa import pcoa
from ._permanova import permanova
from ._project import project

__all__ = [
    "batch_check",
    "choose_n_pcs",
    "lda_scores",
    "parallel_analysis",
    "pc_association",
    "pca_svd",
    "pcoa",
    "permanova",
    "project",
]
