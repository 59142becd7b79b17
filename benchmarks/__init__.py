"""Timings beside the peers. Run `python -m benchmarks --help` from the repository's root."""
