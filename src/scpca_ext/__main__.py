"""Quickstart: `python -m scpca_ext [cells.h5ad]` fits a PCA, prints a summary and writes a figure."""

import argparse
from pathlib import Path
from time import perf_counter
from typing import Any

import anndata
import matplotlib.pyplot as plt
import pandas as pd

from . import datasets, get, io, pl, tl
from ._methods.counts.checks import looks_like_counts
from ._slots.matrix import read_matrix

_SHOWN_COMPONENTS = 5
_MOST_GROUPS = 30
_TOP_GENES = 2000


def main(arguments: list[str] | None = None) -> None:
    """Run the quickstart."""
    parser = argparse.ArgumentParser(prog="python -m scpca_ext", description=__doc__)
    parser.add_argument("h5ad", nargs="?", type=Path, help="your data; by default, 2,640 blood cells")
    parser.add_argument("--color", help="an obs column or gene to colour by")
    parser.add_argument("--out", type=Path, default=Path("quickstart.png"), help="the figure to write")
    options = parser.parse_args(arguments)
    try:
        _summarise(_load(options.h5ad), options.color, options.out)
    except (OSError, KeyError, ValueError) as error:
        parser.exit(1, f"error: {error.args[0] if isinstance(error, KeyError) else error}\n")


def _load(path: Path | None) -> anndata.AnnData:
    if path is None:
        return datasets.pbmc_facs()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}. Pass the path of an h5ad file.")
    try:
        return io.open_files(path, label=None)
    except OSError as error:
        raise OSError(f"{str(path)!r} is not a whole h5ad file: {error}") from error


def _options(adata: anndata.AnnData) -> dict[str, Any]:
    """Start from counts if `X` holds them, and otherwise fit `X` as it is."""
    if not looks_like_counts(read_matrix(adata, None)):
        return {}
    print(
        f"X looks like raw counts: normalising, taking logarithms, and scaling up to {_TOP_GENES:,} variable genes "
        "(the file is not changed)."
    )
    n_top_genes = _TOP_GENES if adata.n_vars > _TOP_GENES else None
    return {"normalize": "log", "n_top_genes": n_top_genes, "mask_var": None, "scale": True, "max_value": 10}


def _summarise(adata: anndata.AnnData, color: str | None, out: Path) -> None:
    options, start = _options(adata), perf_counter()
    tl.pca_svd(adata, **options)
    seconds, fit = perf_counter() - start, adata.uns["pca"]
    print(
        f"{len(fit['variance'])} exact PCs of {adata.n_obs:,} samples x {len(fit['model']['features']):,} "
        f"features in {seconds:.2f} s, holding {fit['variance_ratio'].sum():.1%} of the variance.\n"
    )
    genes = get.top_loadings(adata, n_genes=6).groupby("component")["gene"].agg(", ".join)
    for component, row in get.variance(adata).head(_SHOWN_COMPONENTS).iterrows():
        print(f"{row['name']}  {row['variance_ratio']:5.1%}  {genes.get(component, '')}")

    groups = (name for name, values in adata.obs.items() if isinstance(values.dtype, pd.CategoricalDtype))
    color = color or next((name for name in groups if 1 < adata.obs[name].nunique() <= _MOST_GROUPS), None)
    figure, (left, right) = plt.subplots(1, 2, figsize=(11.5, 4), layout="constrained")
    pl.scree(adata, ax=left)
    pl.scores(adata, color, ax=right)
    figure.savefig(out, dpi=150)
    plt.close(figure)
    print(f"\nWrote {out}")


if __name__ == "__main__":
    main()
