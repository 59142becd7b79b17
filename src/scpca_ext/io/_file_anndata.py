"""An AnnData with a `FileMatrix`, which anndata itself can neither load nor write."""

import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from itertools import islice
from os import PathLike, fspath
from pathlib import Path
from traceback import walk_stack
from typing import Any

import anndata as ad
import h5py
import numpy as np
from scipy import sparse

from scpca_ext._matrix import FileMatrix
from scpca_ext._util import parallel
from scpca_ext._util.replace import replacing, require_no_source
from scpca_ext._util.types import Array

_WRITERS = {ad.io.write_h5ad.__code__, ad.io.write_zarr.__code__}


class FileAnnData(ad.AnnData):
    """What `open_files` returns. Indexing it gives a view of this type, whose `X` is loaded when it is used."""

    def __getitem__(self, index: Any) -> Any:
        whole = _whole(self)
        raw = whole.raw if whole.raw is not None and isinstance(whole.raw.X, FileMatrix) else None
        try:
            if raw is not None:
                whole._raw = None  # anndata slices it at once, which would load it.
            view = super().__getitem__(index)
        finally:
            if raw is not None:
                whole._raw = raw
        if isinstance(view, ad.AnnData):
            view.__class__ = FileAnnData
            if raw is not None:
                rows = _positions(view._oidx, whole.n_obs)
                X = raw.X.with_rows(rows) if _rise(rows) else raw.X[rows]
                view._raw = ad.Raw(view, X, raw.var, dict(raw.varm))
        return view

    def _var_unless_written(self) -> Any:
        # `sc.write` calls anndata's writers, which empty their target before they look at the matrix, and offer
        # no hook. But they ask for `var` before that.
        if any(frame.f_code in _WRITERS for frame, _ in islice(walk_stack(sys._getframe(1)), 2)):
            if sources(self):
                raise ValueError(
                    "The matrix is still in its files, which this way of writing would destroy or fail on. Use "
                    "`adata.write_h5ad(path)`, `adata.write_zarr(path)` or `io.save_results(adata, path)`."
                )
            self.__class__ = ad.AnnData  # All is loaded, and the writers know no other type.
        return ad.AnnData.var.fget(self)

    var = ad.AnnData.var.getter(_var_unless_written)

    def copy(self, *args: Any, **options: Any) -> ad.AnnData:
        """Copy the annotations. The matrix stays in its files, unless genes were chosen or cells reordered."""
        if not self.is_view:
            return with_matrices(super().copy(*args, **options), lambda _, matrix: matrix, FileAnnData)
        if (rows := kept_rows(self)) is None:
            return _loaded(super().copy(*args, **options))
        found = matrices(whole := _whole(self))
        on_disk = {key: m.with_rows(rows) for key, m in found.items() if isinstance(m, FileMatrix)}
        held = {key: matrix for key, matrix in found.items() if key not in on_disk}
        rest = assembled(whole, held, ad.AnnData)[rows].copy()
        return assembled(rest, matrices(rest) | on_disk, FileAnnData, whole.raw)

    def to_memory(self, *, copy: bool = False) -> ad.AnnData:
        """Return an ordinary AnnData, with the matrix loaded."""
        return _loaded(super().to_memory(copy=copy))

    def write_h5ad(self, filename: str | PathLike[str], **options: Any) -> None:
        """Write a whole h5ad file, copying the matrix a few rows at a time."""
        require_no_source(Path(filename), sources(self))
        adata = self.copy() if self.is_view else self
        filters = {name: value for name, value in options.items() if name.startswith("compression")}
        with replacing(Path(filename)) as path:
            _without_entries(adata).write_h5ad(path, **options)
            with h5py.File(path, "r+") as file:
                _write_entries(adata, file, filters)

    write = write_h5ad

    def write_zarr(self, store: Any, **options: Any) -> None:
        """Write a whole zarr store, copying the matrix a few rows at a time."""
        import zarr

        if (local := _local_path(store)) is not None:
            require_no_source(local, sources(self))
        adata = self.copy() if self.is_view else self
        is_named = local is not None and isinstance(store, str | PathLike)
        with replacing(_zarr_folder(local)) if is_named else nullcontext(store) as place:
            _without_entries(adata).write_zarr(place, **options)
            root = zarr.open_group(place, mode="r+", use_consolidated=False)
            _write_entries(adata, root, {})
            with warnings.catch_warnings(action="ignore"):  # Zarr calls this unofficial; anndata does it too.
                zarr.consolidate_metadata(root.store)

    def write_csvs(self, *args: Any, **options: Any) -> None:
        """Write the annotations as text."""
        with_matrices(self, lambda _, matrix: matrix).write_csvs(*args, **options)


def matrices(adata: ad.AnnData) -> dict[str, Any]:
    """Return `X`, the layers and `raw.X`, under their keys in a file."""
    found = {f"layers/{name}": matrix for name, matrix in adata.layers.items() if name is not None}
    found |= {"X": adata.X, "raw/X": None if adata.raw is None else adata.raw.X}
    return {key: matrix for key, matrix in found.items() if matrix is not None}


def with_matrices(
    adata: ad.AnnData, change: Callable[[str, Any], Any], kind: type[ad.AnnData] = ad.AnnData
) -> ad.AnnData:
    """Make an object with the same annotations, and `change(key, matrix)` for each matrix."""
    return assembled(adata, {key: change(key, matrix) for key, matrix in matrices(adata).items()}, kind)


def assembled(adata: ad.AnnData, new: dict[str, Any], kind: type[ad.AnnData], raw: Any = None) -> ad.AnnData:
    """Make an object with the same annotations, and these matrices. `raw` lends its genes if `adata` has none."""
    slots = {name: dict(getattr(adata, name)) for name in ("obsm", "varm", "obsp", "varp", "uns")}
    layers = {key.removeprefix("layers/"): m for key, m in new.items() if key.startswith("layers/")}
    genes = raw if adata.raw is None else adata.raw
    raw = {"X": new["raw/X"], "var": genes.var, "varm": dict(genes.varm)} if "raw/X" in new else None
    return kind(new.get("X"), obs=adata.obs, var=adata.var, layers=layers, raw=raw, **slots)


def sources(adata: ad.AnnData) -> list[Path]:
    """List the files that an object, or the one that it is a slice of, reads its matrices from."""
    whole = _whole(adata)
    found = [whole.filename] if whole.isbacked else []
    return found + [f.path for m in matrices(whole).values() if isinstance(m, FileMatrix) for f in m.files]


def kept_rows(view: ad.AnnData) -> Array | None:
    """Return the rows of a slice that only drops cells, and so can stay in the files; else `None`."""
    whole = _whole(view)
    rows, columns = _positions(view._oidx, whole.n_obs), _positions(view._vidx, whole.n_vars)
    return rows if _rise(rows) and _rise(columns) and len(columns) == whole.n_vars else None


def _whole(adata: ad.AnnData) -> ad.AnnData:
    return adata._adata_ref if adata.is_view else adata


def _positions(index: Any, length: int) -> Array:
    return np.arange(length)[index if isinstance(index, slice) else np.asarray(index)]


def _rise(positions: Array) -> bool:
    return bool((np.diff(positions) > 0).all())


def _loaded(adata: ad.AnnData) -> ad.AnnData:
    return with_matrices(adata, lambda _, m: m.to_memory() if isinstance(m, FileMatrix) else m)


def _local_path(store: Any) -> Path | None:
    """Find where on this computer a zarr store, or the name of one, lies."""
    place = getattr(store, "root", store) if not isinstance(store, PathLike) else store
    if not isinstance(place, str | PathLike) or "://" in (name := fspath(place).removeprefix("file://")):
        return None
    return Path(name)


def _zarr_folder(path: Any) -> Path:
    names = {each.name for each in path.iterdir()} if path.is_dir() else set()
    if names and not names & {"zarr.json", ".zgroup"}:
        raise ValueError(f"{path} is a folder of other files, which writing would delete. Choose a new name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _without_entries(adata: ad.AnnData) -> ad.AnnData:
    return with_matrices(adata, lambda _, m: sparse.csr_matrix(m.shape) if isinstance(m, FileMatrix) else m)


def _write_entries(adata: ad.AnnData, root: Any, filters: dict[str, Any]) -> None:
    on_disk = {key: matrix for key, matrix in matrices(adata).items() if isinstance(matrix, FileMatrix)}
    for key in on_disk:
        del root[key]  # If reading fails, a remote store keeps no zeros in the place of the real matrix.
    with parallel.threads(None):
        for key, matrix in on_disk.items():
            group, _, name = key.partition("/")
            _write_by_bands(root[group] if name else root, name or key, matrix, filters)


def _write_by_bands(root: Any, key: str, matrix: FileMatrix, filters: dict[str, Any]) -> None:
    """Start with the first rows and append the rest, so that a matrix cut short has the wrong shape."""
    bands = matrix.bands()
    if matrix.is_dense:
        growable = {"maxshape": (None, matrix.shape[1])} if isinstance(root, h5py.Group) else {}
        ad.io.write_elem(root, key, next(bands), dataset_kwargs=growable | filters)
        array = root[key]
        for band in bands:
            array.resize((array.shape[0] + len(band), matrix.shape[1]))
            array[-len(band) :] = band
    else:
        ad.io.write_elem(root, key, next(bands), dataset_kwargs={"indptr_dtype": np.int64, **filters})
        written = ad.io.sparse_dataset(root[key])
        for band in bands:
            written.append(band)
