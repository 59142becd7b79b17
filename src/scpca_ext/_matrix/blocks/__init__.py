"""Dense and sparse blocks of rows, and their kernels."""
