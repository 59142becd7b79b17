from collections.abc import Mapping, Sequence
from typing import Any

from anndata import AnnData

from scpca_ext._workflows.batch import batch_result


def batch_verdict(
    adata: AnnData, batch_key: str, colors: Sequence[str], key: str, sample_key: str | None
) -> Mapping[str, Any]:
    """Check batch against the first `obs` column among the colours, or against one that it is confounded with."""
    biology: list[str | None] = [name for name in colors if name in adata.obs.columns and name != batch_key]
    results = [
        batch_result(adata, batch_key, name, key=key, sample_key=sample_key) for name in biology or [None]
    ]
    return next((result for result in results if result["verdict"] == "confounded"), results[0])
