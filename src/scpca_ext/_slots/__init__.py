"""The only code that knows AnnData keys: it reads inputs, writes results, and stores and loads models."""
