"""The numbers behind the plots of how many components to keep."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scpca_ext._methods.n_pcs.scree_rules import NoChoiceError
from scpca_ext._slots.embedding import read_embedding
from scpca_ext._util import parallel
from scpca_ext._workflows.n_pcs import RULES, choose
from scpca_ext._workflows.parallel_analysis import current_parallel, describe, stored_parallel


def noise_table(adata: AnnData, key: str) -> pd.DataFrame:
    """Tabulate a current parallel analysis, with its conclusion in `attrs`."""
    with parallel.threads(None):
        result = current_parallel(adata, key)
    table = pd.DataFrame({name: result[name] for name in ("observed", "threshold")})
    table.index = pd.Index(np.arange(1, len(table) + 1))
    table.attrs = {
        "rank": int(result["rank"]),
        "n_pcs": int(result["n_pcs"]),
        "summary": describe(result),
        **result["params"],
    }
    return table


def scree_marks(adata: AnnData, key: str, rules: bool | Sequence[str]) -> dict[str, int | None]:
    """Give the stored choice and each requested rule's number, or `None` where a rule has none."""
    is_pca = read_embedding(adata, key).method == "pca"
    stored = stored_parallel(adata, key) if is_pca else None
    marks: dict[str, int | None] = {"parallel": int(stored["n_pcs"]) or None} if stored else {}
    everything = RULES[:-1] if is_pca else ("elbow", "cumulative")
    for rule in everything if rules is True else [rules] if isinstance(rules, str) else rules or ():
        try:
            with parallel.threads(None):
                marks[rule] = marks[rule] if rule in marks else choose(adata, rule, key)
        except NoChoiceError:
            marks[rule] = None
    return marks
