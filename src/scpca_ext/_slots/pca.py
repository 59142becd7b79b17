"""A PCA's arguments and result, in the fields that Scanpy expects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._methods.pca.fit import Pca
from scpca_ext._util.types import Array

from .call import Call
from .correction import Correction
from .embedding import Embedding, write_embedding, write_scores
from .entries import read_entry
from .fit import SUPERSEDED, Fit
from .keys import Keys
from .matrix import HIGHLY_VARIABLE, Features
from .model import Model

# `sc.tl.ingest` looks this up as a column of `var`, and stops with the text in its message.
_STOP_INGEST = "<ingest cannot reproduce this PCA: use scpca_ext.tl.project>"
_ROUNDING = 100  # Epsilons of the largest score, by which another order of summation can change any.
_BEYOND_INGEST = (
    "scale",
    "regress_out",
    "balance_by",
    "layer",
    "missing",
    "normalize",
    "use_raw",
    "mask_obs",
)


def write_pca(
    call: Call,
    pca: Pca,
    scores: Array,
    model: Model,
    features: Features,
    entry: dict[str, Any],
    correction: Correction | None,
) -> None:
    """Queue the scores, loadings, variances and model. `entry` holds `params`, `origin` and the like."""
    params = entry["params"]
    info = {
        **entry,
        "params": {**params, **_for_ingest(params, features), "svd_solver": pca.solver},
        "variance": pca.variance,
        "variance_ratio": pca.variance / pca.total_variance,
        "singular_values": pca.singular_values,
        "total_variance": pca.total_variance,
        "model": model.stored(),
    }
    write_embedding(
        call, scores.astype(params["dtype"], copy=False), features.expand(pca.loadings), info, correction
    )


def write_projection(
    call: Call, query: AnnData, keys: Keys, reference: Embedding, scores: Array, residuals: Array
) -> None:
    """Queue projected scores. Loadings and variances of another fit stay, but are no longer read with them."""
    is_other = not (reference.fit.has_model and shares_fit(query, keys.uns, reference))
    # The fit knows its own cells by their exact scores, so those must not change in their last bits.
    if not is_other and _differ_by_rounding(earlier := query.obsm.get(keys.obsm), scores):
        scores = np.array(earlier, scores.dtype)
    write_scores(call, str(reference.method), keys, scores)
    call.write("obs", f"{keys.uns}_residual", residuals)
    if (own := read_entry(query, keys.uns)) and (is_other or SUPERSEDED in own):
        call.write("uns", keys.uns, {**query.uns[keys.uns], SUPERSEDED: is_other})


def shares_fit(query: AnnData, key: str, reference: Embedding) -> bool:
    """Tell whether an object holds this very fit, as one that was cut from the reference does."""
    return Fit(key, read_entry(query, key)).id == reference.id


def _differ_by_rounding(earlier: object, scores: Array) -> bool:
    if not isinstance(earlier, np.ndarray) or earlier.shape != scores.shape:
        return False
    rounding = _ROUNDING * np.finfo(scores.dtype).eps * np.abs(scores).max()
    return bool(np.abs(earlier - scores).max() <= rounding)


def _for_ingest(params: Mapping[str, Any], features: Features) -> dict[str, Any]:
    """Let `sc.tl.ingest` run only if its (X − mean) @ loadings is this PCA."""
    if any(params[name] not in (None, False, []) for name in _BEYOND_INGEST):
        return {"mask_var": _STOP_INGEST}  # Up to Scanpy 1.12, it stops for lack of `use_highly_variable`.
    is_highly_variable = isinstance(features.given, str) and features.given == HIGHLY_VARIABLE
    return {"mask_var": features.given, "use_highly_variable": is_highly_variable}
