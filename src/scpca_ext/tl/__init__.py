"""Tools: computations that write their results to an AnnData."""

from ._pca import pca_svd
from ._project import project

__all__ = ["pca_svd", "project"]
