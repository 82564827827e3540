"""The deep search's bound at level 2, in float32: of a pair that separates, one candidate must be heavy."""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends import shared_floors
from pc_gpu.backends.cpu.bound import score_first
from pc_gpu.backends.cpu.common_factor import find_common, find_duals
from pc_gpu.backends.cpu.frames import FIRST, KXY, LEFT, NEED, NUMBERS, ROWS, SCORE, VARIANCE, WITH_X, WITH_Y
from pc_gpu.backends.cpu.simd import FLOATS, bits, count_bits, load, splat_for, store, where
from pc_gpu.backends.cpu.strips import STRIP, strip_matrices
from pc_gpu.backends.cpu.words import append_word, list_columns
from pc_gpu.config import LEAST_DEVIATION, SCORE_ROOM, SHARED_FACTORS, USABLE_FLOOR
from pc_gpu.jit import helper, inline


class Bound(NamedTuple):
    """The first frame of a deep search, as in frames.py."""

    shared: Array  # as `find_shared_floors` returns
    least_degree: int
    weights: Array
    loadings: Array
    duals: Array
    work: Array
    rows: Array
    numbers: Array
    counters: Array
    words: Array
    listed: Array  # the heavy candidates, and then a STRIP of any others


def make_bound(shared: Array, max_degree: int) -> Bound:
    matrices = strip_matrices((1, SHARED_FACTORS, SHARED_FACTORS, 2 + SHARED_FACTORS, ROWS), max_degree + 1, np.float32)
    frame, lists = (np.empty((1, NUMBERS)), np.zeros((1, 5), np.int64)), np.zeros((2, max_degree + STRIP), np.int64)
    return Bound._make((shared, shared_floors.LEAST_DEGREE, *matrices, *frame, *lists))


@inline
def prepare_bound(bound: Bound, candidates: Array) -> None:
    for k in range(np.uint64(len(candidates))):
        known = bound.shared[np.uint64(candidates[k])]
        bound.weights[0, k] = known[0]
        for factor in range(SHARED_FACTORS):
            bound.loadings[factor, k] = known[1 + factor]
    store(bound.weights, 0, len(candidates), splat_for(bound.weights, 0.0))
    find_duals(bound, len(candidates), np.int64(SHARED_FACTORS), np.int64(2))


@helper
def list_heavy(bound: Bound, block: Array, degree: int, y: int, limit: float, error: float) -> int:
    """Returns how many candidates are heavy. Entries of the block are off by up to `error`."""
    rows, c = bound.rows, block[y, degree]
    for k in range(0, degree, FLOATS):
        a, b = load(block, degree, k), load(block, y, k)
        in_pool = a * b >= -math.inf
        store(rows, WITH_X, k, where(in_pool, a, 0.0))
        store(rows, WITH_Y, k, where(in_pool, b, 0.0))
        store(rows, VARIANCE, k, where(in_pool, 1.0, math.nan))
    # Ends that leave a test undefined have no covariance left either.
    bound.numbers[0, NEED] = (abs(c) - error - limit - LEAST_DEVIATION) * (1 + limit) - 1e-5
    bound.numbers[0, KXY], bound.counters[0, FIRST], bound.counters[0, LEFT] = c, 0, degree
    balance = find_common(bound, degree, y, np.int64(SHARED_FACTORS))
    score_first(bound, degree, np.int64(2), balance)
    # A root is off by the errors of the ends, and of at most the whole common factor, over the root of its floor.
    slack = ((balance + 1 / balance) / 2 * error + 3e-6) ** 2 / USABLE_FLOOR
    cut, n_words, count = (bound.numbers[0, NEED] / 2 - (1 + 2 / SCORE_ROOM) * slack) / (1 + SCORE_ROOM), 0, 0
    for k in range(0, degree, FLOATS):
        # A candidate whose score or cut is NaN is heavy.
        is_light = (load(rows, SCORE, k) * 1.0001 <= cut - 1e-9) & (load(bound.weights, 0, k) > 0.0)
        heavy = bits(load(rows, VARIANCE, k) > 0.0) & ~bits(is_light)
        n_words, count = append_word(bound.words, n_words, k << 32 | heavy), count + count_bits(heavy)
    list_columns(bound.words, count, bound.listed)
    return count
