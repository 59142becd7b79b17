import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters

from ._figure import Drawn, finish
from ._heat import draw_shares
from ._panel import set_note, set_title


@shared_parameters
def view_variance(
    adata: AnnData,
    *,
    key: str = "mofa",
    width: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw how much of each view each multi-omic factor explains: shared factors fill a column.

    Parameters
    ----------
    adata
        The AnnData or MuData of :func:`~scpca_ext.tl.multiomic_factors`.
    {key, width, ax, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.bladder()
    >>> adata.var["half"] = ["first", "second"] * 1000
    >>> sx.tl.multiomic_factors(adata, 3, view_key="half")
    >>> ax = sx.pl.view_variance(adata, show=False)
    """
    table = get.view_variance(adata, key=key)
    values = table.to_numpy()
    numbers = [str(i + 1) for i in range(table.shape[1])]
    wordings = [np.char.mod(form, 100 * values) for form in ("%.1f%%", "%.1f", "%.0f")]
    top = values.max() or 1
    panel = draw_shares(ax, values, wordings, list(table.index), numbers, table.attrs["total"], top, width)
    stale = "" if table.attrs["current"] else " in the original fit"
    set_title(panel, f"Variance explained (%){stale}", loc="left")
    set_note(panel, "Factor; at the right, all together")
    return finish([panel], "view_variance", given=ax, show=show, return_fig=return_fig)
