from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.integration import fit
from scpca_ext._slots.annotations import feature_labels
from scpca_ext._slots.call import Call, computing
from scpca_ext._slots.correction import INTEGRATION, Correction
from scpca_ext._slots.embedding import inherit, read_embedding, write_embedding
from scpca_ext._slots.fit import Fit
from scpca_ext._slots.integration import combined, control_cells, protected
from scpca_ext._slots.matrix import CellMask
from scpca_ext._util import log
from scpca_ext._util.arguments import as_list
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import Array, Seed
from scpca_ext._workflows.fitted import correction_behind
from scpca_ext._workflows.integration import findings, require_comparable


@shared_parameters
def integrate(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    keep: str | Sequence[str] | None = None,
    controls: CellMask = None,
    key: str = "pca",
    n_pcs: int | None = None,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Remove batch effects from the scores of cells, and leave apart the populations that may be biology.

    Each batch gets one shift, and a deviation from it for each cell state. Both are zero where chance explains
    them. The result is for graphs, clusters and plots: test genes on the counts. :doc:`/integration` has the model.

    Parameters
    ----------
    adata
        Cells x genes, with a PCA, which stays as it is.
    batch_key
        The `obs` column of batches, always read as labels. Of several, each combination is a batch.
    keep
        `obs` columns of labels whose differences must survive, such as the condition. Cells are compared only
        with cells of the same labels. Batches that cannot be told from them are refused.
    controls
        The cells that should be alike in all batches, such as the non-malignant ones, as a mask or a boolean
        `obs` column. The offsets are learnt from them, and applied to all cells. Marking all cells joins
        batches that were taken for different types.
    {key}
    n_pcs
        How many of the leading components to integrate. By default, all.
    {key_added, rng}
    n_jobs
        Number of threads, which does not change the result. By default, the cores this process may use.
    {copy}

    Returns
    -------
    The copy if `copy=True`. Writes what follows, which other functions read with `key='integrated'`:

    `obsm['X_integrated']`, `varm['integrated_PCs']`
        The moved scores, and the PCA's loadings.
    `obs['integrated_shift']`
        How far each cell moved, in the units of the scores.
    `obs['integrated_apart']`
        The cell's population, if that was left apart from the other batches.
    `obs['integrated_controls']`
        `controls`, if that was a mask.
    `uns['integrated']`
        The `message`, the table of populations left `apart`, and the `batches` and `shifts` behind
        :func:`~scpca_ext.get.batch_shifts`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(1000, 500, batch_effect=0.5)
    >>> sx.tl.pca_svd(adata, 10, normalize="log")
    >>> sx.tl.integrate(adata, "batch")
    >>> adata.obsm["X_integrated"].shape
    (1000, 10)
    """
    with computing("integrate", adata, n_jobs=n_jobs, copy=copy, key_added=key_added, rng=rng) as call:
        pca, batch_keys, keep = read_embedding(adata, key), as_list(batch_key), as_list(keep)
        if not batch_keys:
            raise ValueError("`batch_key` is empty. Pass the column of obs that names the batches.")
        if pca.method == "integrated":
            raise ValueError(
                f"obsm[{pca.keys.obsm!r}] is integrated already, and a second run would only remove biology. "
                f"Start from key={pca.fit.parent!r}, with all the columns in one `batch_key`."
            )
        scores = pca.leading(n_pcs)
        scores, n_pcs = np.ascontiguousarray(scores, np.result_type(scores, np.float32)), scores.shape[1]
        radius = float(np.sqrt(pca.leading_variances(n_pcs).sum()))
        batches, levels = combined(adata, batch_keys), protected(adata, keep)
        chosen, fitted = control_cells(adata, controls), pca.fit.fitted_cells(adata)
        learn_from = fitted if chosen is None else chosen if fitted is None else chosen & fitted
        require_comparable(batches, levels, learn_from)

        level = levels.values if levels else None
        random, are_alike = np.random.default_rng(rng), chosen is not None
        result = fit.integrate(scores, batches.values, level, learn_from, random=random, are_alike=are_alike)

        loadings = (
            pca.loadings[:, :n_pcs].copy() if pca.method == "pca" and pca.loadings is not None else None
        )
        found = findings(result, batches, radius, loadings, feature_labels(adata, None))
        log.notice(found["message"])
        params = {"batch_key": batch_keys, "keep": keep, "n_pcs": n_pcs, "use_rep": pca.keys.obsm}
        entry = inherit(
            call, adata, pca, params | {"controls": _record_controls(call, adata, controls, chosen)}
        )
        correction = Correction(batch_keys, keep, INTEGRATION).after(correction_behind(adata, pca))
        write_embedding(call, result.scores, loadings, entry | found, correction)
        call.write("obs", f"{call.key}_shift", result.moved)
        call.write(
            "obs", f"{call.key}_apart", pd.Categorical.from_codes(result.apart, found["apart"]["population"])
        )
    return call.result


def _record_controls(call: Call, adata: AnnData, controls: CellMask, chosen: Array | None) -> str | None:
    """Name the column that marks the controls. A mask gets one, which goes again with the result that needed it."""
    own = f"{call.key}_controls"
    name = controls if isinstance(controls, str) else None if chosen is None else own
    if name == own or Fit.behind(adata, call.key).argument("controls") == own:
        call.write("obs", own, chosen if name == own else None)
    return None if chosen is None else name
