"""Variance floors: loadings L and a diagonal D such that R - L'L - D is positive semidefinite on every set of a level.

R holds the correlations of a node's neighbours. What the factors leave of it is nearly diagonal, and a set of l
members sees only l - 1 other entries of a row, so Gershgorin's theorem gives D (docs/algorithm.md).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import FLOATS, bits, largest, load, maximum, minimum, splat, store, total
from pc_gpu.backends.cpu.strips import STRIP, combine_rows, load_strip, strip_matrices
from pc_gpu.backends.device import most_factors
from pc_gpu.config import FACTOR_SHARE, FACTORS_PER_MEMBER, GOOD_FLOOR, LEAST_FLOOR, POWER_STEPS
from pc_gpu.jit import inline, kernel

# Rows of work space. The first three are of what the factors leave: its diagonal, 1 over that, and its rows' squares.
# From _SHARES on, each row's largest entries on the scale of correlations.
_VARIANCE, _INVERSE, _ENERGY, _DIRECTION, _IMAGE, _SCALE, _SHARES = range(7)
_ZERO = np.float32(0)
# Up to this size a block is searched for longer than its floors take, so they get one more power step.
SMALL_BLOCK = 128


class Floors(NamedTuple):
    """In float32, for a node's candidates and then the node."""

    rest: Array  # at first their correlations; then what the factors leave, with a diagonal of zeros
    loadings: Array  # a row per factor
    values: Array  # a row for each number of members that are picked already
    work: Array


def make_floors(max_degree: int, level: int) -> Floors:
    heights = max_degree + 1, most_factors(level), level - 1, _SHARES + level
    rest, loadings, values, work = strip_matrices(heights, max_degree + 1, np.float32)
    return Floors(rest, loadings, values, work)


@inline
def _subtract(rest: Array, j: int, k: int, own: tuple, column: Any, energies: Any) -> Any:
    """Take a factor out of a vector of row j, whose loading and 1 / variance are `own`, and add up the squares left."""
    entries = load(rest, j, k) - own[0] * column
    store(rest, j, k, entries)
    return energies + entries * entries * own[1]


@inline
def _remove_factor(floors: Floors, factor: int, size: int) -> None:
    rest, loadings, work = floors.rest, floors.loadings, floors.work
    for k in range(0, size, FLOATS):
        variances = load(work, _VARIANCE, k) - load(loadings, factor, k) * load(loadings, factor, k)
        store(work, _VARIANCE, k, variances)
        store(work, _INVERSE, k, 1 / variances)
    for j in range(np.uint64(size)):
        rest[j, j] = loadings[factor, j] ** 2  # which leaves zero
    whole = (size + FLOATS - 1) & -(STRIP * FLOATS)
    for k in range(0, whole, STRIP * FLOATS):
        e0 = e1 = e2 = e3 = splat(_ZERO)
        c0, c1, c2, c3 = load_strip(loadings, factor, k)
        for j in range(size):
            own = loadings[factor, np.uint64(j)], work[_INVERSE, np.uint64(j)]
            e0, e1 = _subtract(rest, j, k, own, c0, e0), _subtract(rest, j, k + FLOATS, own, c1, e1)
            e2, e3 = _subtract(rest, j, k + 2 * FLOATS, own, c2, e2), _subtract(rest, j, k + 3 * FLOATS, own, c3, e3)
        for i, energies in enumerate((e0, e1, e2, e3)):
            store(work, _ENERGY, k + i * FLOATS, energies * load(work, _INVERSE, k + i * FLOATS))
    for k in range(whole, size, FLOATS):
        energies, column = splat(_ZERO), load(loadings, factor, k)
        for j in range(size):
            own = loadings[factor, np.uint64(j)], work[_INVERSE, np.uint64(j)]
            energies = _subtract(rest, j, k, own, column, energies)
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
    eigenvalue = 0.0
    for step in range(POWER_STEPS + (size <= SMALL_BLOCK)):
        for k in range(0, size if step else 0, STRIP * FLOATS):
            combine_rows(rest, work[_DIRECTION], size, k, work, np.int64(_IMAGE))
        images = lengths = splat(_ZERO)
        for k in range(0, size, FLOATS):
            direction, image = load(work, _DIRECTION, k), load(work, _IMAGE, k)
            images, lengths = images + direction * image, lengths + direction * direction * load(work, _VARIANCE, k)
            store(work, _DIRECTION, k, image * load(work, _INVERSE, k) + direction / 2)
        eigenvalue = total(images) / np.float64(total(lengths))
    lengths = heaviest = splat(_ZERO)
    for k in range(0, size, FLOATS):
        squares = load(work, _DIRECTION, k) * load(work, _DIRECTION, k) * load(work, _VARIANCE, k)
        lengths, heaviest = lengths + squares, maximum(squares, heaviest)
    scale = math.sqrt(min(max(eigenvalue, 0.0) / total(lengths), FACTOR_SHARE / largest(heaviest)))
    for k in range(0, size, FLOATS):
        store(floors.loadings, factor, k, scale * load(work, _DIRECTION, k) * load(work, _VARIANCE, k))


@inline
def _rank_entries(floors: Floors, degree: int, level: int, error: float) -> tuple[float, bool]:
    """The least share of its variance that a floor keeps, and whether all are safe.

    Both are for sets with one more member, which may be the node.
    """
    rest, work, negated_least, is_safe = floors.rest, floors.work, splat(np.float32(-1)), True
    for k in range(0, degree + 1, FLOATS):
        store(work, _SCALE, k, math.sqrt(load(work, _INVERSE, k)))
        for rank in range(level):
            store(work, _SHARES + rank, k, splat(_ZERO))
    for j in range(degree):
        scale = work[_SCALE, np.uint64(j)]
        for k in range(0, degree + 1, FLOATS):
            sizes = abs(load(rest, j, k)) * scale
            for rank in range(level):
                held = load(work, _SHARES + rank, k)
                store(work, _SHARES + rank, k, maximum(sizes, held))
                sizes = minimum(sizes, held)
    for k in range(0, degree + 1, FLOATS):
        kept, scales = 1 - error * load(work, _INVERSE, k), load(work, _SCALE, k)
        of_node = abs(load(rest, degree, k)) * work[_SCALE, degree] * scales
        for rank in range(level):
            share = load(work, _SHARES + rank, k) * scales
            store(work, _SHARES + rank, k, share)
            kept -= share if rank < level - 1 else maximum(of_node, share)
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
    """Returns the number of factors, and whether every floor is safe, so that none of the node's tests is undefined."""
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
        least, is_safe = _rank_entries(floors, degree, level, error)
        if least > GOOD_FLOOR:
            break
    _set_values(floors, degree, level, least, error)
    return int(n_factors), is_safe
