"""Write the calibration table of parallel analysis: `python -m benchmarks.calibration`."""

from collections.abc import Iterable

import numpy as np
from anndata import AnnData

import scpca_ext as sx

from .harness import table_line, write_table
from .planted import depth_only, low_rank

METHODS = ["edge", "permute", "gaussian", "signflip"]
SHAPES = {"tall": (1500, 300), "wide": (100, 2000), "small": (40, 60)}
TESTED = 25


def row(name: str, cases: Iterable[tuple[np.ndarray, int]]) -> list[str]:
    errors = []
    for matrix, rank in cases:
        adata = AnnData(matrix)
        for method in METHODS:
            sx.tl.parallel_analysis(adata, TESTED, method=method, key_added=method)
        errors.append([adata.uns[method]["rank"] - rank for method in METHODS])
    return [name, *(f"{np.mean(e == 0):.0%} ({e.min():+d} to {e.max():+d})" for e in np.transpose(errors))]


def main() -> None:
    rows = []
    for kind, shape in SHAPES.items():
        for noise, spread in {"equal": 0, "unequal": 0.4}.items():
            cases = ((low_rank(shape, run % 11, spread, run), run % 11) for run in range(44))
            rows.append(row(f"{kind}, {shape[0]} x {shape[1]}, {noise} noise", cases))
    for kind, dispersion in {"Poisson": 0, "overdispersed": 0.5}.items():
        cases = ((depth_only((1500, 800), 0.3 + 0.04 * run, dispersion, run), 0) for run in range(12))
        rows.append(row(f"{kind} counts, 1500 x 800, depth only", cases))
    print(*map(table_line, rows), sep="\n")
    write_table("calibration", ["data", *METHODS], rows)


if __name__ == "__main__":
    main()
