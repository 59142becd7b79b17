from collections.abc import Sequence
from typing import Literal

from anndata import AnnData

from scpca_ext._methods.batch import correction
from scpca_ext._methods.counts.checks import looks_like_counts
from scpca_ext._slots import origin
from scpca_ext._slots.annotations import covariate, factor
from scpca_ext._slots.call import computing
from scpca_ext._slots.correction import Correction, record_correction
from scpca_ext._slots.matrix import Mask, read_matrix, select_features
from scpca_ext._util.arguments import as_list, require_choice, require_flag
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.memory import require_memory


@shared_parameters
def correct_batch(
    adata: AnnData,
    batch_key: str,
    *,
    keep: str | Sequence[str] | None = None,
    method: Literal["limma", "combat"] = "limma",
    layer: str | None = None,
    mask_var: Mask = None,
    check_scale: bool = True,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Remove batch effects from log-scale data, into a new dense layer.

    For a PCA alone, `pca_svd(regress_out=...)` needs no dense copy. For differential expression, put
    batch in the model instead: tests on corrected data are overconfident.

    Parameters
    ----------
    {adata, batch_key}
    keep
        `obs` columns whose effects must survive. Without them, biology that is unevenly spread over the
        batches is removed with batch. A design in which they cannot be told from batch is refused.
    method
        `'limma'` subtracts each batch's mean effect, as `removeBatchEffect` does. `'combat'` also evens
        out variances and shrinks both across features, as `sc.pp.combat` does.
    {layer}
    mask_var
        The features to correct, by default all. The others are copied unchanged.
    check_scale
        Refuse values that are plainly raw counts.
    {key_added, n_jobs, copy}

    Returns
    -------
    The copy if `copy=True`. Writes `layers['corrected']`, and the `params` in `uns['correct_batch']`;
    with `key_added='k'`, `layers['k']` and `uns['correct_batch_k']`.

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200, batch_effect=1)
    >>> adata.X = adata.X.log1p()
    >>> sx.pp.correct_batch(adata, "batch", keep="cell_type")
    >>> sx.tl.pca_svd(adata, layer="corrected")
    """
    with computing("correct_batch", adata, n_jobs=n_jobs, copy=copy, key_added=key_added) as call:
        require_choice("method", method, ["limma", "combat"])
        columns = select_features(adata, mask_var).positions
        batch = factor(adata, batch_key)
        kept = [covariate(adata, key) for key in as_list(keep)]
        source = read_matrix(adata, layer)
        require_memory(
            adata.n_obs * adata.n_vars * source.precision().itemsize,
            f"A dense corrected layer of {adata.n_obs:,} x {adata.n_vars:,}",
            f"Subset the features, or use tl.pca_svd(regress_out={batch_key!r}), which stays sparse.",
        )
        if require_flag("check_scale", check_scale) and looks_like_counts(source, columns):
            raise ValueError(
                "The values look like raw counts, and this correction is for log-scale data. For bulk samples, run "
                "`pp.vst` and pass layer='vst'. For cells, run `sc.pp.normalize_total` and `sc.pp.log1p` first. "
                "If the values are not counts, pass check_scale=False."
            )
        corrected = correction.correct_batch(source, columns, batch, kept, method)
        call.write("layers", key_added or "corrected", corrected)
        params = {"batch_key": batch_key, "keep": as_list(keep), "method": method, "layer": layer}
        record = record_correction(
            adata, layer, columns, Correction([batch_key], as_list(keep), method), corrected
        )
        call.write_entry({"params": params, "origin": origin.of_matrix(adata, layer, columns) | record})
    return call.result
