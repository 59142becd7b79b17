"""Reading tables. The target is at most 1.5 times the time of a bare `pandas.read_csv`."""

from functools import partial

import numpy as np
import pandas as pd

import scpca_ext as sx

from .disk import FOLDER
from .harness import Case, Trial


def read(kind: str) -> Trial:
    random = np.random.default_rng(0)
    path = FOLDER / f"{kind}.csv"
    values = random.negative_binomial(1, 0.02, (20_000, 500))
    if kind == "decimals":
        values = np.where(
            random.random(values.shape) < 0.05, np.nan, random.normal(20, 3, values.shape).round(4)
        )
    FOLDER.mkdir(exist_ok=True)
    pd.DataFrame(values).add_prefix("sample").add_prefix("gene", axis=0).to_csv(path)
    peers = {"`pandas.read_csv`": partial(pd.read_csv, path, index_col=0)}
    return Trial(
        partial(sx.io.read_table, path),
        peers,
        lambda a, table: np.nanmax(np.abs(a.X.T - table)),
        0,
        path.stat().st_size,
    )


CASES = [
    Case(f"`read_table`, 20k x 500 {kind}", 1 / 1.5, partial(read, kind)) for kind in ("counts", "decimals")
]
