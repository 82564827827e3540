"""Tests on the CPU whose sets are given: explicit batches, and all subsets of a pool."""

import math

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation, fill_block
from pc_gpu.backends.cpu.simd import lowest_bit
from pc_gpu.backends.cpu.workers import claim_span
from pc_gpu.config import BELOW_ONE, MIN_VARIANCE
from pc_gpu.jit import helper, inline, kernel

JOBS_PER_TASK = 64
# What a walk keeps per depth and candidate. After the last candidate, the first three hold the ends' xx, yy and xy.
WITH_X, WITH_Y, VARIANCE, COVARIANCE, SLOPE, FIELDS = range(6)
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


@inline
def _branches(frames: Array, depth: int, start: int, m: int, n_fixed: int, mask: int) -> None:
    """Set the range of next members from `start` on: the next one that the mask demands, or any that is not fixed."""
    due = start + lowest_bit(mask >> start) if mask >> start else -1
    frames[depth, NEXT], frames[depth, END] = (due, min(due + 1, m)) if due >= 0 else (max(start, n_fixed), m)


@helper
def _walk(
    block: Array, m: int, task: Array, taus: Array, weakest: Array, counts: Array, rows: Array, frames: Array
) -> None:
    """The candidates are the first m rows of `block`, via first, and the ends the next two."""
    n_fixed, mask = np.int64(task[3]), np.int64(task[4])
    if not mask:
        weakest[0, 0] = block[m, m + 1]
        counts[0] += abs(block[m, m + 1]) <= taus[0]
    for k in range(m):
        rows[0, k, WITH_X], rows[0, k, WITH_Y], rows[0, k, VARIANCE] = block[m, k], block[m + 1, k], 1.0
    rows[0, m, WITH_X], rows[0, m, WITH_Y], rows[0, m, VARIANCE] = 1.0, 1.0, block[m, m + 1]
    depth, side = np.int64(0), 0
    _branches(frames, depth, depth, m, n_fixed, mask)
    while depth >= 0 and len(taus) > 1:
        kxx, kyy, kxy = rows[depth, m, WITH_X], rows[depth, m, WITH_Y], rows[depth, m, VARIANCE]
        size, deeper = depth + 1, False
        for j in range(frames[depth, NEXT], frames[depth, END]):
            a, b, v = rows[depth, j, WITH_X], rows[depth, j, WITH_Y], rows[depth, j, VARIANCE]
            # The ends' covariance with j in the set, times v, which spares the division.
            xx, xy, yy = kxx * v - a * a, kxy * v - a * b, kyy * v - b * b
            if not (v > MIN_VARIANCE and min(xx, yy) > MIN_VARIANCE * v):
                continue
            side = int(j == 0 and task[2] >= 0) if depth == 0 else side
            if not mask >> j + 1:
                counts[side] += xy * xy <= taus[size] ** 2 * xx * yy
                if not xy * xy >= weakest[side, size] ** 2 * xx * yy:
                    weakest[side, size] = xy / math.sqrt(xx * yy)
            if size + 1 < len(taus) and j + 1 < m:
                deeper, inverse = True, 1 / v
                for k in range(j + 1, m):
                    shared = block[j, k]
                    for member in range(depth):
                        shared -= rows[member, j, COVARIANCE] * rows[member, k, SLOPE]
                    slope = shared * inverse
                    rows[depth, k, COVARIANCE], rows[depth, k, SLOPE] = shared, slope
                    rows[size, k, WITH_X] = rows[depth, k, WITH_X] - a * slope
                    rows[size, k, WITH_Y] = rows[depth, k, WITH_Y] - b * slope
                    rows[size, k, VARIANCE] = rows[depth, k, VARIANCE] - shared * slope
                rows[size, m, WITH_X], rows[size, m, WITH_Y] = xx * inverse, yy * inverse
                rows[size, m, VARIANCE], frames[depth, NEXT] = xy * inverse, j + 1
                _branches(frames, size, j + 1, m, n_fixed, mask)
                break
        depth += 1 if deeper else -1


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
    nodes: Array,
    block: Array,
    rows: Array,
    frames: Array,
    weakest: Array,
    queue: Array,
) -> None:
    """Fill a Tally of no evidence, as Searcher.tally_subsets describes. `weakest` is per side and size."""
    while True:
        span = claim_span(queue, len(tasks), JOBS_PER_TASK)
        if not len(span):
            return
        for task in span:
            via = tasks[task, 2]
            for size in range(sizes.shape[1]):
                weakest[0, size] = weakest[1, size] = math.nan
            for end in range(2):
                x, y = tasks[task, end], tasks[task, 1 - end]
                nodes[0], m = via, int(via >= 0)
                for i in range(pools.shape[1]):
                    if pools[x, i] >= 0 and pools[x, i] != y and pools[x, i] != via:
                        nodes[m] = pools[x, i]
                        m += 1
                nodes[m], nodes[m + 1] = x, y
                fill_block(table, form, nodes, m + 2, block)
                _walk(block, m, tasks[task], sizes[0], weakest, counts[task], rows, frames)
            for side in range(2):
                for size in range(sizes.shape[1] - 1, -1, -1):
                    r, least = weakest[side, size], statistics[task, side]
                    # atanh r is at least r, and the largest sets mostly come nearest zero.
                    if sizes[1, size] * abs(r) <= least:
                        statistic = sizes[1, size] * math.atanh(min(abs(r), BELOW_ONE))
                        if statistic <= least:
                            statistics[task, side], correlations[task, side] = statistic, r
