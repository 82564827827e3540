"""Variance floors: loadings L and a diagonal D such that R - L'L - D is positive semidefinite on every set of a level.

R holds the correlations of a node's neighbours. What the factors leave of it is nearly diagonal, and a set of l
members sees only l - 1 other entries of a row, so Gershgorin's theorem gives D (docs/algorithm.md).
"""

import math

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.frames import STRIP, WORK_ROWS, Scratch, combine_rows
from pc_gpu.backends.cpu.simd import DOUBLES, bits, largest, load, maximum, minimum, splat, store, total
from pc_gpu.config import FACTOR_ROUNDS, FACTOR_SHARE, FACTORS_PER_MEMBER, GOOD_FLOOR, LEAST_FLOOR, POWER_STEPS
from pc_gpu.jit import helper, inline

# Rows of work space. The first three are of what the factors leave: its diagonal, 1 over that, and its rows' squares.
_VARIANCE, _INVERSE, _ENERGY, _DIRECTION, _IMAGE, _SCALE, _FLOOR = range(WORK_ROWS)


@inline
def _remove_factor(scratch: Scratch, factor: int, size: int) -> None:
    rest, loadings, work = scratch.rest, scratch.loadings, scratch.work
    for k in range(0, size, DOUBLES):
        variances = load(work, _VARIANCE, k) - load(loadings, factor, k) * load(loadings, factor, k)
        store(work, _VARIANCE, k, variances)
        store(work, _INVERSE, k, 1 / variances)
    for j in range(np.uint64(size)):
        rest[j, j] = loadings[factor, j] ** 2  # which leaves zero
    for k in range(0, size, DOUBLES):
        energies, column = splat(0.0), load(loadings, factor, k)
        for j in range(size):
            entries = load(rest, j, k) - loadings[factor, np.uint64(j)] * column
            store(rest, j, k, entries)
            energies += entries * entries * work[_INVERSE, np.uint64(j)]
        store(work, _ENERGY, k, energies * load(work, _INVERSE, k))


@inline
def _find_factor(scratch: Scratch, factor: int, size: int) -> None:
    """Power steps from the row with the most left in it, so that a small module gets a factor as a broad one does.

    Each keeps half the last direction, or negative eigenvalues, which reach down to -1, could win.
    """
    rest, work, start = scratch.rest, scratch.work, 0
    for j in range(size):
        start = j if work[_ENERGY, j] > work[_ENERGY, start] else start
    for k in range(0, size, DOUBLES):
        store(work, _IMAGE, k, load(rest, start, k))
        store(work, _DIRECTION, k, splat(0.0))
    work[_DIRECTION, start] = 1.0
    for _ in range(POWER_STEPS):
        for k in range(0, size, DOUBLES):
            store(work, _DIRECTION, k, load(work, _IMAGE, k) * load(work, _INVERSE, k) + load(work, _DIRECTION, k) / 2)
        for k in range(0, size, STRIP):
            combine_rows(rest, work[_DIRECTION], size, k, work, np.int64(_IMAGE))
    images = lengths = heaviest = splat(0.0)
    for k in range(0, size, DOUBLES):
        direction = load(work, _DIRECTION, k)
        squares = direction * direction * load(work, _VARIANCE, k)
        images += direction * load(work, _IMAGE, k)
        lengths, heaviest = lengths + squares, maximum(squares, heaviest)
    scale = math.sqrt(min(max(total(images), 0.0) / total(lengths) ** 2, FACTOR_SHARE / largest(heaviest)))
    for k in range(0, size, DOUBLES):
        store(scratch.loadings, factor, k, scale * load(work, _DIRECTION, k) * load(work, _VARIANCE, k))


@inline
def _keep_largest(scratch: Scratch, k: int, first: int, end: int, tops: Array) -> None:
    """Merge these rows' scaled sizes into the largest so far, for the columns from k on."""
    for j in range(first, end):
        sizes = abs(load(scratch.rest, j, k)) * scratch.work[_SCALE, np.uint64(j)]
        for rank in range(len(tops)):
            held = load(tops, rank, 0)
            store(tops, rank, 0, maximum(sizes, held))
            sizes = minimum(sizes, held)


@inline
def _set_floors(scratch: Scratch, degree: int) -> tuple[bool, bool]:
    """Whether they are safe, and whether good: both for sets with one more member, which may be the node."""
    work, tops, is_safe, is_good = scratch.work, scratch.tops, True, True
    for k in range(0, degree + 1, DOUBLES):
        store(work, _SCALE, k, math.sqrt(load(work, _INVERSE, k)))
    for k in range(0, degree + 1, DOUBLES):
        for rank in range(len(tops)):
            store(tops, rank, 0, splat(0.0))
        _keep_largest(scratch, k, np.int64(0), degree, tops)
        floors = lower = variances = load(work, _VARIANCE, k)
        deviations = math.sqrt(variances)
        for rank in range(len(tops) - 1):
            floors -= deviations * load(tops, rank, 0)
        store(work, _FLOOR, k, floors)
        _keep_largest(scratch, k, degree, degree + 1, tops)
        for rank in range(len(tops)):
            lower -= deviations * load(tops, rank, 0)
        is_safe &= bits(lower > LEAST_FLOOR) == (1 << DOUBLES) - 1
        is_good &= not bits(lower <= GOOD_FLOOR * variances)
    return is_safe, is_good


@helper
def find_floors(scratch: Scratch, degree: int, level: int) -> int:
    """Fill the loadings, and the weights with 1 / floor. Returns the number of factors, or 0 if there are no floors.

    Floors also prove that none of the node's tests is undefined.
    """
    rest, work, size, n_factors, is_safe = scratch.rest, scratch.work, degree + 1, np.int64(0), False
    for j in range(size):
        for k in range(0, size, DOUBLES):
            store(rest, j, k, load(scratch.block, j, k))
        store(rest, j, size, splat(0.0))
    for k in range(0, size, DOUBLES):
        store(work, _VARIANCE, k, splat(1.0))
        store(scratch.loadings, 0, k, splat(0.0))
    _remove_factor(scratch, n_factors, size)
    for _ in range(FACTOR_ROUNDS):
        for _ in range(FACTORS_PER_MEMBER * level):
            _find_factor(scratch, n_factors, size)
            _remove_factor(scratch, n_factors, size)
            n_factors += 1
        is_safe, is_good = _set_floors(scratch, degree)
        if is_good:
            break
    for k in range(degree * is_safe):
        scratch.weights[0, k] = 1 / work[_FLOOR, k]
    return int(n_factors * is_safe)
