"""Parameter descriptions that many public functions share, written once."""

import re
from collections.abc import Callable
from textwrap import indent
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = {
    "adata": "Annotated matrix of samples x features.",
    "layer": "The layer to use in place of `X`.",
    "mask_var": (
        "The features to use: a boolean `var` column, a boolean array, or a Series aligned by name.\n"
        "Left out, `highly_variable` if present; `None`, all."
    ),
    "normalize": (
        "Start from raw counts: `'log'` (as `sc.pp.normalize_total` and `sc.pp.log1p`), `'pearson'` residuals,\n"
        "`'shifted_clr'`, `'tfidf'` for ATAC peaks, or DESeq2's `'vst'` for bulk and pseudobulk samples. The matrix\n"
        "itself is not changed."
    ),
    "target_sum": "The total that each cell is scaled to. By default the median for `'log'`, and 10,000 for `'tfidf'`.",
    "n_top_genes": (
        "Choose this many variable genes, among those of `mask_var` if that is given. Under the default key, they\n"
        "are marked in `var['highly_variable']`."
    ),
    "use_raw": "Read `raw.X`, with its own genes.",
    "mask_obs": (
        "The samples to fit on: a boolean `obs` column, a boolean array, or a Series aligned by name. All\n"
        "samples get scores."
    ),
    "described_cells": (
        "The samples to describe, as a mask or a boolean `obs` column. Left out, those that the embedding was\n"
        "fitted on; `None`, all."
    ),
    "key": "The embedding: a method's name (`'pca'`), a `key_added`, or any key of `obsm`.",
    "key_added": "Store the result under this key, in every slot, in place of the default keys.",
    "gene_symbols": (
        "A `var` column with the names to show in place of `var_names`. If those are Ensembl ids, a usual column\n"
        "of symbols is found."
    ),
    "matched_gene_symbols": (
        "The `var` column of symbols. By default `var_names` and the usual columns of symbols and ids are tried."
    ),
    "gene_sets": (
        "A dict from each set's name to its genes; a table with the columns `source`, `target` and, if wanted,\n"
        "`weight`, as in decoupler; the path of a GMT file; or the names of boolean `var` columns."
    ),
    "sample_key": "The `obs` column of independent units, such as donors.",
    "found_sample_key": (
        "The `obs` column of independent units, such as donors. Left out, one is found by its name, or by its\n"
        "having many rows in each level and several levels in each tested group. `None` takes every row as\n"
        "independent."
    ),
    "batch_key": "The `obs` column of batches. It is always read as labels, even if coded 1, 2, 3.",
    "batch_keys": (
        "The `obs` column of batches, always read as labels. Of several, each is checked, and the worst is reported."
    ),
    "biology_key": "The `obs` column of cell types or groups, as labels or numbers.",
    "passed_n_pcs": "How many components to judge: those you pass on. By default all, as in `sc.pp.neighbors`.",
    "corrected": (
        "A layer from :func:`~scpca_ext.pp.correct_batch`: it and its input each get a PCA like the stored one,\n"
        "unless such a fit is stored already. Or an embedding, such as Harmony's, to compare with `key`."
    ),
    "n_permutations": "The most permutations to use. If the design has no more, all are used and p is exact.",
    "metric": (
        "`'braycurtis'`, `'jaccard'` (presence and absence), `'jaccard_quantitative'`, `'ibs'` (genotypes 0, 1, 2\n"
        "or NaN), `'hellinger'`, `'aitchison'`, any metric of SciPy's `cdist`, or a function of two rows."
    ),
    "obsp_key": "Use this full matrix of distances in `obsp`, in place of a metric.",
    "use_rep": "Measure distances in this embedding, in place of the features.",
    "n_pcs": "How many of the embedding's leading components to use.",
    "proportions": "Divide each sample by its total first, so that sequencing depth does not count.",
    "pseudocount": (
        "Added before the logarithm of `'aitchison'`. By default 0 if there are no zeros, 1 for counts, and else\n"
        "half the smallest positive value."
    ),
    "study": "Samples x genes with raw counts, as :func:`~scpca_ext.pp.pseudobulk` gives them.",
    "condition_key": "The `obs` column of the condition, as labels or numbers.",
    "cell_types": (
        "The `obs` column of cell types. Left out, the one given to `pp.pseudobulk`; `None` takes all rows together."
    ),
    "donor_key": (
        "The `obs` column of donors. Whole donors are permuted, or their samples among themselves if the variable\n"
        "differs within them. Left out, a column named like donor or patient, or else the first that was summed by.\n"
        "`None` takes every row as independent."
    ),
    "n_genes_by_type": "The number of variable genes to choose in each cell type.",
    "rng": "Seed or generator.",
    "n_jobs": (
        "Number of threads, which does not change the result beyond rounding. By default, the cores this process\n"
        "may use, within `sc.settings.n_jobs` if you have set it."
    ),
    "copy": "Return a changed copy and leave `adata` as it is.",
    "size": "Marker area in points². By default, it shrinks with the number of samples.",
    "gene_raw": (
        "Colour features by `raw`. By default it is used if it is there, as in Scanpy, unless `layer` is given or the\n"
        "embedding was fitted from counts: then the colours are the values that the fit normalised."
    ),
    "controls": (
        "Any of `label`, `ellipse`, `shape`, `groups`, `palette`, `cmap`, `title`, `legend_loc` and `alpha`, as in\n"
        ":func:`~scpca_ext.pl.scores`."
    ),
    "width": "Of the figure in inches, such as 3.5 or 7.2. Panels, legends and text are fitted to it, for print.",
    "ax": "Draw here, in place of a new figure.",
    "show": "Show the figure and return nothing. By default as Scanpy does, unless axes are given.",
    "return_fig": "Return the figure in place of the axes, without showing it.",
}
_VARIANTS = {
    "study": "adata",
    "condition_key": "biology_key",
    "cell_types": "groupby",
    "donor_key": "sample_key",
    "n_genes_by_type": "n_top_genes",
    "gene_raw": "use_raw",
    "described_cells": "mask_obs",
    "matched_gene_symbols": "gene_symbols",
    "found_sample_key": "sample_key",
    "batch_keys": "batch_key",
    "passed_n_pcs": "n_pcs",
}


def shared_parameters(function: F) -> F:
    """Expand each docstring line such as `{layer, mask_var}` into those parameters' entries."""

    def entries(match: re.Match[str]) -> str:
        names = match[2].split(", ")
        return indent(
            "\n".join(f"{_VARIANTS.get(name, name)}\n{indent(_SHARED[name], '    ')}" for name in names),
            match[1],
        )

    if function.__doc__:
        function.__doc__ = re.sub(r"^( *)\{([a-z_, ]+)\}$", entries, function.__doc__, flags=re.MULTILINE)
    return function
