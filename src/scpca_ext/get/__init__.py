"""Tables of results. Nothing here changes an AnnData."""

from ._loadings import top_loadings
from ._reconstruction import reconstruction
from ._scores import scores
from ._variance import variance

__all__ = ["reconstruction", "scores", "top_loadings", "variance"]
