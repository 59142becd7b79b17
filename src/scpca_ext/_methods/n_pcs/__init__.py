"""How many components are signal."""
