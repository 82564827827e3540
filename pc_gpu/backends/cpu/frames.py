"""One thread's working memory for the deep search, and the step from one frame to the next.

A frame holds the state after conditioning on the members picked so far: the 2 x 2 covariance K of the edge's ends, the
variance of the bound's common factor z, and for each candidate its covariances with those three and its own variance,
which is NaN once it has left the pool.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.floors import Floors, make_floors
from pc_gpu.backends.cpu.notes import Notes
from pc_gpu.backends.cpu.simd import lanes_of, load, store
from pc_gpu.backends.cpu.strips import load_strip, strip_matrices
from pc_gpu.backends.device import most_factors
from pc_gpu.config import MIN_VARIANCE
from pc_gpu.jit import inline

# A frame's rows, its numbers and its counters.
WITH_X, WITH_Y, WITH_Z, VARIANCE, SCORE, FACTOR, TOP_SCORES, ROWS = range(8)
KXX, KXY, KYY, KZZ, SHARED_SCORE = range(5)
PICK, BRANCHED, RANKED, FIRST, LEFT = range(5)


class Scratch(NamedTuple):
    block: Array  # correlations of the candidates, strongest first, then of the node, and a spare row
    nodes: Array
    places: Array  # where each row of the block stands in the node's list
    ranks: Array  # the reverse of `places`
    weights: Array  # per depth: 1 / floor
    loadings: Array  # a row per factor
    work: Array  # two rows
    rows: Array
    numbers: Array
    counters: Array
    notes: Notes
    floors: Floors
    members: Array  # the ends and a set that is to be decided in float64
    exact: Array  # their block


_NO_FLOORS = make_floors(0, 2)


def make_scratch(max_degree: int, max_bounded_degree: int, level: int, notes: Notes, is_rough: bool) -> Scratch:
    n_factors = most_factors(level) if max_bounded_degree else 0
    heights, dtype = (max_degree + 2, level - 1, n_factors, 2, level * ROWS), np.float32 if is_rough else np.float64
    block, weights, loadings, work, rows = strip_matrices(heights, max(max_degree + 1, n_factors), dtype)
    nodes, places, ranks, members = np.empty((4, max(block.shape[1], level + 2)), np.int64)
    numbers, counters = np.empty((level, 5)), np.empty((level, 5), np.int64)
    floors = make_floors(max_bounded_degree, level) if max_bounded_degree else _NO_FLOORS
    exact = members, np.empty((level + 2, level + 2))
    return Scratch(block, nodes, places, ranks, weights, loadings, work, rows, numbers, counters, notes, floors, *exact)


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
def condition_pool(
    scratch: Scratch, depth: int, j: int, first: int, end: int, inverse: float, slope_x: float, slope_y: float
) -> None:
    """Fill the next frame's rows from `first` on, given candidate j as well. The last three are from `condition`."""
    root, frame, child = math.sqrt(inverse), depth * ROWS, (depth + 1) * ROWS
    block, rows = scratch.block, scratch.rows
    slope_z = rows[frame + WITH_Z, j] * inverse
    scratch.numbers[depth + 1, KZZ] = scratch.numbers[depth, KZZ] - slope_z * rows[frame + WITH_Z, j]
    for k in range(first, end, lanes_of(rows)):
        row = conditioned_row(block, rows, depth, j, k)
        store(rows, frame + FACTOR, k, row * root)
        store(rows, child + WITH_X, k, load(rows, frame + WITH_X, k) - slope_x * row)
        store(rows, child + WITH_Y, k, load(rows, frame + WITH_Y, k) - slope_y * row)
        store(rows, child + WITH_Z, k, load(rows, frame + WITH_Z, k) - slope_z * row)
        store(rows, child + VARIANCE, k, load(rows, frame + VARIANCE, k) - row * row * inverse)
