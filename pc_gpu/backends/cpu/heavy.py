"""The deep search's bound at level 2, in float32: of a pair that separates, one candidate must be heavy.

Floors of a node's own would cost more than its search. Where neighbourhoods are a large part of all variables, one
set of floors serves them all.
"""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.bound import balance_ends, find_common, score_candidates
from pc_gpu.backends.cpu.floors import find_floors, make_floors
from pc_gpu.backends.cpu.frames import FIRST, KXY, LEFT, ROWS, SCORE, VARIANCE, WITH_X, WITH_Y
from pc_gpu.backends.cpu.simd import FLOATS, bits, count_bits, load, store, where
from pc_gpu.backends.cpu.strips import strip_matrices
from pc_gpu.backends.cpu.workers import Workers
from pc_gpu.backends.device import SetSearch
from pc_gpu.config import FACTOR_ROUNDS, LEAST_DEVIATION
from pc_gpu.correlations import Correlations
from pc_gpu.jit import helper, inline
from pc_gpu.memory import Budget

# The bound pays from this degree on, and its floors from this many tests for each of their entries.
LEAST_DEGREE, TESTS_PER_ENTRY = 96, 2000
# A candidate with a lower floor is always heavy, which keeps the scores' errors small.
USABLE_FLOOR = 0.01


class Bound(NamedTuple):
    """The first frame of a deep search, as in frames.py."""

    shared: Array  # per variable: 1 / floor or else 0, and then its loadings
    least_degree: int
    weights: Array
    loadings: Array
    work: Array
    rows: Array
    numbers: Array
    counters: Array


def share_floors(correlations: Correlations, search: SetSearch, workers: Workers, memory: Budget) -> Array | None:
    """For `Bound.shared`, if the bound pays."""
    if not correlations.is_matrix or len(search.candidates) < 2 * LEAST_DEGREE:
        return None
    degrees = np.diff(search.candidate_indptr)
    size = int(search.candidates.max()) + 1 if correlations.definite else correlations.n_variables
    tests = (np.diff(search.indptr) * (degrees >= LEAST_DEGREE)) @ degrees**2.0 / 2
    if tests <= TESTS_PER_ENTRY * size * size or not memory.fits(4 * (size + 128) ** 2):
        return None
    return find_shared_floors(correlations, size, workers)


def find_shared_floors(correlations: Correlations, size: int, workers: Workers) -> Array | None:
    """For the first `size` variables, as the neighbours of a node that correlates with none.

    If the matrix may be indefinite, only floors that are all safe prove that no skipped test is undefined.
    """
    floors, rounds = make_floors(size, 2), 1 if correlations.definite else FACTOR_ROUNDS
    floors.rest[:size, :size] = correlations.table[:size, :size]
    ((n_factors, is_safe),) = workers.run(lambda _: find_floors(floors, size, 2, rounds, 1.0), 1, 10 * size * size)
    if not (correlations.definite or is_safe):
        return None
    values = floors.values[:, :size]
    weights = np.divide(1, values, out=np.zeros_like(values), where=values >= USABLE_FLOOR)
    return np.concatenate([weights, floors.loadings[:n_factors, :size]]).T.copy()


def make_bound(shared: Array, max_degree: int) -> Bound:
    weights, loadings, work, rows = strip_matrices((1, shared.shape[1] - 1, 2, ROWS), max_degree, np.float32)
    return Bound(shared, LEAST_DEGREE, weights, loadings, work, rows, np.empty((1, 5)), np.zeros((1, 5), np.int64))


@inline
def prepare_bound(bound: Bound, candidates: Array) -> None:
    for k in range(np.uint64(len(candidates))):
        known = bound.shared[np.uint64(candidates[k])]
        bound.weights[0, k] = known[0]
        for factor in range(np.uint64(len(bound.loadings))):
            bound.loadings[factor, k] = known[1:][factor]


@helper
def score_edge(bound: Bound, block: Array, degree: int, y: int, limit: float, error: float) -> tuple[float, int]:
    """The score from which a candidate is heavy, and how many are. Entries of the block are off by up to `error`."""
    rows, c = bound.rows, block[y, degree]
    for k in range(0, degree, FLOATS):
        a, b = load(block, degree, k), load(block, y, k)
        in_pool = a * b >= -math.inf
        store(rows, WITH_X, k, where(in_pool, a, 0.0))
        store(rows, WITH_Y, k, where(in_pool, b, 0.0))
        store(rows, VARIANCE, k, where(in_pool, 1.0, math.nan))
    bound.numbers[0, KXY], bound.counters[0, FIRST], bound.counters[0, LEFT] = c, 0, degree
    balance = balance_ends(rows, bound.weights, degree)
    find_common(bound, degree, len(bound.loadings), balance)
    shared = score_candidates(bound, np.int64(0), degree, balance, np.int64(2))
    # Ends that leave a test undefined have no covariance left either.
    need = (abs(c) - error - limit - LEAST_DEVIATION) * (1 + limit) - shared - 1e-5
    # The root of a score is off by the error of g, and of at most the whole common factor, over the root of its floor.
    slack = ((balance + 1 / balance) / 2 * error + 3e-6) / math.sqrt(USABLE_FLOOR)
    cut, count = max(math.sqrt(max(need, 0.0) / 2) - slack, 0.0) ** 2, 0
    for k in range(0, degree, FLOATS):
        count += count_bits(heavy_among(bound, k, cut))
    return cut, count


@inline
def heavy_among(bound: Bound, k: int, cut: float) -> int:
    """A bit for each heavy candidate from k on. So is any whose score or cut is NaN."""
    is_light = (load(bound.rows, SCORE, k) * 1.0001 <= cut - 1e-9) & (load(bound.weights, 0, k) > 0.0)
    return bits(load(bound.rows, VARIANCE, k) > 0.0) & ~bits(is_light)
