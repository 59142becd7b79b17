"""From counts in a file to PCs. The files are written once to the temporary folder, about 2 GB in all."""

from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np

from . import pipelines
from .counts import COMPILED_PEERS
from .data import grown_file, write_for_all
from .disk import in_fresh_process, lazily, passes
from .harness import Case, Trial


def added_bytes(path: Path, options: dict[str, object]) -> float:
    """Measure what opening a file and going from counts to PCs add to a fresh process, compiler included."""
    fit = f"sx.tl.pca_svd(sx.io.open_files({str(path)!r}), **{pipelines.COUNTS_TO_PCS | options})"
    return int(in_fresh_process(f"before = peak(); {fit}; print(peak() - before)"))


def gzipped(path: Path) -> Path:
    packed = path.with_suffix(".gzip.h5ad")
    if not packed.exists():
        write_for_all(ad.read_h5ad(path), packed, "gzip")
    return packed


def scanpy_on_dask(path: Path) -> np.ndarray:
    variance = pipelines.scanpy(adata := lazily(path), "covariance_eigh")
    np.asarray(adata.obsm["X_pca"])  # Scanpy leaves the scores to be computed later.
    return variance


def from_counts(*, is_gzip: bool, is_scaled: bool) -> Trial:
    """All start from the path. The input's size is that of the uncompressed file."""
    plain = grown_file(120_000)
    path = gzipped(plain) if is_gzip else plain
    if is_scaled:
        options, peers = pipelines.SCALED, {name: pipelines.PIPELINES[name] for name in COMPILED_PEERS}
    else:
        options, peers = {}, {"Scanpy on dask": scanpy_on_dask, "Scanpy in memory": pipelines.scanpy}
    ours = partial(pipelines.ours, path, **options)
    return Trial(
        ours,
        {name: partial(peer, path) for name, peer in peers.items()},
        input_bytes=plain.stat().st_size,
        peak=partial(added_bytes, path, options),
        most_memory=1 / 3,
        remark=f"; {passes(ours, path)} passes",
    )


CASES = [
    Case(
        f"120,000 cells, from {file}" + "; scaled" * is_scaled,
        {"Scanpy on dask": target, "CREST": 2, "brisc": 2},
        partial(from_counts, is_gzip=is_gzip, is_scaled=is_scaled),
    )
    for file, target, is_gzip in [("an h5ad", 6, False), ("a gzip h5ad", 7, True)]
    for is_scaled in (False, True)
]
