"""One thread's working memory for the deep search, and the step from one frame to the next, which the tally shares.

A frame holds the state after conditioning on the members picked so far: the 2 x 2 covariance K of the edge's ends,
and for each candidate its covariances with them and its own variance, which is NaN once it has left the pool.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.simd import DOUBLES, load, store
from pc_gpu.config import MIN_VARIANCE
from pc_gpu.jit import inline

# A frame's rows, its numbers and its counters.
WITH_X, WITH_Y, VARIANCE, SCORE, FACTOR, ROWS = range(6)
KXX, KXY, KYY, NEXT_SCORE, SHARED_SCORE = range(5)
PICK, NEXT_PICK, FIRST, LEFT = range(4)


class Scratch(NamedTuple):
    block: Array  # correlations of the candidates, strongest first, then of the node, and a spare row
    inverse: Array  # with a spare row
    nodes: Array
    places: Array  # where each row of the block stands in the node's list
    ranks: Array  # the reverse of `places`
    weights: Array  # row 0: 1 / floor, or 0 without floors; rows 1 and 2: work space
    rows: Array
    numbers: Array
    counters: Array
    best_with: Array  # shared by all threads: the least |r| noted at each of the search's places


def make_scratch(max_degree: int, max_bounded_degree: int, level: int, best_with: Array) -> Scratch:
    width, bounded_width = round_up(max_degree + 1, DOUBLES), round_up(max_bounded_degree + 1, DOUBLES)
    # `shift_scores` reads four vectors at a time.
    wide = aligned(np.zeros, width + 4, width + 3 * DOUBLES)
    nodes, places, ranks = np.empty((3, width), np.int64)
    inverse, rows = aligned(np.zeros, bounded_width + 1, bounded_width), aligned(np.zeros, level * ROWS, width)
    return Scratch(
        wide[:-3],
        inverse,
        nodes,
        places,
        ranks,
        wide[-3:],
        rows,
        np.empty((level, 5)),
        np.empty((level, 4), np.int64),
        best_with,
    )


@inline
def conditioned_row(block: Array, rows: Array, depth: int, j: int, k: int) -> object:
    """Covariances of candidate j with the candidates from k on, given the members picked before `depth`."""
    row = load(block, j, k)
    for member in range(depth):
        row -= rows[np.uint64(member * ROWS + FACTOR), np.uint64(j)] * load(rows, member * ROWS + FACTOR, k)
    return row


@inline
def condition(numbers: Array, depth: int, a: Any, b: Any, variance: Any) -> tuple:
    """Condition the ends on one candidate, or on each of a vector. The first value says whether tests stay defined."""
    inverse = 1.0 / variance
    slope_x, slope_y = a * inverse, b * inverse
    kxx, kyy = numbers[depth, KXX] - a * slope_x, numbers[depth, KYY] - b * slope_y
    defined = (variance > MIN_VARIANCE) & (kxx > MIN_VARIANCE) & (kyy > MIN_VARIANCE)
    return defined, inverse, slope_x, slope_y, kxx, numbers[depth, KXY] - a * slope_y, kyy


@inline
def condition_pool(
    block: Array, rows: Array, depth: int, j: int, first: int, end: int, inverse: float, slope_x: float, slope_y: float
) -> None:
    """Fill the next frame's rows from `first` on, given candidate j as well. The last three are from `condition`."""
    root, frame, child = math.sqrt(inverse), depth * ROWS, (depth + 1) * ROWS
    for k in range(first, end, DOUBLES):
        row = conditioned_row(block, rows, depth, j, k)
        store(rows, frame + FACTOR, k, row * root)
        store(rows, child + WITH_X, k, load(rows, frame + WITH_X, k) - slope_x * row)
        store(rows, child + WITH_Y, k, load(rows, frame + WITH_Y, k) - slope_y * row)
        store(rows, child + VARIANCE, k, load(rows, frame + VARIANCE, k) - row * row * inverse)
