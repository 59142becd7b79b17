"""Kernels that add chosen rows to their groups' rows of `out`."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel


@kernel
def add_sparse(indptr: Array, indices: Array, data: Array, rows: Array, groups: Array, out: Array) -> bool:
    """Stop with `False` at an unsigned index that is out of range. Checking here saves a pass over the indices."""
    n_columns = np.uint64(out.shape[1])
    starts, stops = indptr[rows].astype(np.uint64), indptr[rows + 1].astype(np.uint64)
    lengths, codes = stops - starts, groups[rows]
    # A group's rows are scattered. Reading four at once, as far as the shortest goes, overlaps the waits
    # for memory. Their ends follow at once, while the CPU is still fetching ahead in them.
    for i in range(0, len(rows), 4):
        shared = np.uint64(0)
        if i + 4 <= len(rows):
            shared = min(lengths[i], lengths[i + 1], lengths[i + 2], lengths[i + 3])
            a, b, c, d = starts[i], starts[i + 1], starts[i + 2], starts[i + 3]
            p, q, r, s = out[codes[i]], out[codes[i + 1]], out[codes[i + 2]], out[codes[i + 3]]
            for at in range(shared):
                w, x = np.uint64(indices[a + at]), np.uint64(indices[b + at])
                y, z = np.uint64(indices[c + at]), np.uint64(indices[d + at])
                if w >= n_columns or x >= n_columns or y >= n_columns or z >= n_columns:
                    return False
                p[w] += data[a + at]
                q[x] += data[b + at]
                r[y] += data[c + at]
                s[z] += data[d + at]
        for k in range(i, min(i + 4, len(rows))):
            sums = out[codes[k]]
            for at in range(starts[k] + shared, stops[k]):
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
