"""Factors shared among omics."""
