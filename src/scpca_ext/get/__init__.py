"""Tables of results. Nothing here changes an AnnData."""

from ._association import pc_association
from ._batch import batch_check, before_after, integration
from ._batch_shifts import batch_shifts
from ._enrichment import enrichment
from ._extremes import extremes
from ._flags import technical_flags
from ._loadings import top_loadings
from ._n_pcs import parallel_analysis
from ._outliers import outliers
from ._reconstruction import reconstruction
from ._sample_pca import sample_pca
from ._scores import scores
from ._variance import variance
from ._view_variance import view_variance

__all__ = [
    "batch_check",
    "batch_shifts",
    "before_after",
    "enrichment",
    "extremes",
    "integration",
    "outliers",
    "parallel_analysis",
    "pc_association",
    "reconstruction",
    "sample_pca",
    "scores",
    "technical_flags",
    "top_loadings",
    "variance",
    "view_variance",
]
