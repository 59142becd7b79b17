"""Files as Cell Ranger writes them: genes by cells in CSC, with wide indices, shuffled and gzipped in chunks."""

from pathlib import Path

import h5py
import numpy as np
from anndata import AnnData
from scipy import sparse


def write_10x_h5(adata: AnnData, path: Path, *, version: int = 3) -> Path:
    """Write counts as Cell Ranger does. `var` needs `gene_ids`, and may have `feature_types`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    X, var = sparse.csr_matrix(adata.X), adata.var
    arrays = {"data": X.data.astype("i4"), "indices": X.indices.astype("i8"), "indptr": X.indptr.astype("i8")}
    arrays["shape"] = np.array(X.shape[::-1], "i4")
    names = {"barcodes": adata.obs_names, "genes": var["gene_ids"], "gene_names": var.index}
    if version > 2:
        types = var.get("feature_types", ["Gene Expression"] * len(var))
        features = {"id": names.pop("genes"), "name": names.pop("gene_names"), "feature_type": types}
        features |= {"genome": ["GRCh38"] * len(var), "_all_tag_keys": ["genome"]}
        names |= {f"features/{key}": values for key, values in features.items()}
    arrays |= {key: np.array([name.encode() for name in values]) for key, values in names.items()}
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix" if version > 2 else "GRCh38")
        for key, values in arrays.items():
            chunks = (min(len(values), 80_000),)
            group.create_dataset(key, data=values, chunks=chunks, compression="gzip", shuffle=True)
    return path
