"""Integration of scores across batches. docs/integration.md gives the model."""
