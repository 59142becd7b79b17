from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext._util import log, parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.types import DEFAULT, Default, SampleKey, Seed
from scpca_ext._workflows import sample_pca as workflow
from scpca_ext.get._colors import sample_values
from scpca_ext.get._marks import sample_groups

from ._figure import Drawn, Page, finish, given_panels
from ._look import MARKERS, Controls, looks_of
from ._panel import panel_of, set_title
from ._points import draw_scores
from ._scatter_layout import sharing_band, sharing_width, shows_key


@shared_parameters
def sample_pca(
    adata: AnnData,
    biology_key: str,
    *,
    batch_key: str | None = None,
    groupby: str | Default | None = DEFAULT,
    sample_key: SampleKey = DEFAULT,
    n_top_genes: int = 500,
    layer: str | None = None,
    n_permutations: int = 999,
    rng: Seed = 0,
    n_jobs: int | None = None,
    size: float | None = None,
    width: float | None = None,
    axes: Sequence[Axes] | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **controls: Unpack[Controls],
) -> Drawn:
    """Draw a PCA of the samples of each cell type, with what the condition and the batch explain in each.

    Colour is the condition and shape is the batch, if there are at most 12. Outliers are named. The numbers
    are `r2` and `padj` of :func:`~scpca_ext.get.sample_pca`.

    Parameters
    ----------
    {study, condition_key, batch_key, cell_types, donor_key, n_genes_by_type, layer}
    {n_permutations, rng, n_jobs, size, width}
    axes
        Draw here, in place of a new figure: one for each cell type.
    {show, return_fig, controls}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> cells = sx.datasets.simulate_cells(3000, 300, n_types=2, n_donors=12)
    >>> bulk = sx.pp.pseudobulk(cells, "donor", "cell_type")
    >>> bulk.obs["disease"] = bulk.obs["donor"].cat.codes < 6
    >>> len(sx.pl.sample_pca(bulk, "disease", batch_key="batch", show=False))
    2
    """
    with parallel.threads(n_jobs):
        result = workflow.sample_pca(
            adata, biology_key, batch_key, groupby, sample_key, n_top_genes, layer, n_permutations, rng
        )
    if batch_key is not None and sample_groups(adata, batch_key).nunique() <= len(MARKERS):
        controls.setdefault("shape", batch_key)
    names_outliers = controls.get("label") is None
    if names_outliers:
        controls["label"] = list(adata.obs_names[result.samples.index[result.samples["outlier"]]])
    [look] = looks_of(adata, [sample_values(adata, biology_key)], "pca", size=size, **controls)
    tests = result.table[result.table["variable"] == biology_key]
    untestable = tests["group"][tests["note"] != ""].tolist() if (tests["note"] == "").any() else []
    groups = [pair for pair in result.samples.groupby("group", sort=False) if pair[0] not in untestable]
    listed = f"Not drawn, as {biology_key} cannot be tested: {', '.join(untestable)}." * bool(untestable)
    if listed:
        log.notice(listed)
    if axes is None:
        page = Page.of(width, max(sharing_width(len(groups)), 3.5))
        heading = f"{_heading(result, len(groups))} {listed}".strip() if look.title is None else look.title
        n_lines = 1 + result.table["variable"].nunique()
        [drawn] = page.open(sharing_band(page, look, len(groups), title_lines=n_lines, title=heading))
    else:
        drawn = given_panels(axes, len(groups), width)
    for panel, (group, samples) in zip(drawn, groups, strict=True):
        own = look.of_rows(samples.index.to_numpy())
        sizes = f"n={len(samples)}"
        if "n_cells" in samples:
            cells = samples["n_cells"].to_numpy()
            own = replace(own, areas=0.3 + 1.5 * cells / cells.max())
            sizes += f", {cells.min():,.0f} to {cells.max():,.0f} cells"
        if result.groupby:  # The panel's title names the type already.
            own = replace(own, names=own.names.map(lambda name, end=f"_{group}": name.removesuffix(end)))
        draw_scores(panel, _scores(samples), own, with_key=shows_key(look, panel, drawn, axes))
        tests = result.table[result.table["group"] == group]
        lines = [f"{group}, {sizes}", *map(_finding, tests.itertuples())]
        panel.set(xticks=[], yticks=[])  # The scale differs from type to type, and the room is needed.
        set_title(panel, "\n".join(lines), fontsize=panel_of(panel).small)
    return finish(drawn, "sample_pca", given=axes, show=show, return_fig=return_fig)


def _scores(samples: pd.DataFrame) -> pd.DataFrame:
    table = samples[[name for name in ("PC1", "PC2") if name in samples]]
    table.attrs["labels"] = [f"{name} ({samples[f'{name}_variance_ratio'].iloc[0]:.1%})" for name in table]
    return table


def _heading(result: workflow.SamplePca, n_groups: int) -> str:
    table = result.table
    variables = table["variable"].unique()
    beyond = f" by {' and '.join(variables)}, each beyond the other" if len(variables) > 1 else ""
    over = next(filter(None, table["sample_key"]), "sample")
    dots = " Larger dots hold more cells." * ("n_cells" in result.samples)
    return f"Variance explained{beyond}. Tested by {over}{'; p adjusted over types' * (n_groups > 1)}.{dots}"


def _finding(test: Any) -> str:
    if np.isnan(test.r2_alone):
        return f"{test.variable}: not testable"
    if np.isnan(test.r2):
        return f"{test.variable} {test.r2_alone:.0%}, confounded"
    evidence = "too few to test" if test.note else f"p={test.padj:.2g}"
    return f"{test.variable} {test.r2:.0%}, {evidence}"
