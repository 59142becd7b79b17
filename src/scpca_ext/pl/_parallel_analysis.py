import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters

from ._figure import BLUE, GREY, RED, Drawn, finish, panels
from ._legend import Legend, add_legend
from ._panel import set_title
from ._scree import CURVE_SIZE, component_axes, log_ticks


@shared_parameters
def parallel_analysis(
    adata: AnnData,
    *,
    key: str = "pca",
    log: bool = True,
    n_jobs: int | None = None,
    width: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the standardised components' variances against what noise reaches.

    The numbers are those of :func:`~scpca_ext.get.parallel_analysis`.

    Parameters
    ----------
    {adata}
    key
        The PCA, or the `key_added` of a parallel analysis.
    log
        Use a logarithmic scale, which shows where the curves cross.
    {n_jobs, width, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200)
    >>> sx.tl.parallel_analysis(adata, 20)
    >>> ax = sx.pl.parallel_analysis(adata, show=False)
    """
    table = get.parallel_analysis(adata, key=key, n_jobs=n_jobs)
    facts = table.attrs
    [panel] = panels(ax, [CURVE_SIZE[0]], CURVE_SIZE[1], width=width)
    component_axes(panel, len(table))
    shown = table.where((table > 0) & np.isfinite(table))
    for part, color, name in [
        (shown[: facts["rank"]], BLUE, "above noise"),
        (shown[facts["rank"] :], GREY, "not kept"),
    ]:
        if len(part):
            panel.plot(part["observed"], "o", color=color, markersize=3, label=name)
    panel.plot(
        shown["threshold"],
        color=RED,
        linewidth=1.2,
        label=f"noise ({facts['method']}, quantile {facts['quantile']:g})",
    )
    panel.set_ylabel("Variance, standardised features")
    if log:
        log_ticks(panel, "{x:g}")
    stored = f"\nKeep {facts['n_pcs']} of the stored components" * (facts["n_pcs"] != facts["rank"])
    add_legend(panel, Legend(*panel.get_legend_handles_labels()), "above")
    set_title(panel, facts["summary"].capitalize() + stored, loc="left")
    return finish([panel], "parallel_analysis", given=ax, show=show, return_fig=return_fig)
