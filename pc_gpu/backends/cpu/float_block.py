"""A node's block of correlations in float32, for level 2's screen."""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.gathering import Screened
from pc_gpu.backends.cpu.notes import Notes
from pc_gpu.backends.cpu.panels import SAMPLES_PER_PASS, pack_panels, sines
from pc_gpu.backends.cpu.products import SCALE
from pc_gpu.backends.cpu.simd import FLOATS, SQUARE, load, multiply_panels, store, transpose
from pc_gpu.backends.rounding import pair_error
from pc_gpu.config import MATRIX, SINE_ROWS
from pc_gpu.correlations import Correlations
from pc_gpu.jit import helper

# Rows for one edge: its far end, if that is no candidate, and the terms of the quick bound.
FAR_END, SLOPE_X, SLOPE_Y, OWN, SPARE_ROWS = range(5)


class Scratch(NamedTuple):
    """A NaN in `block` stands for no test: the diagonal, and the node's row from its own column on."""

    block: Array  # the spare rows follow those of the candidates and the node
    panels: Array
    nodes: Array
    slots: Array  # those of the node that are to be searched
    last_hit: Array  # its slot and members: the search for the least meets the leading set again and again
    screened: Screened
    error: float  # of a scaled covariance
    notes: Notes


def make_scratch(correlations: Correlations, screened: Screened, max_degree: int, notes: Notes) -> Scratch:
    # An odd number of cache lines per row keeps a column from landing in one cache set.
    width = round_up(max_degree + 1, FLOATS) | FLOATS
    is_product = not (correlations.is_matrix or len(screened.values))
    samples = min(correlations.table.shape[1], SAMPLES_PER_PASS) if is_product else 0
    both = aligned(np.zeros, width + SPARE_ROWS + samples, width, np.float32)
    block, panels = both[: width + SPARE_ROWS], both[width + SPARE_ROWS :].reshape(-1, FLOATS)
    nodes, slots = np.empty(width, np.int64), np.empty(correlations.n_variables, np.int64)
    last_hit = np.array([-1, -1, -1])
    return Scratch(block, panels, nodes, slots, last_hit, screened, pair_error(screened.error), notes)


@helper
def _multiply_rows(table: Array, scratch: Scratch, size: int) -> None:
    """Fill the block's lower triangle with dot products."""
    panels = scratch.panels
    for first in range(0, table.shape[1], SAMPLES_PER_PASS):
        count = min(SAMPLES_PER_PASS, table.shape[1] - first)
        pack_panels(table, scratch.nodes[:size], first, count, panels)
        for i in range(0, size, FLOATS):
            for k in range(0, i + 1, FLOATS):
                multiply_panels(panels, i // FLOATS * count, k // FLOATS * count, count, scratch.block, i, k, first > 0)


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
            store(block, i, k, sines(load(block, i, k)))
        row[i] = math.nan
        for k in range(i & -SQUARE, i):
            block[k, i] = row[k]
    for i in range(0, size, SQUARE):
        for k in range(0, i, SQUARE):
            transpose(block, i, k, block, k, i)
    for k in range(size, (size + FLOATS - 1) & -FLOATS):
        block[degree, k] = math.nan
