"""Covariates, and the tests and resampling on them."""
