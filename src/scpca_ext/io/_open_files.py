"""Open h5ad and zarr files as one AnnData, and leave the matrix in them."""

import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import anndata as ad
import numpy as np
import pandas as pd

from scpca_ext._matrix import FileMatrix, MatrixFile, blaming, open_root
from scpca_ext._util.arrays import is_among
from scpca_ext._util.log import listing
from scpca_ext._util.progress import progress

from ._file_anndata import FileAnnData
from ._join import file_labels, joined_genes, joined_obs, joined_var, report_join

FilePath: TypeAlias = str | PathLike[str]
Paths: TypeAlias = FilePath | Iterable[FilePath] | Mapping[str, FilePath]


def open_files(
    paths: Paths, *, matrix: str = "X", label: str | None = "file", join: Literal["inner", "outer"] = "inner"
) -> ad.AnnData:
    """Open one or many h5ad or zarr files as one AnnData, whose matrix stays on disk.

    The functions of this package read `X` from the files as they need it. `adata[cells, genes].to_memory()`
    loads a part, and :func:`save_results` saves everything else. The files are never changed.

    Parameters
    ----------
    paths
        A path, several in the order of their cells, or a dict from labels to paths. The matrices may be CSR, CSC
        or dense, in any mix.
    matrix
        What becomes `X`: `'X'`, `'raw'` (with its own genes), or the name of a layer. No other matrix is opened.
    label
        The `obs` column that says which file a cell is from, or `None` for no such column. Without a dict, a
        file's label is its name, with its folders if names repeat.
    join
        Keep the genes that are in every file (`'inner'`), or in any (`'outer'`), with zeros where a file lacks
        them. Genes are matched by name.

    Returns
    -------
    An AnnData. `obs` has the columns of all files, and `var` those on which all agree. If a cell name occurs in
    several files, every name gets `-` and its file's label appended. A single file also brings its `obsm`,
    `varm`, `obsp`, `varp` and `uns`.

    Examples
    --------
    >>> import tempfile, pathlib, scpca_ext as sx
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> for seed, name in enumerate(["healthy", "treated"]):
    ...     sx.datasets.simulate_cells(300, 200, rng=seed).write_h5ad(folder / f"{name}.h5ad")
    >>> adata = sx.io.open_files(sorted(folder.glob("*.h5ad")))
    >>> adata.obs["file"].value_counts().to_dict()
    {'healthy': 300, 'treated': 300}
    """
    if join not in {"inner", "outer"}:
        raise ValueError(f"join={join!r} must be 'inner' (genes in every file) or 'outer' (genes in any).")
    labelled = labelled_paths(paths)
    opened = read_annotations(list(labelled.values()), matrix)
    X, genes = stacked(opened, matrix, join)
    if len(opened) == 1:
        obs, var, others = opened[0].obs, opened[0].var, _other_slots(opened[0].file)
    else:
        if taken := [each.file.path for each in opened if label in each.obs]:
            raise ValueError(f"{taken[0]} already has obs[{label!r}]. Pass another name as `label`, or None.")
        report_join({each.file.path: each.var.index for each in opened}, genes)
        obs = joined_obs({name: each.obs for name, each in zip(labelled, opened, strict=True)})
        var, others = joined_var([each.var for each in opened], genes), {}
    if label is not None and label not in obs:
        codes = np.repeat(np.arange(len(opened)), [len(each.obs) for each in opened])
        obs[label] = pd.Categorical.from_codes(codes, list(labelled)).remove_unused_categories()
    return FileAnnData(X, obs=obs, var=var, **others)


def labelled_paths(paths: Paths) -> dict[str, Path]:
    """Make the paths absolute, check that they exist, and label them."""
    if isinstance(paths, str | PathLike):
        paths = [paths]
    given = paths.values() if isinstance(paths, Mapping) else paths
    files = [Path(os.path.abspath(Path(path).expanduser())) for path in given]  # noqa: PTH100  (a link keeps its name)
    if not files:
        raise ValueError("No files were given. Check the pattern or the folder that `paths` came from.")
    seen = set()
    for path in files:
        if not path.exists():
            raise FileNotFoundError(
                f"There is no file {path}. Pass the path of each h5ad file or zarr folder."
            )
        if (target := path.resolve()) in seen:
            raise ValueError(f"{path} is given twice, which would count its cells twice. Leave one out.")
        seen.add(target)
    labels = map(str, paths) if isinstance(paths, Mapping) else file_labels(files)
    return dict(zip(labels, files, strict=True))


@dataclass(frozen=True)
class Opened:
    """One file's matrix and annotations."""

    file: MatrixFile
    obs: pd.DataFrame
    var: pd.DataFrame

    def checksum(self) -> int:
        """Sum up which cells and genes the file holds, and their order."""
        names = [*self.obs.index.tolist(), "", *self.var.index.tolist()]
        return zlib.crc32("\n".join(map(str, names)).encode(errors="surrogatepass"))


def read_annotations(paths: Sequence[Path], matrix: str) -> list[Opened]:
    """Read each file's `obs` and `var`, and check its matrix against them."""
    opened = []
    with progress("opening", len(paths), "files") as tracker:
        for path in paths:
            opened.append(_open(path, matrix))
            tracker.advance()
    return opened


def stacked(opened: Sequence[Opened], matrix: str, join: str) -> tuple[FileMatrix, pd.Index]:
    """Return the files' matrices as one, and its genes."""
    genes = joined_genes({each.file.path: each.var.index for each in opened}, join)
    files = [replace(each.file, columns=_positions(each.var.index, genes)) for each in opened]
    recipe = {"matrix": matrix, "join": join, "checksums": np.array([each.checksum() for each in opened])}
    return FileMatrix(files, recipe), genes


def _positions(own: pd.Index, genes: pd.Index) -> np.ndarray:
    if own.equals(genes):
        return np.arange(len(own), dtype=np.int32)
    kept = np.flatnonzero(is_among(own, genes))  # Genes that are left out may have repeated names.
    positions = np.full(len(genes), -1, np.int32)
    positions[genes.get_indexer(own[kept])] = kept
    return positions


def _open(path: Path, matrix: str) -> Opened:
    with open_root(path) as root:
        key = _matrix_key(path, root, matrix)
        with blaming(path):
            file = MatrixFile.describe(path, root, key)
            obs, var = (ad.io.read_elem(root[name]) for name in ("obs", _gene_slot(key, "var")))
    if not (isinstance(obs, pd.DataFrame) and isinstance(var, pd.DataFrame)):
        raise ValueError(f"{path} is in an old format. Read it with `anndata.read_h5ad`, and write it again.")
    if file.shape != (len(obs), len(var)):
        raise ValueError(
            f"{path} does not fit together: {key!r} has the shape {file.shape}, but there are {len(obs):,} "
            f"cells and {len(var):,} genes. Write the file again."
        )
    if file.dtype.kind not in "biuf":
        raise TypeError(
            f"{key!r} of {path} holds {file.dtype} values, not real numbers. Pass another `matrix`."
        )
    return Opened(file, obs, var)


def _matrix_key(path: Path, root: Any, matrix: str) -> str:
    if "obs" not in root or "var" not in root:
        raise ValueError(
            f"{path} holds no AnnData. Read it with Scanpy's reader for its format, and save it as h5ad."
        )
    layers = {name: f"layers/{name}" for name in (root["layers"] if "layers" in root else ())}  # noqa: SIM401
    keys = layers | {name: key for name, key in [("X", "X"), ("raw", "raw/X")] if _has(root, key)}
    for name, key in keys.items():
        if matrix in {name, key}:
            return key
    raise KeyError(f"{path} has no matrix {matrix!r}. Pass as `matrix` one of: {listing(keys)}.")


def _has(root: Any, key: str) -> bool:
    """Tell whether there is a matrix. anndata may write a placeholder where there is none."""
    group = key.rpartition("/")[0]
    if group and (group not in root or hasattr(root[group], "shape")):
        return False
    return key in root and root[key].attrs.get("encoding-type") != "null"


def _gene_slot(key: str, slot: str) -> str:
    return f"raw/{slot}" if key == "raw/X" else slot


def _other_slots(file: MatrixFile) -> dict[str, Any]:
    keys = {slot: slot for slot in ("obsm", "obsp", "uns")}
    keys |= {slot: _gene_slot(file.key, slot) for slot in ("varm", "varp")}
    with open_root(file.path) as root, blaming(file.path):
        slots = {slot: ad.io.read_elem(root[key]) for slot, key in keys.items() if key in root}
    if file.key != "X":
        slots.get("uns", {}).pop("log1p", None)  # Scanpy's note that X holds logarithms.
    return slots
