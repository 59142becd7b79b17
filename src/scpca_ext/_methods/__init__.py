"""One file a method: matrices in, a frozen dataclass out."""
