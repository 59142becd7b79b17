"""Entries of `.uns`: who wrote one, whether it is whole, and the version of its format."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .keys import METHODS, RESULTS

FORMAT_VERSION = 3


def read_entry(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return an entry in today's format and in memory; empty if there is none, or only part of one."""
    entry = _migrated(adata, key)
    return {} if is_partial(adata, key) else _loaded(entry)


def entries_by(adata: AnnData, function: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the keys and whole entries that a function wrote, starting with its default key."""
    for key in sorted(adata.uns, key=lambda key: (key != RESULTS[function].key, str(key))):
        if written_by(adata.uns[key]) == function and (entry := read_entry(adata, key)):
            yield key, entry


def is_ours(entry: object) -> bool:
    """Tell our entries from other tools'."""
    return isinstance(entry, Mapping) and "format_version" in entry


def written_by(entry: Any) -> str | None:
    """Name the function of ours that wrote an entry, in any format."""
    if not is_ours(entry):
        return None
    if "origin" in entry:
        return entry["origin"].get("function")
    params = entry.get("params", {})
    if params.get("method") in METHODS:
        return METHODS[params["method"]].function
    if "keep" in params:
        return "correct_batch"
    statistics = ("pc_association", "batch_check", "parallel_analysis", "permanova")
    return next((name for name in statistics if RESULTS[name].fields[0] in entry), None)


def is_partial(adata: AnnData, key: str) -> bool:
    """Tell an entry of ours that has lost fields, as `anndata.concat` drops those that differ."""
    if not is_ours(entry := _migrated(adata, key)):
        return False
    result = RESULTS.get(written_by(entry) or "")
    return result is None or not all(_holds(entry, field) for field in ("params", *result.fields))


def plain_params(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry's `params` as plain Python values, as they were before any saving."""
    params = entry.get("params", {})
    return {name: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for name, v in params.items()}


def _holds(entry: Any, path: str) -> bool:
    name, _, rest = path.partition("/")
    return name in entry and (not rest or _holds(entry[name], rest))


def _migrated(adata: AnnData, key: str) -> Mapping[str, Any]:
    entry = adata.uns.get(key)
    if not isinstance(entry, Mapping):
        return {}
    version = entry.get("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise ValueError(f"uns[{key!r}] was written by a later release of scpca_ext. Upgrade the package.")
    for migrate in (_from_format_1, _from_format_2)[version - 1 :]:
        entry = migrate(entry)
    return entry


def _from_format_1(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Build the record of origin from `fit`, which was all that format 1 kept of it."""
    origin: dict[str, Any] = {"function": written_by(entry)}
    fit = entry.get("fit", {})
    if "n_obs" in fit and "score_squares" in fit:
        origin["scores"] = {"count": fit["n_obs"], "squares": fit["score_squares"]}
    if "n_features" in fit:
        origin["loadings"] = {"count": fit["n_features"]}
    kept = {name: value for name, value in entry.items() if name != "fit"}
    return kept | {"origin": origin}


def _from_format_2(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Rename the scale of the values, and move the hash of the scores to where results that needed no more keep it."""
    migrated = {"value_scale" if name == "units" else name: value for name, value in entry.items()}
    if written_by(entry) in {"outliers", "pc_stability", "parallel_analysis"} and "fingerprint" in entry:
        hashed = {} if entry["fingerprint"] == "no fit" else {"fingerprint": entry["fingerprint"]}
        migrated["origin"] = {**entry["origin"], **hashed}
    return migrated | {"format_version": FORMAT_VERSION}


def _loaded(value: Any) -> Any:
    """Bring into memory the arrays and tables that `read_lazy` has left in the file."""
    if isinstance(value, dict):
        return {name: _loaded(part) for name, part in value.items()}
    if hasattr(value, "to_memory"):
        return value.to_memory()
    return np.asarray(value) if hasattr(value, "__dask_graph__") else value
