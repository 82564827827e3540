"""One thread's working memory for the deep search, and the step from one frame to the next.

A frame holds the state after conditioning on the members picked so far: the 2 x 2 covariance K of the edge's ends, the
variance of the bound's common factor z, and for each candidate its covariances with those three and its own variance,
which is NaN once it has left the pool.
"""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.simd import DOUBLES, load, splat, store
from pc_gpu.backends.device import most_factors
from pc_gpu.config import MIN_VARIANCE
from pc_gpu.jit import inline

STRIP = 4 * DOUBLES
# A frame's rows, its numbers and its counters.
WITH_X, WITH_Y, WITH_Z, VARIANCE, SCORE, FACTOR, TOP_SCORES, TOP_PLACES, ROWS = range(9)
KXX, KXY, KYY, KZZ, SHARED_SCORE = range(5)
PICK, BRANCHED, RANKED, FIRST, LEFT = range(5)
WORK_ROWS = 7


class Scratch(NamedTuple):
    block: Array  # correlations of the candidates, strongest first, then of the node, and a spare row
    nodes: Array
    places: Array  # where each row of the block stands in the node's list
    ranks: Array  # the reverse of `places`
    weights: Array  # row 0: 1 / floor, or 0 without floors; rows 1 and 2: work space
    loadings: Array  # a row per factor
    rest: Array  # for finding floors: what the factors leave of the block, with a diagonal of zeros
    work: Array  # for finding floors
    tops: Array  # for finding floors: a vector per member
    rows: Array
    numbers: Array
    counters: Array
    best_with: Array  # shared by all threads: the least |r| noted at each of the search's places


def make_scratch(max_degree: int, max_bounded_degree: int, level: int, best_with: Array) -> Scratch:
    n_factors = most_factors(level) if max_bounded_degree else 0
    # A strip may start at a row's last vector. An odd number of cache lines keeps a column out of one cache set.
    width = round_up(max(max_degree + 1, n_factors), DOUBLES) + STRIP - DOUBLES | DOUBLES
    ends = list(accumulate((max_degree + 2, 3, n_factors, max_bounded_degree + 1, WORK_ROWS, level * ROWS), initial=0))
    wide = aligned(np.zeros, ends[-1], width)
    block, weights, loadings, rest, work, rows = (wide[start:end] for start, end in pairwise(ends))
    (nodes, places, ranks), tops = np.empty((3, width), np.int64), np.empty((level, DOUBLES))
    numbers, counters = np.empty((level, 5)), np.empty((level, 5), np.int64)
    return Scratch(block, nodes, places, ranks, weights, loadings, rest, work, tops, rows, numbers, counters, best_with)


@inline
def combine_rows(matrix: Array, weights: Array, count: int, k: int, target: Array, row: int) -> None:
    """target[row] = weights[:count] @ matrix[:count], in the STRIP of columns from k on."""
    u0 = u1 = u2 = u3 = splat(0.0)
    for j in range(count):
        w = weights[np.uint64(j)]
        u0, u1 = u0 + w * load(matrix, j, k), u1 + w * load(matrix, j, k + DOUBLES)
        u2, u3 = u2 + w * load(matrix, j, k + 2 * DOUBLES), u3 + w * load(matrix, j, k + 3 * DOUBLES)
    store(target, row, k, u0)
    store(target, row, k + DOUBLES, u1)
    store(target, row, k + 2 * DOUBLES, u2)
    store(target, row, k + 3 * DOUBLES, u3)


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
    scratch: Scratch, depth: int, j: int, first: int, end: int, inverse: float, slope_x: float, slope_y: float
) -> None:
    """Fill the next frame's rows from `first` on, given candidate j as well. The last three are from `condition`."""
    root, frame, child = math.sqrt(inverse), depth * ROWS, (depth + 1) * ROWS
    block, rows = scratch.block, scratch.rows
    slope_z = rows[frame + WITH_Z, j] * inverse
    scratch.numbers[depth + 1, KZZ] = scratch.numbers[depth, KZZ] - slope_z * rows[frame + WITH_Z, j]
    for k in range(first, end, DOUBLES):
        row = conditioned_row(block, rows, depth, j, k)
        store(rows, frame + FACTOR, k, row * root)
        store(rows, child + WITH_X, k, load(rows, frame + WITH_X, k) - slope_x * row)
        store(rows, child + WITH_Y, k, load(rows, frame + WITH_Y, k) - slope_y * row)
        store(rows, child + WITH_Z, k, load(rows, frame + WITH_Z, k) - slope_z * row)
        store(rows, child + VARIANCE, k, load(rows, frame + VARIANCE, k) - row * row * inverse)
