"""Kernels that add chosen rows to their groups' rows of `out`, in the order given."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel


@kernel
def add_sparse(indptr: Array, indices: Array, data: Array, rows: Array, groups: Array, out: Array) -> bool:
    """Stop with `False` at an unsigned index that is out of range. Checking here saves a pass over the indices."""
    n_columns = np.uint64(out.shape[1])
    for row in rows:
        sums = out[groups[row]]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint64(indices[at])
            if column >= n_columns:
                return False
            sums[column] += data[at]
    return True


@kernel
def add_dense(values: Array, rows: Array, groups: Array, out: Array) -> None:
    """Add whole rows."""
    for row in rows:
        sums, own = out[groups[row]], values[row]
        for column in range(len(own)):
            sums[column] += own[column]
