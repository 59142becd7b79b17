"""The features that a biplot draws."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._slots.annotations import feature_labels
from scpca_ext._slots.embedding import Key, read_embedding
from scpca_ext._util.arguments import require_count
from scpca_ext._workflows.genes import all_loadings

# What a feature still counts for right beside a chosen arrow: so a direction gets a second arrow before an empty
# one gets an arrow of less than this share of its length.
_BESIDE_ANOTHER = 0.25


def covering_loadings(
    adata: AnnData, components: Sequence[int], n_genes: int, key: Key, gene_symbols: str | None
) -> pd.DataFrame:
    """Tabulate long loadings on two components, each time taking the longest in a direction that has none yet."""
    embedding = read_embedding(adata, key)
    loadings, genes, _ = all_loadings(adata, embedding)
    vectors = loadings[:, embedding.columns(components)]
    lengths, angles = np.hypot(*vectors.T), np.arctan2(*vectors.T)
    count = min(require_count("n_genes", n_genes), int(np.count_nonzero(lengths)))
    sector = min(2 * np.pi / max(count, 1), np.pi / 2)
    weights, chosen = np.ones(len(lengths)), []
    for _ in range(count):
        chosen.append(best := int(np.argmax(lengths * weights)))
        apart = np.abs((angles - angles[best] + np.pi) % (2 * np.pi) - np.pi)
        weights = np.minimum(weights, np.maximum(apart / sector, _BESIDE_ANOTHER))
        weights[best] = 0
    return pd.DataFrame(vectors[chosen], index=feature_labels(genes, gene_symbols)[chosen])
