"""Logging, progress, threads, limits and argument checks."""
