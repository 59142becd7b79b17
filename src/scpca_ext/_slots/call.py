"""What every public computation does before and after its work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pandas as pd
from anndata import AnnData

from scpca_ext._util import log, parallel
from scpca_ext._util.types import Seed

from . import origin
from .entries import FORMAT_VERSION, is_ours, written_by
from .keys import METHOD_OF, METHODS, RESULTS, uns_key
from .matrix import require_anndata


@dataclass
class Call:
    """Collects results, which reach `adata` only if the work ends without an error."""

    function: str
    key_added: str | None
    origin: dict[str, Any]
    pending: list[tuple[str, str, Any]] = field(default_factory=list)
    result: AnnData | None = None
    """What the public function returns: the copy, if one was asked for."""

    def write(self, slot: str, key: str, value: Any) -> None:
        """Queue `adata.<slot>[key] = value`. A value of `None` removes the key."""
        self.pending.append((slot, key, value))

    def write_entry(self, entry: Mapping[str, Any]) -> None:
        """Queue the function's entry of `.uns`. Its `origin` says what was read; the rest is added here."""
        record = {"origin": self.origin | entry["origin"], "format_version": FORMAT_VERSION}
        self.write("uns", uns_key(RESULTS[self.function].key, self.key_added), {**entry, **record})


@contextmanager
def computing(
    function: str,
    adata: AnnData,
    *,
    n_jobs: int | None,
    copy: bool,
    key_added: str | None,
    rng: Seed = None,
) -> Iterator[Call]:
    """Check that a function of `RESULTS` can store its result, log its work, give it threads, and then write."""
    require_anndata(adata)
    require_free_key(adata, function, key_added)
    call = Call(function, key_added, origin.of_call(function, adata, rng))
    with annotating(RESULTS[function].what, adata, n_jobs=n_jobs, copy=copy, call=call):
        yield call


@contextmanager
def annotating(
    what: str, adata: AnnData, *, n_jobs: int | None, copy: bool, call: Call | None = None
) -> Iterator[Call]:
    """Log some work, give it threads, and then write. Alone, it serves functions that have no entry of their own."""
    require_anndata(adata)
    if adata.isbacked and (copy or adata.is_view):
        fault = "copied" if copy else "changed through a view"
        raise ValueError(
            f"A backed AnnData cannot be {fault}. Use it whole, with `mask_var` and `mask_obs`, or call `.to_memory()`."
        )
    start, call = log.info(f"computing {what}"), call or Call(what, None, {})
    with parallel.threads(n_jobs):
        yield call
    if copy:
        call.result = adata = adata.copy()
    # `uns` goes last: a view must first become an object of its own, through an aligned slot.
    for slot, key, value in sorted(call.pending, key=lambda entry: entry[0] == "uns"):
        if value is not None:
            getattr(adata, slot)[key] = value
        elif key in (holder := _removable(adata, slot)):
            del holder[key]
    log.finished(start, [f"{slot}[{key!r}]" for slot, key, value in call.pending if value is not None])


def _removable(adata: AnnData, slot: str) -> Any:
    """Return a slot, or for the lazy `obs` of `read_lazy`, which cannot delete, the data set behind it."""
    holder = getattr(adata, slot)
    return holder.ds if slot == "obs" and not isinstance(holder, pd.DataFrame) else holder


def require_free_key(adata: AnnData, function: str, key_added: str | None) -> None:
    """Refuse to write over anything but this function's own result, or another tool's of the same kind."""
    key = uns_key(RESULTS[function].key, key_added)
    entry = adata.uns.get(key)
    owner, slot = written_by(entry), "uns"
    if function in METHOD_OF:
        for method, name in product(METHODS.values(), ("obsm", "varm")):
            if key_added == getattr(method.keys, name) and key in getattr(adata, name):
                owner, slot = method.function, name
    is_same_kind = key == RESULTS[function].key or is_ours(entry)
    is_same_kind |= function == "pca_svd" and isinstance(entry, Mapping) and "variance_ratio" in entry
    if owner == function or (owner is None and (entry is None or is_same_kind)):
        return
    holder = f"the result of `{owner}`" if owner else "something else"
    raise ValueError(
        f"{slot}[{key!r}] already holds {holder}, which `{function}` would destroy. "
        f"Pass another `key_added`, or first run `del adata.{slot}[{key!r}]`."
    )
