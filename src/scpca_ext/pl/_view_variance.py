import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from scpca_ext import get
from scpca_ext._util.docs import shared_parameters

from ._figure import Drawn, finish
from ._heat import MOST_ANNOTATED, draw_shares


@shared_parameters
def view_variance(
    adata: AnnData,
    *,
    key: str = "mofa",
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw how much of each view each multi-omic factor explains: shared factors fill a column.

    Parameters
    ----------
    adata
        The AnnData or MuData of :func:`~scpca_ext.tl.multiomic_factors`.
    {key, ax, show, return_fig}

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
    texts = np.char.mod("%.1f%%" if len(numbers) <= MOST_ANNOTATED else "%.0f", 100 * values)
    panel = draw_shares(
        ax, values, texts, list(table.index), numbers, table.attrs["total"], values.max() or 1
    )
    stale = "" if table.attrs["current"] else " in the original fit"
    panel.set_title(f"Variance explained (%){stale}", fontsize="medium", loc="left")
    panel.set_xlabel("Factor; at the right, all together", fontsize="small")
    return finish([panel], given=ax, show=show, return_fig=return_fig)
