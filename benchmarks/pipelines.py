"""Each package's way from raw counts to 50 PCs of 2,000 genes: `python -m benchmarks.pipelines NAME FILE`.

Each imports only its own package, so that a new process pays for nothing else. They return the variances.
"""

import sys
from pathlib import Path
from typing import Any

N_GENES = 2000
COUNTS_TO_PCS = {"normalize": "log", "n_top_genes": N_GENES}
TARGET_SUM, MAX_VALUE = 1e4, 10
SCALED = {"target_sum": TARGET_SUM, "scale": True, "max_value": MAX_VALUE}


def ours(counts: Any, **options: object) -> Any:
    import scpca_ext as sx

    adata = sx.io.open_files(counts) if isinstance(counts, Path) else counts
    sx.tl.pca_svd(adata, **COUNTS_TO_PCS | options)
    return adata.uns["pca"]["variance"]


def scanpy(counts: Any, solver: str | None = None) -> Any:
    """Leave out scaling, which would make the matrix dense and take as long again."""
    import anndata
    import scanpy as sc

    adata = anndata.read_h5ad(counts) if isinstance(counts, Path) else counts
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=N_GENES)
    sc.pp.pca(adata, svd_solver=solver)
    return adata.uns["pca"]["variance"]


def crest(counts: Any) -> Any:
    import crest

    frame = crest.read_h5ad(counts) if isinstance(counts, Path) else counts
    crest.pp.normalize_total(frame, TARGET_SUM)
    crest.pp.log1p(frame)
    crest.pp.highly_variable_genes(frame, N_GENES)
    crest.pp.scale(frame, MAX_VALUE)
    crest.tl.pca(frame)
    return frame.uns["pca"]["variance"]


def brisc(counts: Any) -> None:
    """Return no variances: it chooses genes by another method, Seurat's third, and does not clip."""
    import brisc

    cells = brisc.SingleCell(counts) if isinstance(counts, Path) else counts
    cells.skip_qc().hvg(num_genes=N_GENES).normalize(method="logCP10k").pca()


PIPELINES = {
    "ours": ours,
    "ours, scaled": lambda counts: ours(counts, **SCALED),
    "Scanpy": scanpy,
    "CREST": crest,
    "brisc": brisc,
}

if __name__ == "__main__":
    PIPELINES[sys.argv[1]](Path(sys.argv[2]))
