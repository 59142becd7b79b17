"""The record of a corrected layer, which tells later tests what was removed from it and what was protected."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import Source, as_source
from scpca_ext._util.log import listing
from scpca_ext._util.types import Array

from . import origin
from .embedding import Embedding, read_embedding
from .entries import entries_by, plain_params
from .keys import corrected_layer, holds_embedding
from .matrix import has_matrix, sample_rows


@dataclass(frozen=True)
class Correction:
    """What `pp.correct_batch` did."""

    batch_key: str
    keep: list[str]
    method: str
    uncorrected_layer: str | None
    """The layer that it read, or `None` for `X`."""
    has_uncorrected: bool
    """Whether that input is still there, and the output is still as it was written."""

    @property
    def summary(self) -> str:
        """Say what was done, as the start of a sentence."""
        protecting = f" while protecting {listing(self.keep)}" if self.keep else ""
        return f"The values were corrected for {self.batch_key!r}{protecting}"


def correction_origin(adata: AnnData, layer: str | None, source: Source, corrected: Array) -> dict[str, Any]:
    """Describe the input, and the output so that a copy of it can be recognised."""
    record = origin.of_matrix(adata, layer, np.arange(adata.n_vars), source)
    return record | {"first_corrected_rows": origin.first_rows(as_source(corrected[: origin.FIRST_ROWS]))}


def correction_of(adata: AnnData, layer: str | None) -> Correction | None:
    """Tell whether `X` or a layer came from `pp.correct_batch`, under its own name or as a copy."""
    entries = {corrected_layer(key): entry for key, entry in entries_by(adata, "correct_batch")}
    copies = (name for name, entry in entries.items() if _is_copy(adata, layer, name, entry))
    if (name := layer if layer in entries else next(copies, None)) is None:
        return None
    params, record = plain_params(entries[name]), entries[name]["origin"]
    source = params.get("layer")
    is_intact = origin.holds_values(adata, _as_output(record), layer) is not False
    has_input = has_matrix(adata, source) and origin.holds_values(adata, record, source) is not False
    has_input = has_input and source != name and not _is_copy(adata, source, name, entries[name])
    return Correction(params["batch_key"], params["keep"], params["method"], source, is_intact and has_input)


def correction_behind(adata: AnnData, embedding: Embedding) -> Correction | None:
    """Tell whether an embedding was fitted on corrected values, directly or through another embedding."""
    if not embedding.info or embedding.params.get("obsp_key") or not isinstance(adata, AnnData):
        return None
    if embedding.params.get("normalize") or embedding.params.get("use_raw"):
        return None
    if (parent := embedding.params.get("use_rep")) is None:
        return correction_of(adata, embedding.params.get("layer"))
    if not holds_embedding(adata, parent) or (earlier := read_embedding(adata, parent)).params.get("use_rep"):
        return None
    return correction_behind(adata, earlier)


def _is_copy(adata: AnnData, layer: str | None, name: str, entry: Mapping[str, Any]) -> bool:
    if not has_matrix(adata, layer):
        return False
    if not has_matrix(adata, name):
        return bool(origin.holds_values(adata, _as_output(entry["origin"]), layer))
    one, other = (
        origin.first_rows(sample_rows(adata, which, None, np.arange(origin.FIRST_ROWS))[0])
        for which in (layer, name)
    )
    return origin.rows_agree(one, other)


def _as_output(record: Mapping[str, Any]) -> dict[str, Any]:
    if "first_corrected_rows" not in record:
        return {}
    return {**record, "first_rows": record["first_corrected_rows"]}
