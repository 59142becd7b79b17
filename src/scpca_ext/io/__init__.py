"""Reading tables, and opening files that are too large to read."""

from ._open_files import open_files
from ._read_table import read_table
from ._results import open_results, save_results

__all__ = ["open_files", "open_results", "read_table", "save_results"]
