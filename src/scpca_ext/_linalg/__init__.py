"""Solvers over the matrix layer, the choice among them, and the sign rule."""
