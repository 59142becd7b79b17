from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from scpca_ext._util import parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._workflows.before_after import before_and_after

from ._batch_view import BatchView, batch_colors
from ._figure import Drawn, bands, finish, new_figure


@shared_parameters
def before_after(
    adata: AnnData,
    batch_key: str | Sequence[str],
    color: str | Sequence[str] | None = None,
    *,
    corrected: str = "corrected",
    key: str = "pca",
    components: Sequence[int] | None = None,
    n_pcs: int | None = None,
    sample_key: str | None = None,
    size: float | None = None,
    n_jobs: int | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw :func:`batch_first_pca` before and after a correction.

    A correction that protects a column sets its groups apart even if they are alike, so no R² is shown for it
    afterwards. The verdicts are those of :func:`~scpca_ext.get.before_after`.

    Parameters
    ----------
    {adata, batch_keys}
    color
        The biology: `obs` columns, one panel each.
    {corrected, key}
    components
        The two axes, numbered from 1. By default the first two, or the first and the one that batch explains most.
    {passed_n_pcs, sample_key, size, n_jobs, show, return_fig}

    Examples
    --------
    >>> import scpca_ext as sx
    >>> adata = sx.datasets.simulate_cells(500, 200, batch_effect=1)
    >>> adata.X = adata.X.log1p()
    >>> sx.pp.correct_batch(adata, "batch", keep="cell_type")
    >>> figure = sx.pl.before_after(adata, "batch", "cell_type", return_fig=True)
    """
    batches, colors = batch_colors(adata, batch_key, color, fit_key=key)
    with parallel.threads(n_jobs):
        sides = before_and_after(adata, corrected, key)
        options: dict[str, Any] = {"components": components, "n_pcs": n_pcs, "sample_key": sample_key}
        views = [
            BatchView.of(s.adata, batches, colors, s.key, protected=s.protected, **options) for s in sides
        ]
    heights = [sum(view.size()[1]) for view in views]
    halves = bands(new_figure(views[0].size()[0], sum(heights)), heights)
    drawn = [
        ax
        for view, half, when in zip(views, halves, ("Before: ", "After: "), strict=True)
        for ax in view.draw(half, size, when)
    ]
    return finish(drawn, given=None, show=show, return_fig=return_fig)
