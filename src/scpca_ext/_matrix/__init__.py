"""The only code that knows how a matrix is stored.

A `Source` is a matrix as row blocks. An `Operator` is a source that has been centred and scaled
without being formed, and offers the products that solvers need. Other layers import from here alone.
"""

from .blocks import skinny
from .blocks.canonical import EXACT_IN_FLOAT32
from .blocks.protocol import Block
from .design import Design, dense, least_squares
from .operator import Operator
from .reductions.groups import Scatter, group_scatters
from .reductions.pairs import Overlaps, within_group_sums
from .source import Source
from .sources.damage import reading
from .sources.files import FileMatrix, MatrixFile, open_root
from .sources.shuffle import shuffled_columns
from .sources.storage import as_source, is_in_memory
from .standardize import CONSTANT, Recipe, Scaling, project_rows, standardize
from .steps.missing import (
    fill_missing,
    fill_with_means,
    missing_and_product,
    missing_counts,
    missing_indicator,
)
from .steps.shift import centred_layout, sparse_if_cheaper
from .steps.values import Survey, dense_pieces, map_dense, map_values, row_sums, survey, to_array

__all__ = [
    "CONSTANT",
    "EXACT_IN_FLOAT32",
    "Block",
    "Design",
    "FileMatrix",
    "MatrixFile",
    "Operator",
    "Overlaps",
    "Recipe",
    "Scaling",
    "Scatter",
    "Source",
    "Survey",
    "as_source",
    "centred_layout",
    "dense",
    "dense_pieces",
    "fill_missing",
    "fill_with_means",
    "group_scatters",
    "is_in_memory",
    "least_squares",
    "map_dense",
    "map_values",
    "missing_and_product",
    "missing_counts",
    "missing_indicator",
    "open_root",
    "project_rows",
    "reading",
    "row_sums",
    "shuffled_columns",
    "skinny",
    "sparse_if_cheaper",
    "standardize",
    "survey",
    "to_array",
    "within_group_sums",
]
