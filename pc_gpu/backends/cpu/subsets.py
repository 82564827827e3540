"""Tests on the CPU whose sets are given."""

import math

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.workers import claim_span
from pc_gpu.config import MIN_VARIANCE
from pc_gpu.jit import helper, kernel

JOBS_PER_TASK = 64


@helper
def partial_correlation(table: Array, form: int, nodes: Array, size: int, block: Array) -> float:
    """Of the first two of `size` nodes given the others, or NaN if it is undefined."""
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
    return block[1, 0] / math.sqrt(block[0, 0] * block[1, 1]) if defined else math.nan


@kernel
def partial_correlations(
    table: Array, form: int, x: Array, y: Array, sets: Array, out: Array, nodes: Array, block: Array, queue: Array
) -> None:
    """Negative entries of `sets` are padding."""
    while True:
        span = claim_span(queue, len(x), JOBS_PER_TASK)
        if not len(span):
            return
        for job in span:
            nodes[0], nodes[1], size = x[job], y[job], 2
            for i in range(sets.shape[1]):
                nodes[size] = sets[job, i]
                size += sets[job, i] >= 0
            out[job] = partial_correlation(table, form, nodes, size, block)
