"""An AnnData with a `FileMatrix`, which anndata itself can neither load nor write."""

import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
from scipy import sparse

from scpca_ext._matrix import FileMatrix
from scpca_ext._util import parallel


class FileAnnData(ad.AnnData):
    """What `open_files` returns. Indexing it gives an ordinary view, whose `X` is loaded when it is used."""

    def copy(self, *args: Any, **options: Any) -> ad.AnnData:
        """Copy the annotations. The matrix stays in its files."""
        return with_matrices(super().copy(*args, **options), lambda _, matrix: matrix, FileAnnData)

    def to_memory(self, *, copy: bool = False) -> ad.AnnData:
        """Return an ordinary AnnData, with the matrix loaded."""
        plain = super().to_memory(copy=copy)
        return with_matrices(plain, lambda _, m: m.to_memory() if isinstance(m, FileMatrix) else m)

    def write_h5ad(self, filename: str | PathLike[str], **options: Any) -> None:
        """Write a whole h5ad file, copying the matrix a few rows at a time."""
        self._without_entries(filename).write_h5ad(filename, **options)
        filters = {name: value for name, value in options.items() if name.startswith("compression")}
        with h5py.File(filename, "r+") as file:
            self._write_entries(file, filters)

    write = write_h5ad

    def write_zarr(self, store: Any, **options: Any) -> None:
        """Write a whole zarr store, copying the matrix a few rows at a time."""
        import zarr

        self._without_entries(store).write_zarr(store, **options)
        root = zarr.open_group(store, mode="r+", use_consolidated=False)
        self._write_entries(root, {})
        with warnings.catch_warnings(action="ignore"):  # Zarr calls this unofficial; anndata does it too.
            zarr.consolidate_metadata(root.store)

    def _without_entries(self, target: Any) -> ad.AnnData:
        if isinstance(target, str | PathLike):
            require_no_source(self, Path(target))
        return with_matrices(
            self, lambda _, m: sparse.csr_matrix(m.shape) if isinstance(m, FileMatrix) else m
        )

    def _write_entries(self, root: Any, filters: dict[str, Any]) -> None:
        on_disk = {key: matrix for key, matrix in matrices(self).items() if isinstance(matrix, FileMatrix)}
        for key in on_disk:
            del root[key]  # If reading fails, no matrix of zeros is left in the place of the real one.
        with parallel.threads(None):
            for key, matrix in on_disk.items():
                group, _, name = key.partition("/")
                _write_by_bands(root[group] if name else root, name or key, matrix, filters)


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


def assembled(adata: ad.AnnData, new: dict[str, Any], kind: type[ad.AnnData]) -> ad.AnnData:
    """Make an object with the same annotations, and these matrices."""
    slots = {name: dict(getattr(adata, name)) for name in ("obsm", "varm", "obsp", "varp", "uns")}
    layers = {key.removeprefix("layers/"): m for key, m in new.items() if key.startswith("layers/")}
    raw = {"X": new["raw/X"], "var": adata.raw.var, "varm": dict(adata.raw.varm)} if "raw/X" in new else None
    return kind(new.get("X"), obs=adata.obs, var=adata.var, layers=layers, raw=raw, **slots)


def require_no_source(adata: ad.AnnData, target: Path) -> None:
    """Refuse to write over a file that a matrix is read from."""
    sources = [adata.filename] if adata.isbacked else []
    sources += [f.path for m in matrices(adata).values() if isinstance(m, FileMatrix) for f in m.files]
    target = target.resolve()
    for source in sources:
        is_same = target.exists() and source.exists() and target.samefile(source)
        if is_same or source.resolve().is_relative_to(target):
            raise ValueError(
                f"Writing to {target} would destroy {source}, which holds the matrix. Choose a new name."
            )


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
