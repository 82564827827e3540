"""Tests on the CPU whose sets are given: explicit batches, and all subsets of a pool."""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.entries import correlation, fill_block
from pc_gpu.backends.cpu.frames import KXX, KXY, KYY, ROWS, VARIANCE, WITH_X, WITH_Y, condition, condition_pool
from pc_gpu.backends.cpu.simd import (
    DOUBLES,
    bits,
    count_bits,
    lane,
    largest,
    load,
    lowest_bit,
    minimum,
    splat,
    store,
    where,
)
from pc_gpu.backends.cpu.workers import claim_span
from pc_gpu.config import BELOW_ONE, MIN_VARIANCE, NEARLY_ONE
from pc_gpu.jit import inline, kernel

JOBS_PER_TASK = 64
# Triples come by middle node, so each end returns several times with the same pool. So many blocks are kept for that.
KEPT_BLOCKS = 32
# A walk's counters. Its rows and the ends' covariance are those of frames.py.
NEXT, END = range(2)


@kernel
def partial_correlations(
    table: Array, form: int, x: Array, y: Array, sets: Array, out: Array, nodes: Array, block: Array, queue: Array
) -> None:
    """Negative entries of `sets` are padding. An undefined test gives NaN."""
    while True:
        span = claim_span(queue, len(x), JOBS_PER_TASK)
        if not len(span):
            return
        for job in span:
            nodes[0], nodes[1], size = x[job], y[job], 2
            for i in range(sets.shape[1]):
                nodes[size] = sets[job, i]
                size += sets[job, i] >= 0
            for i in range(size):
                block[i, i] = 1.0
                for j in range(i):
                    block[i, j] = correlation(table, form, nodes[i], nodes[j])
            least = 1.0
            for k in range(size - 1, 1, -1):
                least = min(least, block[k, k])
                for i in range(k):
                    slope = block[k, i] / block[k, k]
                    for j in range(i + 1):
                        block[i, j] -= slope * block[k, j]
            defined = least > MIN_VARIANCE and block[0, 0] > MIN_VARIANCE and block[1, 1] > MIN_VARIANCE
            out[job] = block[1, 0] / math.sqrt(block[0, 0] * block[1, 1]) if defined else math.nan


class Walk(NamedTuple):
    nodes: Array  # per block: the candidates, via first, then the near end, and then -1
    blocks: Array  # of those nodes, and then a row for the far end
    rows: Array
    ends: Array
    frames: Array
    weakest: Array  # a vector per size and side: the r |r| nearest zero that each lane saw
    places: Array  # one row of 0, 1, 2, ...


def make_walk(pool_size: int, n_sizes: int) -> Walk:
    width = round_up(pool_size + 3, DOUBLES)
    both, numbers = aligned(np.zeros, KEPT_BLOCKS * width + n_sizes * ROWS, width), np.empty((n_sizes, 3))
    blocks, rows = both[n_sizes * ROWS :].reshape(-1, width, width), both[: n_sizes * ROWS]
    frames, weakest = np.empty((n_sizes, 2), np.int64), np.empty((2 * n_sizes, DOUBLES))
    places = np.arange(width, dtype=float).reshape(1, -1)
    return Walk(np.full((KEPT_BLOCKS, width), -1), blocks, rows, numbers, frames, weakest, places)


@inline
def _prepare_block(table: Array, form: int, walk: Walk, pool: Array, x: int, y: int, via: int) -> tuple[Array, int]:
    """The block for the subsets of via and the pool of x, and the number of those candidates."""
    nodes, block = walk.nodes[x % KEPT_BLOCKS], walk.blocks[x % KEPT_BLOCKS]
    changed, m = False, 0
    if via >= 0:
        changed, nodes[0], m = nodes[0] != via, via, 1
    for k in pool:
        if k >= 0 and k != y and k != via:
            changed, nodes[m], m = changed | (nodes[m] != k), k, m + 1
    if changed or nodes[m] != x:
        nodes[m] = x
        fill_block(table, form, nodes, m + 1, block)
    nodes[m + 1] = -1
    for k in range(m + 1):
        block[m + 1, k] = correlation(table, form, max(y, nodes[k]), min(y, nodes[k]))
    return block, m


@inline
def _test_last_members(walk: Walk, depth: int, first: int, end: int, side: int, tau: float, counts: Array) -> None:
    """Complete the prefix with each candidate from `first` to before `end`."""
    rows, frame, kind = walk.rows, depth * ROWS, 2 * (depth + 1) + side
    kxx, kxy, kyy = walk.ends[depth, KXX], walk.ends[depth, KXY], walk.ends[depth, KYY]
    for k in range(first & -DOUBLES, end, DOUBLES):
        a, b, v = load(rows, frame + WITH_X, k), load(rows, frame + WITH_Y, k), load(rows, frame + VARIANCE, k)
        # The ends' covariance with the member in the set, times v, which spares the division.
        xx, xy, yy = kxx * v - a * a, kxy * v - a * b, kyy * v - b * b
        place, least, square = load(walk.places, 0, k), load(walk.weakest, kind, 0), xy * abs(xy) / (xx * yy)
        defined = (place >= first) & (place <= end - 1) & (v > MIN_VARIANCE) & (minimum(xx, yy) > MIN_VARIANCE * v)
        counts[side] += count_bits(bits(defined & (abs(square) <= tau * tau)))
        store(walk.weakest, kind, 0, where(defined & (abs(least) > abs(square)), square, least))


@inline
def _extend(walk: Walk, block: Array, depth: int, j: int, m: int) -> bool:
    """Add candidate j to the prefix, and fill the next depth. False if that leaves the tests undefined."""
    rows, ends, frame = walk.rows, walk.ends, depth * ROWS
    a, b, v = rows[frame + WITH_X, j], rows[frame + WITH_Y, j], rows[frame + VARIANCE, j]
    defined, inverse, slope_x, slope_y, kxx, kxy, kyy = condition(ends, depth, a, b, v)
    if defined:
        ends[depth + 1, KXX], ends[depth + 1, KXY], ends[depth + 1, KYY] = kxx, kxy, kyy
        condition_pool(block, rows, depth, j, j + 1 & -DOUBLES, m, inverse, slope_x, slope_y)
    return defined


@inline
def _walk(walk: Walk, block: Array, m: int, task: Array, taus: Array, counts: Array) -> None:
    """Over the prefixes of the subsets of m candidates."""
    frames, has_via, n_fixed, mask = walk.frames, int(task[2] >= 0), np.int64(task[3]), np.int64(task[4])
    if not mask:
        walk.weakest[0, 0] = block[m + 1, m] * abs(block[m + 1, m])
        counts[0] += abs(block[m + 1, m]) <= taus[0]
    for k in range(0, m, DOUBLES):
        store(walk.rows, WITH_X, k, load(block, m, k))
        store(walk.rows, WITH_Y, k, load(block, m + 1, k))
        store(walk.rows, VARIANCE, k, splat(1.0))
    walk.ends[0, KXX], walk.ends[0, KXY], walk.ends[0, KYY] = 1.0, block[m + 1, m], 1.0
    depth, start, side = np.int64(0), np.int64(0), np.int64(0)  # `start` is one past the last member, on entering
    while depth >= 0 and len(taus) > 1:
        if start >= 0:
            # The next member is the next that the mask demands, or else any that is not fixed.
            due = mask >> start << start
            first = lowest_bit(due) if due else max(start, n_fixed)
            frames[depth, NEXT], frames[depth, END] = first, min(first + 1, m) if due else m
            end, with_via = 0 if due & (due - 1) else frames[depth, END], has_via * (depth == 0 and first == 0)
            for turn in range(1 + with_via):
                begin, stop = (0, min(end, 1)) if turn else (first + with_via, end)
                _test_last_members(walk, depth, begin, stop, side if depth else turn, taus[depth + 1], counts)
        j, start = frames[depth, NEXT], np.int64(-1)
        frames[depth, NEXT] += 1
        if depth + 2 >= len(taus) or j >= min(frames[depth, END], m - 1):
            depth -= 1
        elif _extend(walk, block, depth, j, m):
            depth, start, side = depth + 1, j + 1, side if depth else has_via * (j == 0)


@kernel
def tally_subsets(
    table: Array,
    form: int,
    pools: Array,
    tasks: Array,
    sizes: Array,
    statistics: Array,
    correlations: Array,
    counts: Array,
    walk: Walk,
    queue: Array,
) -> None:
    """Fill a Tally of no evidence, as Searcher.tally_subsets describes."""
    weakest = walk.weakest
    while True:
        span = claim_span(queue, len(tasks), JOBS_PER_TASK)
        if not len(span):
            return
        for task in span:
            via = tasks[task, 2]
            for kind in range(len(weakest)):
                store(weakest, kind, 0, splat(math.inf))
            for end in range(2):
                x, y = tasks[task, end], tasks[task, 1 - end]
                block, m = _prepare_block(table, form, walk, pools[x], x, y, via)
                _walk(walk, block, np.int64(m), tasks[task], sizes[0], counts[task])
            for kind in range(len(weakest) - 1, -1, -1):
                squares, side, weight = load(weakest, kind, 0), kind % 2, sizes[1, kind // 2]
                square, least = -largest(0 - abs(squares)), statistics[task, side]
                # atanh r is at least r, and the largest sets mostly come nearest zero.
                if weight * weight * square <= least * least:
                    r = math.copysign(math.sqrt(square), lane(squares, lowest_bit(bits(abs(squares) <= square))))
                    statistic = weight * math.atanh(BELOW_ONE if abs(r) > NEARLY_ONE else abs(r))
                    if statistic <= least:
                        statistics[task, side], correlations[task, side] = statistic, r
