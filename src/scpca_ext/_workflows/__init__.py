"""Read from an AnnData, then compute: what tools, tables and plots share."""
