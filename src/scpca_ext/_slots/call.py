"""What every public computation does before and after its work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from anndata import AnnData

from scpca_ext._util import log, parallel

from .entries import FORMAT_VERSION
from .keys import uns_key
from .matrix import require_anndata


@dataclass
class Call:
    """Collects results, which reach `adata` only if the work ends without an error."""

    pending: list[tuple[str, str, Any]] = field(default_factory=list)
    result: AnnData | None = None
    """What the public function returns: the copy, if one was asked for."""

    def write(self, slot: str, key: str, value: Any) -> None:
        """Queue `adata.<slot>[key] = value`. A value of `None` removes the key."""
        self.pending.append((slot, key, value))

    def write_entry(self, default_key: str, key_added: str | None, entry: dict[str, Any]) -> None:
        """Queue an entry of `.uns`, marked with the version of its format."""
        self.write("uns", uns_key(default_key, key_added), {**entry, "format_version": FORMAT_VERSION})


@contextmanager
def computing(what: str, adata: AnnData, *, n_jobs: int | None, copy: bool = False) -> Iterator[Call]:
    """Log the work, give it threads, and then write its results."""
    require_anndata(adata)
    if adata.isbacked and (copy or adata.is_view):
        fault = "copied" if copy else "changed through a view"
        raise ValueError(
            f"A backed AnnData cannot be {fault}. Use it whole, with `mask_var`, or call `.to_memory()`."
        )
    start, call = log.info(f"computing {what}"), Call()
    with parallel.threads(n_jobs):
        yield call
    if copy:
        call.result = adata = adata.copy()
    # `uns` goes last: a view must first become an object of its own, through an aligned slot.
    for slot, key, value in sorted(call.pending, key=lambda entry: entry[0] == "uns"):
        if value is not None:
            getattr(adata, slot)[key] = value
        elif key in getattr(adata, slot):
            del getattr(adata, slot)[key]
    log.finished(start, [f"{slot}[{key!r}]" for slot, key, value in call.pending if value is not None])
