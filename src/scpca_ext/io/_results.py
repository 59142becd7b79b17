"""Save everything but a matrix that is already on disk, and put the two together again."""

from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
from scipy import sparse

from scpca_ext._matrix import FileMatrix, blaming, is_in_memory

from ._file_anndata import FileAnnData, assembled, matrices, sources
from ._open_files import FilePath, Paths, labelled_paths, read_annotations, stacked
from ._replace import replacing, require_no_source

_KEY = "matrix_files"


def save_results(adata: ad.AnnData, path: FilePath) -> None:
    """Save an object whose matrix is on disk, without writing that matrix again.

    The result is an ordinary h5ad file without `X`, which `anndata.read_h5ad` reads anywhere. Its
    `uns['matrix_files']` says where the matrix is, for :func:`open_results`.

    Parameters
    ----------
    adata
        An object from :func:`open_files` or :func:`open_results`, or a backed one. Layers in memory are saved.
    path
        The h5ad file to write. An earlier one is replaced only once the new one is whole.

    Examples
    --------
    >>> import tempfile, pathlib, scpca_ext as sx
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> sx.datasets.simulate_cells(300, 200).write_h5ad(folder / "counts.h5ad")
    >>> adata = sx.io.open_files(folder / "counts.h5ad")
    >>> adata.obs["kept"] = True
    >>> sx.io.save_results(adata, folder / "results.h5ad")
    """
    target = Path(path).expanduser().resolve()
    remedy = "Open the files with `io.open_files`, or save the whole object with `adata.write_h5ad`."
    require_no_source(target, sources(adata))
    if adata.is_view:
        raise ValueError(
            "A slice does not match its files' cells and genes. Save the whole object, or `.to_memory()`."
        )
    kept: dict[str, Any] = {}
    records: dict[str, Any] = {}
    for key, matrix in matrices(adata).items():
        if is_in_memory(matrix):
            kept[key] = matrix
            continue
        if adata.isbacked and not isinstance(matrix, FileMatrix):
            matrix, _ = stacked(read_annotations([adata.filename.absolute()], key), key, "inner")
        if not isinstance(matrix, FileMatrix):
            raise ValueError(f"It is not known which files {key} comes from. {remedy}")
        records[str(len(records))] = {
            "slot": key,
            "paths": _stored_paths(matrix, target.parent),
            **matrix.recipe,
        }
        if key == "raw/X":  # Its genes cannot be written without a matrix.
            kept[key] = sparse.csr_matrix(matrix.shape, dtype=np.float32)
    if not records:
        raise ValueError(f"The matrix is in memory, not in a file. {remedy}")
    results = assembled(adata, kept, ad.AnnData)
    results.uns[_KEY] = records
    with replacing(target) as unfinished:
        results.write_h5ad(unfinished)


def open_results(path: FilePath, *, paths: Paths | None = None) -> ad.AnnData:
    """Open what :func:`save_results` wrote, with the matrix in its files as before.

    Files in or below the folder of the results are found there even if that folder has moved. Others are looked
    for where they were. Each must still have the same cells and genes, in the same order.

    Parameters
    ----------
    path
        The file of results.
    paths
        Where the matrix's files are now, in their first order.

    Returns
    -------
    An AnnData like that of :func:`open_files`.

    Examples
    --------
    >>> import tempfile, pathlib, scpca_ext as sx
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> sx.datasets.simulate_cells(300, 200).write_h5ad(folder / "counts.h5ad")
    >>> sx.io.save_results(sx.io.open_files(folder / "counts.h5ad"), folder / "results.h5ad")
    >>> sx.io.open_results(folder / "results.h5ad").X.shape
    (300, 200)
    """
    source = Path(path).expanduser().resolve()
    with blaming(source):
        results = ad.read_h5ad(source)
    if _KEY not in results.uns:
        raise ValueError(f"{source} was not written by `io.save_results`. Open it with `io.open_files`.")
    records = results.uns.pop(_KEY).values()
    on_disk = {record["slot"]: _reopened(record, source, paths) for record in records}
    if any(matrix.shape[0] != results.n_obs for matrix in on_disk.values()):
        raise ValueError(f"{source} no longer has the cells of its matrix. Read it with `anndata.read_h5ad`.")
    return assembled(results, matrices(results) | on_disk, FileAnnData)


def _stored_paths(matrix: FileMatrix, folder: Path) -> list[str]:
    paths = (file.path.parent.resolve() / file.path.name for file in matrix.files)
    return [(path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in paths]


def _reopened(record: dict[str, Any], source: Path, paths: Paths | None) -> FileMatrix:
    if paths is None:
        paths = [source.parent / path for path in record["paths"]]
        if lost := [path for path in paths if not path.exists()]:
            raise FileNotFoundError(
                f"{lost[0]}, which holds the matrix, is gone. Pass the files' places as `paths`."
            )
    files = list(labelled_paths(paths).values())
    if len(files) != len(record["paths"]):
        raise ValueError(
            f"{source} was made from {len(record['paths']):,} files, not {len(files):,}. Pass them all."
        )
    opened = read_annotations(files, record["matrix"])
    for each, checksum, before in zip(opened, record["checksums"], record["paths"], strict=True):
        if each.checksum() != checksum:
            raise ValueError(
                f"{each.file.path} does not have the cells and genes that {before} had when it was opened. Pass "
                "the first files, in their order, as `paths`, or read the results alone with `anndata.read_h5ad`."
            )
    return stacked(opened, record["matrix"], record["join"])[0]
