import base64
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from importlib.resources import files
from io import BytesIO
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import cast

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine

from scpca_ext._util import log, parallel
from scpca_ext._util.docs import shared_parameters
from scpca_ext._util.replace import replacing
from scpca_ext._workflows.study import Study, versions

from ._sections import Findings, Section

_SIZES = {
    "wide": (8.0, 150),
    "narrow": (3.5, 220),
}  # Inches and dots per inch, for a laptop or paper and for a phone.
_MARK = '<meta name="generator" content="scpca_ext">'


@shared_parameters
def report(
    adata: AnnData,
    path: str | PathLike[str],
    *,
    batch_key: str | None = None,
    biology_key: str | None = None,
    n_jobs: int | None = None,
) -> None:
    """Write what a PCA shows as one HTML file, which opens offline and can be sent to a collaborator.

    It answers whether the components are batch, how many are signal and which genes drive them. It then shows
    quality, batch, any integration, variance, loadings, associations, samples and methods, as far as they apply.

    Parameters
    ----------
    adata
        With a PCA under the default key. It is not changed.
    path
        The file to write. Only an earlier report is replaced.
    batch_key
        The `obs` column of batches. Left out, that of :func:`~scpca_ext.tl.integrate`, or else the files.
    {biology_key, n_jobs}

    Examples
    --------
    >>> import tempfile, pathlib, scpca_ext as sx
    >>> adata = sx.datasets.bladder()
    >>> sx.tl.pca_svd(adata, 5)
    >>> sx.pl.report(adata, pathlib.Path(tempfile.mkdtemp(), "report.html"))
    """
    target = Path(path).expanduser()
    if target.exists():
        with target.open("rb") as earlier:
            if _MARK.encode() not in earlier.read(500):
                raise FileExistsError(
                    f"{target} exists, and is no report of this package. Choose another name."
                )
    with parallel.threads(n_jobs), replacing(target) as unfinished:
        unfinished.write_text(page(Findings(Study.of(adata, batch_key, biology_key))), "utf-8")


def _encoded(pixels: np.ndarray) -> str:
    plt.imsave(buffer := BytesIO(), pixels, format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def page(findings: Findings, keep: Callable[[Section, Figure], None] = lambda *_: None) -> str:
    """Draw each section and fill in the template. `keep` is shown each section with its wide figure."""
    from jinja2 import Environment, StrictUndefined

    def picture(section: Section, size: str) -> Future[str]:
        figure = section.draw(width=_SIZES[size][0], return_fig=True)
        try:
            # Laid out once here, it is not drawn twice for each file.
            figure.set_dpi(_SIZES[size][1])
            canvas = FigureCanvasAgg(figure)
            cast(LayoutEngine, figure.get_layout_engine()).execute(figure)
            figure.set_layout_engine(None)
            canvas.draw()
            encoded = helpers.submit(_encoded, np.array(canvas.buffer_rgba()))
            if size == "wide":
                keep(section, figure)
        finally:
            plt.close(figure)
        return encoded

    notes: dict[str, None] = {}  # Each plot is drawn twice, and says the same each time.
    # Matplotlib has one thread. Another reads the matrix for the last section meanwhile, and compresses pictures.
    with log.listening(notes.setdefault), ThreadPoolExecutor(2) as helpers:
        last = helpers.submit(copy_context().run, findings.samples)
        sections = chain(findings.sections(), filter(None, (future.result() for future in [last])))
        drawn = [(section, {size: picture(section, size) for size in _SIZES}) for section in sections]
        answers = findings.answers()
    for note in notes:
        log.notice(note)
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    )
    return template.render(
        study=findings.study, answers=answers, drawn=drawn, notes=notes, versions=versions()
    )
