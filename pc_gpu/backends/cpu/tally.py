"""All subsets of a node's pool on the CPU, tried on a vector of far ends at once.

The pairs that share an end also share its subsets, and all the conditioning but that of their other ends.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.entries import correlation, fill_block
from pc_gpu.backends.cpu.simd import DOUBLES, load, lowest_bit, prefetch, splat, store, where
from pc_gpu.backends.cpu.workers import claim_span
from pc_gpu.config import BELOW_ONE, MATRIX, MIN_VARIANCE, NEARLY_ONE, NO_EVIDENCE
from pc_gpu.jit import inline, kernel
from pc_gpu.pairs import sort_pairs

ENDS_PER_TASK = 64
_MASKS = 1 << 12  # a wider mask only sorts less well
_VIA, _N_FIXED, _MASK = range(2, 5)
# A depth's counters.
_NEXT, _END = range(2)


class Walk(NamedTuple):
    """A frame is a covariance given the members picked so far.

    It has a row and a column for each of the m candidates and then for the near end. The last vector of each row has
    the covariances with the far ends, and that of row m + 1 their variances.
    """

    nodes: Array  # the candidates, and then the near end
    frames: Array
    is_via: Array  # per candidate, 1 in the lanes whose via it is; then per depth, in those whose via has been picked
    counters: Array
    weakest: Array  # per size and side: the r |r| nearest zero; then per side: how many sets separate


def make_walk(pool_size: int, n_sizes: int) -> Walk:
    width = round_up(pool_size + 2, DOUBLES) + DOUBLES
    frames = aligned(np.zeros, n_sizes * width, width).reshape(n_sizes, width, width)
    lanes, counters = aligned(np.zeros, width + 3 * n_sizes + 2, DOUBLES), np.empty((n_sizes, 2), np.int64)
    return Walk(np.empty(width, np.int64), frames, lanes[: width + n_sizes], counters, lanes[width + n_sizes :])


def sort_ends(tasks: Array, n_nodes: int) -> Array:
    """2 t + e for end e of task t, by node and mask."""
    keys = np.empty((2, len(tasks), 2), np.int32)
    keys[0], keys[1] = tasks[:, :2], tasks[:, _MASK:] & _MASKS - 1
    return sort_pairs(keys.reshape(2, -1), max(n_nodes, int(keys[1].max(initial=0)) + 1)).order


@inline
def _test_sets(walk: Walk, size: int, xx: float, xy: Any, yy: Any, v: float, has_via: Any, tau: float) -> None:
    """Given the ends' covariance times v."""
    weakest, square = walk.weakest, xy * abs(xy) / (xx * yy)
    square = where(yy > MIN_VARIANCE * v, square, math.inf)
    for side, is_of_side in (0, has_via <= 0.0), (1, has_via > 0.0):
        least, counted = load(weakest, 2 * size + side, 0), len(weakest) - 2 + side
        store(weakest, 2 * size + side, 0, where(is_of_side & (abs(least) > abs(square)), square, least))
        store(weakest, counted, 0, load(weakest, counted, 0) + where(is_of_side & (abs(square) <= tau * tau), 1, 0))


@inline
def _test_last_members(walk: Walk, depth: int, m: int, first: int, end: int, tau: float) -> None:
    """Complete the prefix with each candidate from `first` to before `end`."""
    frame, far = walk.frames[depth], walk.frames.shape[2] - DOUBLES
    kxx, kxy, kyy = frame[m, m], load(frame, m, far), load(frame, m + 1, far)
    has_via = load(walk.is_via, len(frame) + depth, 0)
    for k in range(first, end):
        a, b, v = frame[np.uint64(k), np.uint64(m)], load(frame, k, far), frame[np.uint64(k), np.uint64(k)]
        # Times v, which spares the division.
        xx, xy, yy = kxx * v - a * a, kxy * v - a * b, kyy * v - b * b
        if v > MIN_VARIANCE and xx > MIN_VARIANCE * v:
            _test_sets(walk, depth + 1, xx, xy, yy, v, has_via + load(walk.is_via, k, 0), tau)


@inline
def _extend(walk: Walk, depth: int, m: int, j: int) -> None:
    """Fill the upper triangle of the next frame, given candidate j as well."""
    frame, child, far = walk.frames[depth], walk.frames[depth + 1], walk.frames.shape[2] - DOUBLES
    inverse, b, picked = 1 / frame[j, j], load(frame, j, far), len(frame) + depth
    for k in range(j + 1, m + 1):
        slope = frame[np.uint64(j), np.uint64(k)] * inverse
        store(child, k, far, load(frame, k, far) - slope * b)
        for column in range(k & -DOUBLES, m + 1, DOUBLES):
            store(child, k, column, load(frame, k, column) - slope * load(frame, j, column))
    store(child, m + 1, far, load(frame, m + 1, far) - b * b * inverse)
    store(walk.is_via, picked + 1, 0, load(walk.is_via, picked, 0) + load(walk.is_via, j, 0))


@inline
def _walk(walk: Walk, m: int, n_fixed: int, mask: int, taus: Array) -> None:
    """Over the prefixes of the subsets of m candidates."""
    counters, weakest = walk.counters, walk.weakest
    for row in range(len(weakest)):
        store(weakest, row, 0, splat(math.inf if row < len(weakest) - 2 else 0.0))
    if not mask:
        xy = load(walk.frames[0], m, walk.frames.shape[2] - DOUBLES)
        _test_sets(walk, np.int64(0), 1.0, xy, splat(1.0), 1.0, splat(0.0), taus[0])
    depth, start = np.int64(0), np.int64(0)  # `start` is one past the last member, on entering
    while depth >= 0 and len(taus) > 1:
        if start >= 0:
            # The next member is the next that the mask demands, or else any that is not fixed.
            due = mask >> start << start
            first = lowest_bit(due) if due else max(start, np.int64(n_fixed))
            counters[depth, _NEXT], counters[depth, _END] = first, min(first + 1, m) if due else m
            if not due & (due - 1):
                _test_last_members(walk, depth, m, first, counters[depth, _END], taus[depth + 1])
        j, start = counters[depth, _NEXT], np.int64(-1)
        counters[depth, _NEXT] += 1
        if depth + 2 >= len(taus) or j >= min(counters[depth, _END], m - 1):
            depth -= 1
        elif walk.frames[depth, j, j] > MIN_VARIANCE:
            _extend(walk, depth, m, j)
            depth, start = depth + 1, j + 1


@inline
def _outsider(pool: Array, via: int) -> int:
    """`via`, or -1 if the pool has it."""
    is_inside = False
    for k in pool:
        is_inside |= k == via
    return -1 if is_inside else via


@inline
def _fill_lane(table: Array, form: int, walk: Walk, m: int, lane: int, y: int, via: int) -> None:
    frame, column = walk.frames[0], walk.frames.shape[2] - DOUBLES + lane
    for k in range(m + 1):
        node = walk.nodes[k]
        # NaN leaves a lane out of the sets that have its own far end.
        frame[k, column] = math.nan if node == y else correlation(table, form, max(y, node), min(y, node))
        walk.is_via[k, lane] = node == via
    frame[m + 1, column] = 1.0


@inline
def _prefetch_lanes(matrix: Array, pools: Array, tasks: Array, ends: Array) -> None:
    for end in ends:
        x, y = tasks[np.uint64(end >> 1), np.uint64(end & 1)], tasks[np.uint64(end >> 1), np.uint64(~end & 1)]
        prefetch(matrix, max(x, y), min(x, y))
        for node in pools[np.uint64(x)]:
            if node < 0:
                break
            prefetch(matrix, max(y, node), min(y, node))


@inline
def _least_statistic(weakest: Array, lane: int, side: int, weights: Array) -> tuple[float, float]:
    """And its correlation."""
    least, signed = NO_EVIDENCE, math.nan
    for size in range(len(weights) - 1, -1, -1):
        square = weakest[2 * size + side, lane]
        # atanh r is at least r, and the largest sets mostly come nearest zero.
        if abs(square) * weights[size] ** 2 <= least * least:
            r = math.sqrt(abs(square))
            capped = BELOW_ONE if r > NEARLY_ONE else r
            statistic = weights[size] / 2 * math.log((1 + capped) / (1 - capped))  # atanh, but quicker
            if statistic <= least:
                least, signed = statistic, math.copysign(r, square)
    return least, signed


@kernel
def tally_ends(
    table: Array,
    form: int,
    pools: Array,
    tasks: Array,
    ends: Array,
    sizes: Array,
    statistics: Array,
    correlations: Array,
    counts: Array,
    walk: Walk,
    queue: Array,
) -> None:
    """Fill a Tally for either end, as Searcher.tally_subsets describes."""
    held, m = (np.int64(-1), np.int64(-1)), 0
    while True:
        span = claim_span(queue, len(ends), ENDS_PER_TASK)
        if not len(span):
            return
        first = span.start
        while first < span.stop:
            leader = tasks[ends[first] >> 1]
            x, n_fixed, mask = np.int64(leader[ends[first] & 1]), np.int64(leader[_N_FIXED]), np.int64(leader[_MASK])
            pool, lanes = pools[x], 0
            outsider = _outsider(pool, leader[_VIA])
            if held != (x, outsider):
                held, m = (x, outsider), 0
                for k in pool:
                    walk.nodes[m], m = k, m + (k >= 0)
                walk.nodes[m], m = outsider, m + (outsider >= 0)
                walk.nodes[m] = x
                fill_block(table, form, walk.nodes, m + 1, walk.frames[0])
            for end in ends[first : min(first + DOUBLES, span.stop)]:
                task = tasks[end >> 1]
                is_alike = task[end & 1] == x and task[_N_FIXED] == n_fixed and task[_MASK] == mask
                if not is_alike or _outsider(pool, task[_VIA]) != outsider:
                    break
                _fill_lane(table, form, walk, m, lanes, task[~end & 1], task[_VIA])
                lanes += 1
            if form == MATRIX:
                _prefetch_lanes(table, pools, tasks, ends[first + DOUBLES : first + DOUBLES + lanes])
            _walk(walk, m, n_fixed, mask, sizes[0])
            for lane in range(lanes):
                for side in range(2):
                    place = ends[first + lane] & 1, ends[first + lane] >> 1, side
                    statistics[place], correlations[place] = _least_statistic(walk.weakest, lane, side, sizes[1])
                    counts[place] = walk.weakest[side - 2, lane]
            first += lanes
