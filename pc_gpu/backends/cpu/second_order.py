"""Level 2 on the CPU: every pair of candidates is screened in float32, and what that leaves open is decided in float64.

With c, p, q, s, t, r the correlations of (x, y), (x, j), (y, j), (x, k), (y, k), (j, k), all works on the ends'
covariance K given j and k, times 1 - r^2.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.float_block import FAR_END, MERIT, OWN, SLOPE_X, SLOPE_Y, Scratch, fill_float_block
from pc_gpu.backends.cpu.simd import FLOATS, bits, largest, load, lowest_bit, maximum, minimum, splat, store
from pc_gpu.backends.cpu.workers import claim, stopped
from pc_gpu.backends.device import SetSearch
from pc_gpu.config import FAVOURITES, LEAST_DEVIATION, MIN_VARIANCE
from pc_gpu.graph.neighbours import find_slot
from pc_gpu.jit import helper, inline, kernel

# The quick bound's own rounding, and room for undefined tests.
QUICK_ERROR = 4e-6 + LEAST_DEVIATION
# With no more than these, ranking them costs more than it saves.
FEW_CANDIDATES = 8


@helper
def _decide(table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, x: int, j: int, k: int) -> None:
    edge, y = min(slot, search.mirror[slot]), search.indices[slot]
    first, second = scratch.nodes[min(j, k)], scratch.nodes[max(j, k)]
    p, q = correlation(table, form, x, first), correlation(table, form, y, first)
    r = correlation(table, form, first, second)
    a, b, v = correlation(table, form, x, second) - p * r, correlation(table, form, y, second) - q * r, 1 - r * r
    xx, xy, yy = (1 - p * p) * v - a * a, (correlation(table, form, x, y) - p * q) * v - a * b, (1 - q * q) * v - b * b
    limit = search.limits[edge]
    if v <= MIN_VARIANCE or min(xx, yy) <= MIN_VARIANCE * v:
        search.undefined[edge] = True
    elif xy * xy <= limit * limit * xx * yy and limit >= 0:
        found = abs(xy) / math.sqrt(xx * yy)
        search.limits[edge] = min(limit, found + search.tie) if search.collect else -1.0
        if search.collect:
            for place in search.offsets[slot] + j, search.offsets[slot] + k:
                scratch.best_with[place] = min(scratch.best_with[place], found)


@inline
def _take_favourite(block: Array, degree: int) -> int:
    """The candidate of the highest merit, which then has none."""
    merits, top = block.shape[1] + MERIT, splat(np.float32(-math.inf))
    for k in range(0, degree, FLOATS):
        top = maximum(load(block, merits, k), top)
    best = largest(top)
    for k in range(0, degree, FLOATS):
        found = bits(load(block, merits, k) >= best)
        if found:
            block[merits, k + lowest_bit(found)] = math.nan
            return k + lowest_bit(found)
    return -1


@inline
def _next_suspect(
    block: Array, degree: int, y: int, j: int, start: int, limit: float, error: Any, definite: bool
) -> int:
    """The first candidate from `start` on that may, with j, separate the ends or leave the test undefined; or -1."""
    one, tau2 = np.float32(1), np.float32(limit * limit * (1 + 1e-6))
    p, q = block[np.uint64(degree), np.uint64(j)], block[np.uint64(y), np.uint64(j)]
    kxx, kxy, kyy = one - p * p, block[np.uint64(y), np.uint64(degree)] - p * q, one - q * q
    k, wanted = start & -FLOATS, -1 << (start & FLOATS - 1)
    while k < degree:
        r = load(block, j, k)
        a, b, v = load(block, degree, k) - p * r, load(block, y, k) - q * r, one - r * r
        xx, xy, yy = kxx * v + error - a * a, abs(kxy * v - a * b), kyy * v + error - b * b
        found = bits(xy * (xy - (error + error)) <= xx * yy * tau2)
        if not definite:
            found |= bits((minimum(xx, yy) <= error + error) & (xy >= 0))  # the last fails for NaN
        if found & wanted:
            return k + lowest_bit(found & wanted)
        k, wanted = k + FLOATS, -1
    return -1


@inline
def _surely_separates(block: Array, degree: int, y: int, j: int, k: int, limit: float, error: float) -> bool:
    p, q, r = float(block[degree, j]), float(block[y, j]), float(block[j, k])
    a, b, v = block[degree, k] - p * r, block[y, k] - q * r, 1 - r * r
    xx, yy = (1 - p * p) * v - a * a - error, (1 - q * q) * v - b * b - error
    xy = abs((block[y, degree] - p * q) * v - a * b) + error
    return min(xx, yy) > error and xy * xy <= limit * limit * xx * yy


@inline
def _set_quick_bound(block: Array, degree: int, y: int, balance: float, tau: float) -> float:
    """For any balance w, sqrt(K11 K22) is at most (w K11 + K22 / w) / 2. So a separator makes this zero or less:

        F = sign(c) K12 - tau (w K11 + K22 / w) / 2 = start - own_j - own_k + r (slope_x_j s + slope_y_j t - start r).

    That takes a third of the operations of the test. Fills the spare rows, and returns `start`.
    """
    spare, sign = block.shape[1], np.float32(math.copysign(1, block[y, degree]))
    of_x, of_y = np.float32(tau * balance / 2), np.float32(tau / balance / 2)
    for k in range(0, degree, FLOATS):
        p, q = load(block, degree, k), load(block, y, k)
        slope_x, slope_y = sign * q - (of_x + of_x) * p, sign * p - (of_y + of_y) * q
        store(block, spare + SLOPE_X, k, slope_x)
        store(block, spare + SLOPE_Y, k, slope_y)
        store(block, spare + OWN, k, (slope_x * p + slope_y * q) * 0.5)
    return abs(block[y, degree]) - of_x - of_y


@inline
def _next_open_rows(block: Array, degree: int, y: int, j: int, start: Any, shift: Any, width: Any) -> tuple[int, int]:
    """From row j on, the first two rows in which some |F + shift| is within the width, and a bit for each that has."""
    spare = block.shape[1]
    slopes_x, slopes_y, own = block[spare + SLOPE_X], block[spare + SLOPE_Y], block[spare + OWN]
    while j < degree - 1:
        j0, j1 = np.uint64(j), np.uint64(j + 1)
        x0, y0, rest0 = slopes_x[j0], slopes_y[j0], start + shift - own[j0]
        x1, y1, rest1 = slopes_x[j1], slopes_y[j1], start + shift - own[j1]
        least0 = least1 = splat(np.float32(math.inf))
        for k in range(j & -FLOATS, degree, FLOATS):
            s, t, own_k = load(block, degree, k), load(block, y, k), load(block, spare + OWN, k)
            r0, r1 = load(block, j, k), load(block, j + 1, k)
            least0 = minimum(abs(r0 * (x0 * s + y0 * t - start * r0) - own_k + rest0), least0)
            least1 = minimum(abs(r1 * (x1 * s + y1 * t - start * r1) - own_k + rest1), least1)
        if bits(minimum(least0, least1) <= width):
            return j, int(bits(least0 <= width) != 0) + 2 * int(bits(least1 <= width) != 0)
        j += 2
    return j, 0


@helper
def _search_row(
    table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, degree: int, y: int, j: int, k: int
) -> None:
    """Pair j with the candidates after k."""
    block, edge, error = scratch.block, min(slot, search.mirror[slot]), scratch.error
    while True:
        limit = search.limits[edge]
        if limit < 0:
            return
        k = _next_suspect(block, degree, y, j, k + 1, limit, np.float32(error), search.definite)
        if k < 0:
            return
        if not search.collect and _surely_separates(block, degree, y, j, k, limit, error):
            search.limits[edge] = -1.0
        else:
            _decide(table, form, search, scratch, slot, scratch.nodes[degree], j, k)


@inline
def _search_edge(
    table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, x: int, degree: int, queue: Array
) -> int:
    block, edge, other = scratch.block, min(slot, search.mirror[slot]), search.indices[slot]
    y = find_slot(search.candidate_indptr, search.candidates, x, other) - search.candidate_indptr[x]
    others, spare, balance, tests = degree - (y >= 0), block.shape[1], 1.0, 0
    if y < 0:
        y = spare + FAR_END
        for k in range(degree + 1):
            block[y, k] = correlation(table, form, other, scratch.nodes[k])
    for k in range(0, degree if degree > FEW_CANDIDATES else 0, FLOATS):
        p, q = load(block, degree, k), load(block, y, k)
        gap = block[y, degree] - p * q
        store(block, spare + MERIT, k, gap * gap / ((p * p - 1) * (1 - q * q)))
    for turn in range(FAVOURITES if degree > FEW_CANDIDATES else 0):
        j = _take_favourite(block, degree)
        if j >= 0:
            _search_row(table, form, search, scratch, slot, degree, y, j, np.int64(-1))
            tests += others - 1
            if search.limits[edge] < 0:
                return tests
            if turn == 0:
                balance = math.sqrt(max(1 - block[y, j] ** 2, 1e-6) / max(1 - block[degree, j] ** 2, 1e-6))
    # A separator has F between -(limit + tau) reach and (limit - tau) reach. When collecting, the limit soon falls.
    balance, tau = min(max(balance, 0.25), 4.0), 0.0 if search.collect else max(search.limits[edge], 0.0)
    reach, start, j = (
        (balance + 1 / balance) / 2,
        np.float32(_set_quick_bound(block, degree, y, balance, tau)),
        np.int64(0),
    )
    while j < degree - 1:
        limit = search.limits[edge]
        if limit < 0 or stopped(queue):
            break
        rows, width = 3, limit * reach + (scratch.error + QUICK_ERROR) * (1 + tau * reach)
        if search.definite:
            j, rows = _next_open_rows(block, degree, y, j, start, np.float32(tau * reach), np.float32(width))
        for i in range(2):
            if rows >> i & 1 and j + i != y:
                _search_row(table, form, search, scratch, slot, degree, y, j + i, j + i)
        j += 2
    left = max(others - j, 0)
    return tests + (others * (others - 1) - left * (left - 1)) // 2


@kernel
def search_pairs(
    table: Array, form: int, search: SetSearch, nodes: Array, parts: Array, part: Array, scratch: Scratch, queue: Array
) -> int:
    """As `deep.search_sets`."""
    tests = 0
    while True:
        task = claim(queue)
        if task >= len(nodes):
            return tests
        x, is_filled = nodes[task], False
        begin = search.candidate_indptr[x]
        degree = search.candidate_indptr[x + 1] - begin
        for slot in range(search.indptr[x] + part[task], search.indptr[x + 1], parts[task]):
            if search.pending[slot] and search.limits[min(slot, search.mirror[slot])] >= 0 and not stopped(queue):
                if not is_filled:
                    fill_float_block(table, form, scratch, search.candidates[begin : begin + degree], x)
                is_filled = True
                tests += _search_edge(table, form, search, scratch, slot, x, degree, queue)
                search.pending[slot] = stopped(queue) != 0
