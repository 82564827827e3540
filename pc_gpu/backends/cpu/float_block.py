"""A node's block of correlations in float32, for level 2's screen."""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.gathering import Screened
from pc_gpu.backends.cpu.products import SCALE
from pc_gpu.backends.cpu.simd import FLOATS, SQUARE, load, splat, store, transpose
from pc_gpu.backends.rounding import pair_error
from pc_gpu.config import MATRIX, SINE_ROWS
from pc_gpu.correlations import Correlations
from pc_gpu.jit import helper

SAMPLES_PER_PASS = 256
# Rows for one edge: its far end, if that is no candidate, and the terms of the quick bound.
FAR_END, SLOPE_X, SLOPE_Y, OWN, SPARE_ROWS = range(5)


class Scratch(NamedTuple):
    """A NaN in `block` stands for no test: the diagonal, and the node's row from its own column on."""

    block: Array  # the spare rows follow those of the candidates and the node
    panels: Array  # some samples of a vector's worth of nodes, a sample per row; then of the next nodes
    nodes: Array
    slots: Array  # those of the node that are to be searched
    last_hit: Array  # its slot and members: the search for the least meets the leading set again and again
    screened: Screened
    error: float  # of a scaled covariance
    best_with: Array  # as in frames.py


def make_scratch(correlations: Correlations, screened: Screened, max_degree: int, best_with: Array) -> Scratch:
    # An odd number of cache lines per row keeps a column from landing in one cache set.
    width = round_up(max_degree + 1, FLOATS) | FLOATS
    is_product = not (correlations.is_matrix or len(screened.values))
    samples = min(correlations.table.shape[1], SAMPLES_PER_PASS) if is_product else 0
    both = aligned(np.zeros, width + SPARE_ROWS + samples, width, np.float32)
    block, panels = both[: width + SPARE_ROWS], both[width + SPARE_ROWS :].reshape(-1, FLOATS)
    nodes, slots = np.empty(width, np.int64), np.empty(correlations.n_variables, np.int64)
    return Scratch(block, panels, nodes, slots, np.array([-1, -1, -1]), screened, pair_error(screened.error), best_with)


@helper
def _multiply_rows(table: Array, scratch: Scratch, size: int) -> None:
    """Fill the block's lower triangle with dot products, four rows by one vector at a time."""
    block, panels = scratch.block, scratch.panels
    for first in range(0, table.shape[1], SAMPLES_PER_PASS):
        count = min(SAMPLES_PER_PASS, table.shape[1] - first)
        for k in range(0, size, SQUARE):
            for s in range(0, count, SQUARE):
                transpose(table, scratch.nodes[k:], first + s, panels, k // FLOATS * count + s, k % FLOATS)
        for k in range(0, size, FLOATS):
            for i in range(k, size, 4):
                s0 = s1 = s2 = s3 = splat(np.float32(0))
                if first:
                    s0, s1 = load(block, i, k), load(block, i + 1, k)
                    s2, s3 = load(block, i + 2, k), load(block, i + 3, k)
                across, down, lane = k // FLOATS * count, i // FLOATS * count, i % FLOATS
                for s in range(count):
                    column, row = load(panels, across + s, 0), panels[np.uint64(down + s)]
                    s0, s1 = s0 + column * row[np.uint64(lane)], s1 + column * row[np.uint64(lane + 1)]
                    s2, s3 = s2 + column * row[np.uint64(lane + 2)], s3 + column * row[np.uint64(lane + 3)]
                store(block, i, k, s0)
                store(block, i + 1, k, s1)
                store(block, i + 2, k, s2)
                store(block, i + 3, k, s3)


@helper
def fill_float_block(table: Array, form: int, scratch: Scratch, candidates: Array, x: int) -> None:
    block, nodes, degree = scratch.block, scratch.nodes, len(candidates)
    size = degree + 1
    for k in range((size + FLOATS - 1) & -FLOATS):
        nodes[k] = candidates[k] if k < degree else x
    screened, starts = scratch.screened.values, scratch.screened.starts
    is_product = form != MATRIX and not len(screened)
    if is_product:
        _multiply_rows(table, scratch, size)
    for i in range(size):
        row, node, end = block[i], np.uint64(nodes[i]), np.uint64(i)
        if len(starts):
            for k in range(0, i, FLOATS):
                store(block, i, k, load(screened, 0, starts[x] + i * (i - 1) // 2 + k) * (1 / SCALE))
        elif len(screened):
            for k in range(end):
                row[k] = np.float32(screened[node, np.uint64(nodes[k])]) * np.float32(1 / SCALE)
        elif form == MATRIX:
            for k in range(end):
                row[k] = table[node, np.uint64(nodes[k])]
        for k in range(0, i if is_product and form == SINE_ROWS else 0, FLOATS):
            angle = load(block, i, k) * (math.pi / 6)
            square = angle * angle
            store(block, i, k, angle * (2 - square * (1 / 3 - square * (1 / 60 - square * (1 / 2520)))))
        row[i] = math.nan
        for k in range(i & -SQUARE, i):
            block[k, i] = row[k]
    for i in range(0, size, SQUARE):
        for k in range(0, i, SQUARE):
            transpose(block, i, k, block, k, i)
    for k in range(size, (size + FLOATS - 1) & -FLOATS):
        block[degree, k] = math.nan
