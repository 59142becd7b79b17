"""Reading tables."""

from ._read_table import read_table

__all__ = ["read_table"]
