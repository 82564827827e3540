"""Tests on the CPU whose sets are given: explicit batches, and all small subsets of a pool."""

import math

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation, fill_block
from pc_gpu.backends.cpu.workers import claim_span
from pc_gpu.config import MIN_VARIANCE
from pc_gpu.jit import inline, kernel

JOBS_PER_TASK = 64


@kernel
def partial_correlations(
    table: Array, is_matrix: bool, x: Array, y: Array, sets: Array, out: Array, nodes: Array, block: Array, queue: Array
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
                    block[i, j] = correlation(table, is_matrix, nodes[i], nodes[j])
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
def _consider(weakest: Array, side: int, size: int, xx: float, xy: float, yy: float, scale: float) -> None:
    """Keep the test with covariance K / scale if it is defined and the weakest of its kind so far."""
    best = weakest[np.uint64(side), np.uint64(size)]
    if not xy * xy >= best * best * xx * yy and min(xx, yy) > MIN_VARIANCE * scale and scale > MIN_VARIANCE:
        weakest[side, size] = xy / math.sqrt(xx * yy)


@inline
def _try_subsets(block: Array, m: int, via: int, max_size: int, weakest: Array, given: Array) -> None:
    """The candidates are the first m rows of `block`, and the ends the next two. `given` is work space."""
    x, y = m, m + 1
    _consider(weakest, 0, 0, 1.0, block[x, y], 1.0, 1.0)
    for i in range(m if max_size >= 1 else 0):
        for j in range(i + 1, m + 2):
            for k in range(j, m + 2):
                given[j, k] = block[j, k] - block[i, j] * block[i, k]
        xx, xy, yy = given[x, x], given[x, y], given[y, y]
        _consider(weakest, int(i == via), 1, xx, xy, yy, 1.0)
        for j in range(i + 1, m if max_size >= 2 else 0):
            if not given[j, j] > MIN_VARIANCE:
                continue
            inverse, has_via = 1 / given[j, j], i == via or j == via
            slope_x, slope_y = given[j, x] * inverse, given[j, y] * inverse
            xx2, xy2, yy2 = xx - slope_x * given[j, x], xy - slope_x * given[j, y], yy - slope_y * given[j, y]
            _consider(weakest, int(has_via), 2, xx2, xy2, yy2, 1.0)
            for k in range(j + 1, m if max_size >= 3 else 0):
                shared = given[j, k]
                a, b = given[k, x] - slope_x * shared, given[k, y] - slope_y * shared
                v = given[k, k] - shared * shared * inverse
                _consider(weakest, int(has_via or k == via), 3, xx2 * v - a * a, xy2 * v - a * b, yy2 * v - b * b, v)


@kernel
def weakest_in_pools(
    table: Array,
    is_matrix: bool,
    pools: Array,
    jobs: Array,
    max_size: int,
    out: Array,
    nodes: Array,
    blocks: Array,
    queue: Array,
) -> None:
    """Fill `out`, which starts as NaN, as Device.weakest_in_pools describes."""
    while True:
        span = claim_span(queue, len(jobs), JOBS_PER_TASK)
        if not len(span):
            return
        for job in span:
            via = jobs[job, 2]
            for end in range(2):
                x, y = jobs[job, end], jobs[job, 1 - end]
                nodes[0], m = via, int(via >= 0)
                for i in range(pools.shape[1]):
                    if pools[x, i] >= 0 and pools[x, i] != y and pools[x, i] != via:
                        nodes[m] = pools[x, i]
                        m += 1
                nodes[m], nodes[m + 1] = x, y
                fill_block(table, is_matrix, nodes, m + 2, blocks[0])
                _try_subsets(blocks[0], m, 0 if via >= 0 else -1, max_size, out[job], blocks[1])
