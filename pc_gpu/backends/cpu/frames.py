"""One thread's working memory for the deep search, and the step from one frame to the next.

A frame holds the state after conditioning on the members picked so far: the 2 x 2 covariance K of the edge's ends, the
variance of the bound's common factor z, and for each candidate its covariances with those three and its own variance,
which is NaN once it has left the pool. Its NEED is what the scores of the members still to pick must add up to.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.floors import Floors, make_floors
from pc_gpu.backends.cpu.notes import Notes
from pc_gpu.backends.cpu.simd import bits, lanes_of, load, store
from pc_gpu.backends.cpu.strips import load_strip, strip_matrices
from pc_gpu.config import COMMON_FACTORS, MIN_VARIANCE
from pc_gpu.jit import inline

# A frame's rows, its numbers and its counters.
WITH_X, WITH_Y, WITH_Z, VARIANCE, SCORE, FACTOR, TOP_SCORES, ROWS = range(8)
KXX, KXY, KYY, KZZ, SHARED_SCORE, NEED, CLARITY, NUMBERS = range(8)
PICK, BRANCHED, RANKED, FIRST, LEFT = range(5)


class Scratch(NamedTuple):
    block: Array  # correlations of the candidates, strongest first, then of the node, and a spare row
    nodes: Array
    places: Array  # where each row of the block stands in the node's list
    ranks: Array  # the reverse of `places`
    weights: Array  # per depth: 1 / floor
    loadings: Array  # a row per leading factor
    duals: Array  # as common_factor.py describes
    work: Array  # two rows, and then one per leading factor
    rows: Array
    numbers: Array
    counters: Array
    notes: Notes
    floors: Floors
    members: Array  # the ends and a set that is to be decided in float64
    exact: Array  # their block


_NO_FLOORS = make_floors(0, 2)


def make_scratch(max_degree: int, max_bounded_degree: int, level: int, notes: Notes, is_rough: bool) -> Scratch:
    n_factors = COMMON_FACTORS if max_bounded_degree else 0
    heights = max_degree + 2, level - 1, n_factors, n_factors, 2 + n_factors, level * ROWS
    block, *matrices = strip_matrices(heights, max(max_degree + 1, n_factors), np.float32 if is_rough else np.float64)
    nodes, places, ranks, members = np.empty((4, max(block.shape[1], level + 2)), np.int64)
    numbers, counters = np.empty((level, NUMBERS)), np.empty((level, 5), np.int64)
    floors = make_floors(max_bounded_degree, level) if max_bounded_degree else _NO_FLOORS
    exact = members, np.empty((level + 2, level + 2))
    return Scratch._make((block, nodes, places, ranks, *matrices, numbers, counters, notes, floors, *exact))


@inline
def conditioned_row(block: Array, rows: Array, depth: int, j: int, k: int) -> object:
    """Covariances of candidate j with the candidates from k on, given the members picked before `depth`."""
    row = load(block, j, k)
    for member in range(depth):
        row -= rows[np.uint64(member * ROWS + FACTOR), np.uint64(j)] * load(rows, member * ROWS + FACTOR, k)
    return row


@inline
def conditioned_strip(block: Array, rows: Array, depth: int, j: int, k: int) -> tuple:
    """A STRIP of the same."""
    u0, u1, u2, u3 = load_strip(block, j, k)
    for member in range(depth):
        factor = rows[np.uint64(member * ROWS + FACTOR), np.uint64(j)]
        v0, v1, v2, v3 = load_strip(rows, member * ROWS + FACTOR, k)
        u0, u1, u2, u3 = u0 - factor * v0, u1 - factor * v1, u2 - factor * v2, u3 - factor * v3
    return u0, u1, u2, u3


@inline
def condition(numbers: Array, depth: int, a: Any, b: Any, variance: Any) -> tuple:
    """Condition the ends on one candidate, or on each of a vector. The first value says whether tests stay defined."""
    inverse = 1.0 / variance
    slope_x, slope_y = a * inverse, b * inverse
    kxx, kyy = numbers[depth, KXX] - a * slope_x, numbers[depth, KYY] - b * slope_y
    defined = (variance > MIN_VARIANCE) & (kxx > MIN_VARIANCE) & (kyy > MIN_VARIANCE)
    return defined, inverse, slope_x, slope_y, kxx, numbers[depth, KXY] - a * slope_y, kyy


@inline
def pick(scratch: Scratch, depth: int, j: int, degree: int) -> tuple[bool, tuple]:
    """Move candidate j from the pool to the set, and give the next frame its numbers and counters.

    Returns whether tests stay defined, and the step for `condition_pool`.
    """
    rows, numbers, frame = scratch.rows, scratch.numbers, depth * ROWS
    a, b, h = rows[frame + WITH_X, j], rows[frame + WITH_Y, j], rows[frame + WITH_Z, j]
    defined, inverse, slope_x, slope_y, kxx, kxy, kyy = condition(numbers, depth, a, b, rows[frame + VARIANCE, j])
    counters, child, first = scratch.counters[depth], scratch.counters[depth + 1], scratch.counters[depth, FIRST]
    rows[frame + VARIANCE, j], counters[PICK], counters[LEFT] = math.nan, j, counters[LEFT] - 1
    while not bits(load(rows, frame + VARIANCE, first) >= -math.inf) and first + lanes_of(rows) < degree:
        first += lanes_of(rows)
    child[FIRST], child[LEFT], child[BRANCHED], child[RANKED] = first, counters[LEFT], 0, 0
    numbers[depth + 1, KXX], numbers[depth + 1, KXY], numbers[depth + 1, KYY] = kxx, kxy, kyy
    numbers[depth + 1, KZZ] = numbers[depth, KZZ] - h * inverse * h
    return defined, (j, inverse, math.sqrt(inverse), slope_x, slope_y, h * inverse)


@inline
def condition_pool(scratch: Scratch, depth: int, k: int, step: tuple) -> tuple:
    """Fill the next frame's rows for the candidates from k on, and return them."""
    (j, inverse, root, slope_x, slope_y, slope_z), rows, frame = step, scratch.rows, depth * ROWS
    row = conditioned_row(scratch.block, rows, depth, j, k)
    a, b = load(rows, frame + WITH_X, k) - slope_x * row, load(rows, frame + WITH_Y, k) - slope_y * row
    h, variance = load(rows, frame + WITH_Z, k) - slope_z * row, load(rows, frame + VARIANCE, k) - row * row * inverse
    store(rows, frame + FACTOR, k, row * root)
    store(rows, frame + ROWS + WITH_X, k, a)
    store(rows, frame + ROWS + WITH_Y, k, b)
    store(rows, frame + ROWS + WITH_Z, k, h)
    store(rows, frame + ROWS + VARIANCE, k, variance)
    return a, b, h, variance
