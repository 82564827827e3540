"""Variance floors: loadings L and a diagonal D such that R - L'L - D is positive semidefinite on every set of a level.

R holds the correlations of a node's neighbours. What the factors leave of it is nearly diagonal, and a set of l
members sees only l - 1 other entries of a row, so Gershgorin's theorem gives D (docs/algorithm.md).
"""

import math
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import FLOATS, bits, largest, load, maximum, minimum, splat, store, total
from pc_gpu.backends.cpu.strips import STRIP, combine_rows, strip_matrices
from pc_gpu.backends.device import most_factors
from pc_gpu.config import FACTOR_SHARE, FACTORS_PER_MEMBER, GOOD_FLOOR, LEAST_FLOOR, POWER_STEPS
from pc_gpu.jit import inline, kernel

# Rows of work space. The first three are of what the factors leave: its diagonal, 1 over that, and its rows' squares.
# From _SHARES on, each row's largest entries on the scale of correlations.
_VARIANCE, _INVERSE, _ENERGY, _DIRECTION, _IMAGE, _SCALE, _SHARES = range(7)
_ZERO = np.float32(0)


class Floors(NamedTuple):
    """In float32, for a node's candidates and then the node."""

    rest: Array  # at first their correlations; then what the factors leave, with a diagonal of zeros
    loadings: Array  # a row per factor
    values: Array  # a row for each number of members that are picked already
    work: Array
    tops: Array  # a vector per member


def make_floors(max_degree: int, level: int) -> Floors:
    heights = max_degree + 1, most_factors(level), level - 1, _SHARES + level
    rest, loadings, values, work = strip_matrices(heights, max_degree + 1, np.float32)
    return Floors(rest, loadings, values, work, np.empty((level, FLOATS), np.float32))


@inline
def _remove_factor(floors: Floors, factor: int, size: int) -> None:
    rest, loadings, work = floors.rest, floors.loadings, floors.work
    for k in range(0, size, FLOATS):
        variances = load(work, _VARIANCE, k) - load(loadings, factor, k) * load(loadings, factor, k)
        store(work, _VARIANCE, k, variances)
        store(work, _INVERSE, k, 1 / variances)
    for j in range(np.uint64(size)):
        rest[j, j] = loadings[factor, j] ** 2  # which leaves zero
    for k in range(0, size, FLOATS):
        energies, column = splat(_ZERO), load(loadings, factor, k)
        for j in range(size):
            entries = load(rest, j, k) - loadings[factor, np.uint64(j)] * column
            store(rest, j, k, entries)
            energies += entries * entries * work[_INVERSE, np.uint64(j)]
        store(work, _ENERGY, k, energies * load(work, _INVERSE, k))


@inline
def _find_factor(floors: Floors, factor: int, size: int) -> None:
    """Power steps from the row with the most left in it, so that a small module gets a factor as a broad one does.

    Each keeps half the last direction, or negative eigenvalues, which reach down to -1, could win.
    """
    rest, work, start = floors.rest, floors.work, 0
    for j in range(size):
        start = j if work[_ENERGY, j] > work[_ENERGY, start] else start
    for k in range(0, size, FLOATS):
        store(work, _IMAGE, k, load(rest, start, k))
        store(work, _DIRECTION, k, splat(_ZERO))
    work[_DIRECTION, start] = 1.0
    for _ in range(POWER_STEPS):
        for k in range(0, size, FLOATS):
            store(work, _DIRECTION, k, load(work, _IMAGE, k) * load(work, _INVERSE, k) + load(work, _DIRECTION, k) / 2)
        for k in range(0, size, STRIP * FLOATS):
            combine_rows(rest, work[_DIRECTION], size, k, work, np.int64(_IMAGE))
    images = lengths = heaviest = splat(_ZERO)
    for k in range(0, size, FLOATS):
        direction = load(work, _DIRECTION, k)
        squares = direction * direction * load(work, _VARIANCE, k)
        images += direction * load(work, _IMAGE, k)
        lengths, heaviest = lengths + squares, maximum(squares, heaviest)
    scale = math.sqrt(min(max(total(images), 0.0) / np.float64(total(lengths)) ** 2, FACTOR_SHARE / largest(heaviest)))
    for k in range(0, size, FLOATS):
        store(floors.loadings, factor, k, scale * load(work, _DIRECTION, k) * load(work, _VARIANCE, k))


@inline
def _keep_largest(floors: Floors, k: int, first: int, end: int) -> None:
    """Merge these rows' scaled sizes into the largest so far, for the columns from k on."""
    tops = floors.tops
    for j in range(first, end):
        sizes = abs(load(floors.rest, j, k)) * floors.work[_SCALE, np.uint64(j)]
        for rank in range(len(tops)):
            held = load(tops, rank, 0)
            store(tops, rank, 0, maximum(sizes, held))
            sizes = minimum(sizes, held)


@inline
def _rank_entries(floors: Floors, degree: int, error: float) -> tuple[float, bool]:
    """The least share of its variance that a floor keeps, and whether all are safe.

    Both are for sets with one more member, which may be the node.
    """
    work, tops, negated_least, is_safe = floors.work, floors.tops, splat(np.float32(-1)), True
    for k in range(0, degree + 1, FLOATS):
        store(work, _SCALE, k, math.sqrt(load(work, _INVERSE, k)))
    for k in range(0, degree + 1, FLOATS):
        for rank in range(len(tops)):
            store(tops, rank, 0, splat(_ZERO))
        _keep_largest(floors, k, np.int64(0), degree)
        for rank in range(len(tops)):
            store(work, _SHARES + rank, k, load(tops, rank, 0) * load(work, _SCALE, k))
        _keep_largest(floors, k, degree, degree + 1)
        kept = 1 - error * load(work, _INVERSE, k)
        for rank in range(len(tops)):
            kept -= load(tops, rank, 0) * load(work, _SCALE, k)
        is_safe &= bits(kept * load(work, _VARIANCE, k) > LEAST_FLOOR) == (1 << FLOATS) - 1
        negated_least = maximum(0 - kept, negated_least)
    return -largest(negated_least), is_safe


@inline
def _set_values(floors: Floors, degree: int, level: int, least: float, error: float) -> None:
    """A member that is picked needs no floor, so it takes most of its entries with the others upon itself."""
    work = floors.work
    for k in range(0, degree, FLOATS):
        for picked in range(level - 1):
            kept, spare = splat(np.float32(1)), least / (level - picked)
            for rank in range(level - 1):
                share = load(work, _SHARES + rank, k)
                kept -= share if rank < level - picked - 1 else share * share / (share + spare)
            store(floors.values, picked, k, kept * load(work, _VARIANCE, k) - error)


@kernel
def find_floors(floors: Floors, degree: int, level: int, rounds: int, headroom: float) -> tuple[int, bool]:
    """Returns the number of factors, and whether every floor is safe, so that none of the node's tests is undefined.

    Otherwise only sets of the first row's positive floors are bounded.
    """
    size, n_factors, least, error, is_safe = degree + 1, np.int64(0), 0.0, 0.0, False
    for j in range(size):
        store(floors.rest, j, size, splat(_ZERO))
    for k in range(0, size, FLOATS):
        store(floors.work, _VARIANCE, k, splat(np.float32(1)))
        store(floors.loadings, 0, k, splat(_ZERO))
    _remove_factor(floors, n_factors, size)
    for _ in range(rounds):
        for _ in range(FACTORS_PER_MEMBER * level):
            _find_factor(floors, n_factors, size)
            _remove_factor(floors, n_factors, size)
            n_factors += 1
        # Each factor rounds an entry of at most 2, and its product. The rest covers the floors' own sums.
        error = headroom * (level + 1) * (3 * n_factors + 10) * 2.0**-24
        least, is_safe = _rank_entries(floors, degree, error)
        if least > GOOD_FLOOR:
            break
    _set_values(floors, degree, level, least, error)
    return int(n_factors), is_safe
