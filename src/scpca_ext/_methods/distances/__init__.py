"""Distances between samples: PCoA and PERMANOVA."""
