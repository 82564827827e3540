"""Level 1 on the CPU: sweep whole rows against strong neighbours, then settle each pair that is left.

With c, a, b the correlations of (x, y), (x, k), (y, k), k separates when (c - ab)^2 <= tau^2 (1 - a^2)(1 - b^2).
On the screen c - ab is off by at most 3 errors and each 1 - a^2 by 2; what that leaves open is decided in float64.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.products import SCALE
from pc_gpu.backends.cpu.screen import STRONG, Screen, may_be_parent
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    SHORTS,
    bits,
    count_bits,
    gather,
    load,
    load_shorts,
    lowest_bit,
    maximum,
    prefetch,
)
from pc_gpu.backends.cpu.sweep import HALF_SCALE, covariance_gap, covariance_slack, sweep_row
from pc_gpu.backends.cpu.words import list_columns
from pc_gpu.backends.cpu.workers import claim, claim_span, stopped
from pc_gpu.jit import helper, inline, kernel

STEP = np.float32(1 / SCALE)
PAIRS_PER_TASK = 32
# A far end's lists are asked for so many pairs before their turn.
PARENTS_AHEAD, STRONG_AHEAD = 8, 2


@inline
def _surely_separates(c: float, a: Any, b: Any, tau2: float, error: float) -> Any:
    gap = abs(c - a * STEP * b) + 3 * SCALE * error
    whole = SCALE * SCALE * (1 - 2 * error)
    return gap * gap <= (whole - b * b) * (tau2 * (whole - a * a) * (1 / SCALE**2))


@inline
def _may_separate(c: float, a: Any, b: Any, limit: float, error: float) -> Any:
    gap, whole = abs(c - a * b * STEP), SCALE * SCALE * (1 + 2 * error)
    slack = 3 * SCALE * error
    # (gap - slack)^2 is at least gap^2 - 2 gap slack, and that is negative where gap is below slack.
    return gap * (gap - 2 * slack) <= (whole - a * a) * (whole - b * b) * (limit * limit * (1 / SCALE**2))


@inline
def _is_candidate(screen: Screen, x: int, k: int) -> bool:
    return may_be_parent(screen.permissions, k, x) and abs(screen.values[x, k]) > screen.cut


@helper
def _exact(table: Array, form: int, screen: Screen, x: int, y: int, k: int) -> float:
    if k in (x, y) or not (_is_candidate(screen, x, k) or _is_candidate(screen, y, k)):
        return math.inf
    a, b = correlation(table, form, x, k), correlation(table, form, y, k)
    return abs(correlation(table, form, x, y) - a * b) / math.sqrt((1 - a * a) * (1 - b * b))


@helper
def _scan(
    table: Array, form: int, screen: Screen, x: int, y: int, c: Any, limit: float, seeks_least: bool
) -> tuple[float, int]:
    """The least or else the first |r(x, y | k)| within `limit`, or infinity; and the number of tests."""
    values, best, slack = screen.values, math.inf, covariance_slack(screen.error)
    c, half, widest = np.float32(c), math.floor(c / 2), int(min(limit * HALF_SCALE + slack, SCALE))
    for first in range(0, values.shape[1], SHORTS):
        # Few candidates bring the ends' covariance within the limit, which a separator must.
        near = bits(covariance_gap(half, load_shorts(values, x, first), load_shorts(values, y, first)) <= widest)
        while near:
            start = first + (lowest_bit(near) & FLOATS)
            near &= -1 << start - first + FLOATS
            a, b = load(values, x, start), load(values, y, start)
            possible = bits(_may_separate(c, a, b, limit, screen.error) & (maximum(abs(a), abs(b)) > screen.cut))
            while possible:
                k = start + lowest_bit(possible)
                possible &= possible - 1
                r = _exact(table, form, screen, x, y, k)
                if r <= limit:
                    if not seeks_least:
                        return r, k + 1
                    best = limit = r
                    widest = int(min(limit * HALF_SCALE + slack, SCALE))
    return best, screen.permissions.n_regulators


@inline
def _least_product(screen: Screen, c: float, limit: float) -> float:
    """A separator needs |ab| >= (|c| - limit) / (1 - limit)."""
    return max(abs(c) - (screen.error + limit) * SCALE, 0.0) * SCALE / max(1 - limit, 1e-300)


@inline
def _search_pair(
    table: Array, form: int, screen: Screen, x: int, y: int, c: float, limit: float, seeks_least: bool
) -> tuple[float, int]:
    """As `_scan`, but through the ends' strong neighbours, which nearly always hold all that could separate them."""
    margin, product = screen.error * SCALE, _least_product(screen, c, limit)
    weak_x, weak_y = screen.weak_ceiling[x] + margin, screen.weak_ceiling[y] + margin
    # Any split of the product between the ends will do; this one lies within both lists, if one does.
    least_of_x = min(max(math.sqrt(product), weak_x), product / weak_y)
    best, leader, tests = math.inf, np.int64(-1), 0
    for end, other, least in ((y, x, product / max(least_of_x, margin)), (x, y, least_of_x)):
        # The rows of the strong neighbours of x serve all its pairs, and so stay in the cache.
        by_column = end == x and len(screen.transposed) > 0 and not seeks_least
        matrix = screen.transposed if by_column else screen.values
        first, step = (y, matrix.shape[1]) if by_column else (other * matrix.shape[1], 1)
        for start in range(0, STRONG, FLOATS):
            a = load(screen.strong_values, end, start)
            listed = bits(abs(a) >= max(least - margin, 1.0))
            if not listed:
                break
            b, tests = gather(matrix, first, step, screen.strong, end, start), tests + count_bits(listed)
            possible = listed & bits(_may_separate(c, a, b, limit, screen.error))
            sure = 0 if seeks_least else bits(_surely_separates(c, a, b, limit * limit, screen.error))
            while possible:
                i, possible = lowest_bit(possible), possible & (possible - 1)
                k = np.int64(screen.strong[end, start + i])
                if k in (other, leader):
                    continue
                r = limit if sure >> i & 1 and _is_candidate(screen, end, k) else _exact(table, form, screen, x, y, k)
                if r <= limit:
                    if not seeks_least:
                        return r, tests
                    best, limit, leader, product = r, r, k, _least_product(screen, c, r)
                    possible &= bits(_may_separate(c, a, b, limit, screen.error))
    if weak_x * weak_y < product:
        return best, tests
    r, scanned = _scan(table, form, screen, x, y, c, limit, seeks_least)
    return min(r, best), tests + scanned


@inline
def _try_far_parents(screen: Screen, x: int, tau2: float, ends: Array, count: int) -> int:
    """Drop the ends that one of their own strongest parents surely separates from x. Returns how many are left."""
    left = 0
    for i in range(count):
        y, ahead = np.uint64(ends[i]), ends[np.uint64(min(i + PARENTS_AHEAD, count - 1))]
        prefetch(screen.parents, ahead, 0)
        prefetch(screen.parent_values, ahead, 0)
        c, a = np.float32(screen.transposed[x, y]), load(screen.parent_values, y, 0)
        b = gather(screen.values, x * screen.values.shape[1], 1, screen.parents, y, 0)
        ends[np.uint64(left)] = y
        left += not bits(_surely_separates(c, a, b, tau2, screen.error))
    return left


@kernel
def thin_rows(
    table: Array,
    form: int,
    screen: Screen,
    tau: float,
    alive: Array,
    counts: Array,
    words: Array,
    ends: Array,
    queue: Array,
) -> int:
    """For each regulator x: set a bit of alive[x] for each y > x that survives level 1, and count them."""
    tests = 0
    while True:
        x = claim(queue)
        if x >= len(alive):
            return tests
        count, swept = sweep_row(screen, x, tau, words)
        list_columns(words, count, ends)
        tests, survivors = tests + swept + count * FLOATS, 0
        alive[x, x >> 6 :] = 0
        left = _try_far_parents(screen, x, tau * tau, ends, count)
        for i in range(left):
            y, ahead = ends[i], ends[min(i + STRONG_AHEAD, left - 1)]
            for start in range(0, STRONG // 2, FLOATS):
                prefetch(screen.strong, ahead, start)
            prefetch(screen.strong_values, ahead, 0)
            if stopped(queue):
                break
            r, tried = _search_pair(table, form, screen, x, y, float(screen.transposed[x, y]), tau, np.bool_(False))
            alive[x, y >> 6] |= np.int64(r > tau) << (y & 63)
            tests, survivors = tests + tried, survivors + (r > tau)
        counts[x] = survivors


@kernel
def list_survivors(alive: Array, counts: Array, edges: Array) -> None:
    filled = 0
    for x in range(len(counts)):
        word, end = x >> 6, filled + counts[x]
        while filled < end:
            waiting = alive[x, word]
            while waiting:
                edges[filled, 0], edges[filled, 1] = x, word * 64 + lowest_bit(waiting)
                waiting &= waiting - 1
                filled += 1
            word += 1


@kernel
def search_singles(
    table: Array,
    form: int,
    screen: Screen,
    x: Array,
    y: Array,
    limit: float,
    seeks_least: bool,
    found: Array,
    queue: Array,
) -> None:
    while True:
        span = claim_span(queue, len(x), PAIRS_PER_TASK)
        if not len(span):
            return
        for i in span:
            c = SCALE * correlation(table, form, x[i], y[i])
            found[i] = _search_pair(table, form, screen, np.int64(x[i]), np.int64(y[i]), c, limit, seeks_least)[0]
