"""Where blocks come from: memory, files and dask."""
