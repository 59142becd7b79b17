"""The only code that knows how a matrix is stored.

A `Source` is a matrix as row blocks. An `Operator` is a source that has been centred and scaled
without being formed, and offers the products that solvers need.
"""

from .design import Design
from .operator import Operator
from .source import Source
from .sources.shuffle import shuffled_columns
from .sources.storage import as_source
from .standardize import Recipe, Scaling, project_rows, standardize
from .steps.shift import centred_layout

__all__ = [
    "Design",
    "Operator",
    "Recipe",
    "Scaling",
    "Source",
    "as_source",
    "centred_layout",
    "project_rows",
    "shuffled_columns",
    "standardize",
]
