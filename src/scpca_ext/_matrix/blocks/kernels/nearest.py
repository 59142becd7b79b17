"""Each query's nearest points. `blocks.tiles` describes the layout and the bounds.

A gap is half a squared distance on the grid. A point is in the running while its gap is under the query's limit.
A candidate is one integer: its gap above its number.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from scpca_ext._util.types import Array

from ._jit import kernel
from ._lanes import add, bits_above, filled, load, multiply_add_pairs, store, trailing_zeros, zeros

_1 = np.uint64(1)  # Unsigned positions spare numba its test for negative indices.
_PADDING = 2**32 - 1


# No array is made here, so numba's counting of references is left out: it would slow each call.
@njit(fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False, no_cpython_wrapper=True)
def _measure(exact: Any, query: int, candidate: int) -> bool:
    """Give a candidate its place in the query's row of `found` and `squares`, if it has one."""
    points, queries, scale, slack, limits, found, squares = exact
    if candidate >> 32 >= limits[query]:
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
    # Nothing beats a row of copies, so further copies need not be measured.
    limit = (np.sqrt(squares[query, last]) + slack) ** 2 / 2 + 1 if squares[query, last] else -2
    limits[query] = min(limits[query], limit)
    return True


def _settle(exact: Any, candidates: Array, start: int, stop: int) -> None:
    """Measure the candidates of some queries that are still in the running."""
    for query in range(np.uint64(start), np.uint64(stop)):
        for place in range(candidates.shape[1]):
            _measure(exact, query, candidates[query, place])


settle = kernel(_settle, _nrt=False)


@cache
def scan(width: int) -> Callable[..., None]:
    """Compile the meeting of the tiles `starts[i]:starts[i + 1]` with the queries `asking[asks[i]:asks[i + 1]]`.

    Four queries meet a tile in the registers. A point in the running joins the query's sorted `candidates`, and one
    that drops out of those is measured if it still is. `gains` counts each query's new neighbours. With two sides,
    the queries are the points in the order of the tiles, and each gap serves both of its ends.
    """

    def scan(
        index: Any, asks: Array, asking: Array, n_sides: int, rough: Any, exact: Any, gains: Array
    ) -> None:
        tiles, ids, starts, rim = index
        codes, halves, own, candidates, gaps = rough
        slack, limits, found = exact[3:6]
        like, n_pairs, last = zeros(tiles, width), np.uint64(codes.shape[1]), np.uint64(found.shape[1] - 1)
        for part in range(len(starts) - 1):
            for at in range(asks[part], asks[part + 1], 4):
                spare = asks[part + 1] - 1 - at
                a, b = asking[at], asking[at + (spare > 0)]
                c, d = asking[at + 2 * (spare > 1)], asking[at + 3 * (spare > 2)]
                wanted = -1 if spare > 2 else (1 << width * (spare + 1)) - 1
                for tile in range(starts[part], starts[part + 1]):
                    row = np.uint64(tile) * (n_pairs + _1)
                    term = load(tiles, row + n_pairs, like)
                    of_a, of_b = add(term, filled(like, halves[a])), add(term, filled(like, halves[b]))
                    of_c, of_d = add(term, filled(like, halves[c])), add(term, filled(like, halves[d]))
                    for pair in range(n_pairs):
                        term = load(tiles, row + pair, like)
                        of_a = multiply_add_pairs(of_a, codes[a, pair], term)
                        of_b = multiply_add_pairs(of_b, codes[b, pair], term)
                        of_c = multiply_add_pairs(of_c, codes[c, pair], term)
                        of_d = multiply_add_pairs(of_d, codes[d, pair], term)
                    passed = (
                        bits_above(filled(like, limits[a]), of_a)
                        | bits_above(filled(like, limits[b]), of_b) << width
                        | bits_above(filled(like, limits[c]), of_c) << 2 * width
                        | bits_above(filled(like, limits[d]), of_d) << 3 * width
                    )
                    if not passed and n_sides == 1:
                        continue
                    store(gaps, 0, of_a), store(gaps, 1, of_b), store(gaps, 2, of_c), store(gaps, 3, of_d)
                    for side in range(n_sides):
                        for which in range(4 * side):
                            passed |= (
                                bits_above(load(limits, tile, like), load(gaps, which, like)) << which * width
                            )
                        passed &= wanted
                        while passed:
                            bit = trailing_zeros(passed)
                            passed &= passed - 1
                            one, lane = np.uint64(bit // width), np.uint64(bit % width)
                            query, point = asking[np.uint64(at) + one], ids[np.uint64(tile), lane]
                            # On the rim, the grid understates distances.
                            is_inside = max(halves[query], tiles[row + n_pairs, lane]) < rim
                            if side:
                                query, point = point, query
                            elif point == own[query] or point == _PADDING:
                                continue
                            candidate = np.int64(gaps[one, lane]) << 32 | np.int64(point)
                            if is_inside:
                                gains[query] += candidate < candidates[query, last]
                                for place in range(np.uint64(candidates.shape[1])):
                                    other = candidates[query, place]
                                    candidates[query, place] = min(other, candidate)
                                    candidate = max(other, candidate)
                                reach = np.sqrt(2.0 * (candidates[query, last] >> 32) + 2) + 2 * slack
                                limits[query] = min(limits[query], reach * reach / 2 + 1)
                            if candidate >> 32 < limits[query]:
                                gains[query] += _measure(exact, np.uint64(query), candidate)

    return kernel(scan, _nrt=False)
