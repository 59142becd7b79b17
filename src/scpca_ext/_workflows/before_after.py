"""Embeddings before and after a correction."""

from anndata import AnnData

from scpca_ext._methods.pca.fit import component_count, fit_pca
from scpca_ext._slots.entries import stored_params
from scpca_ext._slots.keys import correction_key, find_keys
from scpca_ext._slots.matrix import read_matrix
from scpca_ext._slots.pca import pca_input, read_recipe
from scpca_ext._util import parallel

from .batch import BATCH_COMPONENTS


def before_and_after(adata: AnnData, corrected: str, key: str) -> list[tuple[AnnData, str]]:
    """Return an object and an embedding's key for each side. A layer's PCAs are kept out of `adata`."""
    if corrected not in adata.layers:
        try:
            find_keys(adata, corrected)
        except KeyError:
            raise KeyError(
                f"{corrected!r} is neither a layer nor an embedding. Run `pp.correct_batch` first, or pass the "
                "key of a corrected embedding as `corrected`."
            ) from None
        return [(adata, key), (adata, corrected)]
    params, columns = pca_input(adata, key)
    recipe, _ = read_recipe(adata, params | {"regress_out": []})
    count = component_count(None, (adata.n_obs, len(columns)), BATCH_COMPONENTS)
    sides = []
    for layer in (stored_params(adata, correction_key(corrected)).get("layer"), corrected):
        with parallel.threads(None):
            pca = fit_pca(read_matrix(adata, layer, columns), recipe, count)
        info = {"variance": pca.variance, "variance_ratio": pca.variance / pca.total_variance}
        sides.append(
            (AnnData(obs=adata.obs.iloc[:, :], obsm={"X_pca": pca.scores}, uns={"pca": info}), "pca")
        )
    return sides
