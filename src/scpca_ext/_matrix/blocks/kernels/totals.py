"""Kernels that add chosen rows to their groups' rows of `out`."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel


@kernel
def add_sparse(indptr: Array, indices: Array, data: Array, rows: Array, groups: Array, out: Array) -> bool:
    """Stop with `False` at an unsigned index that is out of range. Checking here saves a pass over the indices."""
    n_columns = np.uint64(out.shape[1])
    starts, stops = indptr[rows].astype(np.uint64), indptr[rows + 1].astype(np.uint64)
    lengths = stops - starts
    # A group's rows are scattered. Reading four at once overlaps the waits for memory, and saves a third.
    for first in range(0, len(rows) - 3, 4):
        four = slice(first, first + 4)
        (a, b, c, d), shared, codes = starts[four], lengths[four].min(), groups[rows[four]]
        p, q, r, s = out[codes[0]], out[codes[1]], out[codes[2]], out[codes[3]]
        for at in range(shared):
            w, x = np.uint64(indices[a + at]), np.uint64(indices[b + at])
            y, z = np.uint64(indices[c + at]), np.uint64(indices[d + at])
            if w >= n_columns or x >= n_columns or y >= n_columns or z >= n_columns:
                return False
            p[w] += data[a + at]
            q[x] += data[b + at]
            r[y] += data[c + at]
            s[z] += data[d + at]
        starts[four] += shared
    for place, row in enumerate(rows):
        sums = out[groups[row]]
        for at in range(starts[place], stops[place]):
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
