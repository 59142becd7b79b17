"""Each query's nearest points. `blocks.tiles` describes the layout and the bounds.

A candidate is one integer: its score, −(q·p − |p|²/2) on the grid, above its number. Less is nearer.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from scpca_ext._util.types import Array

from ._jit import kernel
from ._lanes import bits_above, load, multiply_add_pairs, store, trailing_zeros, zeros

# Unsigned positions spare numba its test for negative indices.
_0, _1 = np.uint64(0), np.uint64(1)
_NONE_PASS = 2**31 - 1


# Without reference counts, which would be a third of the time to compile.
@njit(fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False, no_cpython_wrapper=True)
def _measure(exact: Any, query: int, candidate: int) -> bool:
    """Give a candidate its place in the query's row of `found` and `squares`, if it has one."""
    points, queries, scale, slack, lengths, limits, found, squares = exact
    if -(candidate >> 32) <= limits[query]:
        return False
    point, square, last = np.uint32(candidate), scale - scale, np.uint64(found.shape[1] - 1)
    for column in range(np.uint64(points.shape[1])):
        difference = (queries[query, column] - points[point, column]) * scale
        square += difference * difference
    if not square < squares[query, last]:
        return False
    place = last
    while place and square < squares[query, place - _1]:
        squares[query, place], found[query, place] = squares[query, place - _1], found[query, place - _1]
        place -= _1
    squares[query, place], found[query, place] = square, point
    reach = np.sqrt(squares[query, last]) + slack
    limit = (lengths[query] - reach * reach) / 2 - 1 if squares[query, last] else _NONE_PASS
    if limit > limits[query]:
        limits[query] = limit
    return True


def _settle(exact: Any, candidates: Array) -> None:
    """Measure the candidates that are still in the running."""
    for query in range(np.uint64(len(candidates))):
        for place in range(candidates.shape[1]):
            _measure(exact, query, candidates[query, place])


settle = kernel(_settle, _nrt=False)


@cache
def scan(width: int) -> Callable[..., None]:
    """Compile the meeting of the tiles `starts[i]:starts[i + 1]` with the queries `asking[asks[i]:asks[i + 1]]`.

    Four queries meet a tile in the registers. A point that passes a query's limit joins its sorted `candidates`,
    and one that drops out of those is measured if it still passes. `gains` counts each query's new neighbours.
    """

    def scan(index: Any, asks: Array, asking: Array, rough: Any, exact: Any, gains: Array) -> None:
        tiles, ids, starts, rim = index
        codes, own, candidates, sums = rough
        slack, lengths, limits, found = exact[3:7]
        like, n_pairs, last = zeros(tiles, width), np.uint64(codes.shape[1]), np.uint64(found.shape[1] - 1)
        for part in range(len(starts) - 1):
            for at in range(asks[part], asks[part + 1], 4):
                spare = asks[part + 1] - 1 - at
                a, b = asking[at], asking[at + (spare > 0)]
                c, d = asking[at + 2 * (spare > 1)], asking[at + 3 * (spare > 2)]
                wanted = -1 if spare > 2 else (1 << width * (spare + 1)) - 1
                for tile in range(starts[part], starts[part + 1]):
                    row = np.uint64(tile) * (n_pairs + _1)
                    of_a = of_b = of_c = of_d = load(tiles, row + n_pairs, like)
                    for pair in range(n_pairs):
                        term = load(tiles, row + pair, like)
                        of_a = multiply_add_pairs(of_a, codes[a, pair], term)
                        of_b = multiply_add_pairs(of_b, codes[b, pair], term)
                        of_c = multiply_add_pairs(of_c, codes[c, pair], term)
                        of_d = multiply_add_pairs(of_d, codes[d, pair], term)
                    passed = wanted & (
                        bits_above(of_a, limits[a])
                        | bits_above(of_b, limits[b]) << width
                        | bits_above(of_c, limits[c]) << 2 * width
                        | bits_above(of_d, limits[d]) << 3 * width
                    )
                    store(sums, 0, of_a), store(sums, 1, of_b), store(sums, 2, of_c), store(sums, 3, of_d)
                    while passed:
                        bit = trailing_zeros(passed)
                        passed &= passed - 1
                        which, lane = np.uint64(bit // width), np.uint64(bit % width)
                        query = np.uint64(asking[np.uint64(at) + which])
                        point = ids[np.uint64(tile), lane]
                        if point == own[query]:
                            continue
                        candidate = -np.int64(sums[which, lane]) << 32 | np.int64(point)
                        # On the rim, the grid understates distances.
                        if -2 * tiles[row + n_pairs, lane] < rim and lengths[query] < rim:
                            gains[query] += candidate < candidates[query, last]
                            for place in range(np.uint64(candidates.shape[1])):
                                other = candidates[query, place]
                                candidates[query, place], candidate = (
                                    min(other, candidate),
                                    max(other, candidate),
                                )
                            square = lengths[query] + 2.0 * (candidates[query, last] >> 32)
                            reach = np.sqrt(square + 2) + 2 * slack
                            limits[query] = max(limits[query], (lengths[query] - reach * reach) / 2 - 1)
                        if -(candidate >> 32) > limits[query]:
                            gains[query] += _measure(exact, query, candidate)

    return kernel(scan, _nrt=False)
