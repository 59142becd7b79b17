"""Kernels that undo the filters of a file format."""

import numpy as np

from scpca_ext._util.types import Array

from ._jit import kernel


@kernel
def unshuffle(planes: Array, first: int, out: Array) -> None:
    """Rebuild unsigned little-endian values, from `first` on. Row k of `planes` has the k-th byte of each."""
    low, high = planes[0, first:], planes[min(1, len(planes) - 1), first:]
    for at in range(len(out)):  # With one byte a value, the shift leaves nothing of `high`.
        out[at] = low[at] | np.uint16(high[at]) << np.uint8(8)
    for byte in range(2, len(planes)):
        plane, shift, bits = planes[byte, first:], np.uint8(8 * byte), np.uint8(0)
        for at in range(len(out)):
            bits |= plane[at]
        if bits:  # Counts and the indices of genes seldom need more than two bytes.
            for at in range(len(out)):
                out[at] |= out.dtype.type(plane[at]) << shift


@kernel
def hash_strings(heaps: Array, bounds: Array, in_heap: Array, references: Array) -> int:
    """Hash strings that lie in HDF5's heaps. Unlike other kernels, this checks its input, and gives 0 if it is odd.

    Heap h is `heaps[bounds[h]:bounds[h + 1]]`, in words of 8 bytes: two of its own, and then for each object its
    number, its size and its bytes. A row of `references` starts with a string's size, and ends with its number.
    """
    firsts = np.zeros(len(heaps), np.int32)  # Object k of heap h starts at the word `firsts[bounds[h] + k]`.
    for heap in range(len(bounds) - 1):
        at, stop = bounds[heap] + 2, bounds[heap + 1]
        while at + 2 <= stop:
            slot, size = bounds[heap] + (heaps[at] & 0xFFFF), heaps[at + 1]
            if slot == bounds[heap] or slot >= stop or size < 0 or size > 8 * (stop - at - 2):
                break  # The free space at its end has the number 0.
            firsts[slot] = at + 2
            at += 2 + (size + 7) // 8
    state = np.uint64(1)
    for string in range(len(references)):
        size, slot = np.int64(references[string, 0]), bounds[in_heap[string]] + references[string, 3]
        if size and (
            slot >= bounds[in_heap[string] + 1] or not firsts[slot] or heaps[firsts[slot] - 1] != size
        ):
            return 0
        for word in range(-1, (size + 7) // 8):
            padding = max(0, int(8 * word + 8 - size))
            value = size if word < 0 else heaps[firsts[slot] + word] << 8 * padding
            state = (state ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)  # Odd, so no bit is lost.
            state ^= state >> np.uint64(32)
    return np.int64(state)  # type: ignore[return-value]
