"""Tools: computations that write their results to an AnnData."""

from ._association import batch_check, pc_association
from ._pca import pca_svd
from ._project import project

__all__ = ["batch_check", "pc_association", "pca_svd", "project"]
