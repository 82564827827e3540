"""Variance floors: a diagonal D with R - D positive definite, for the correlations R of a node's neighbours."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.frames import STRIP, combine_rows
from pc_gpu.backends.cpu.simd import DOUBLES, load, splat, store
from pc_gpu.config import FLOOR_PIVOT, FLOOR_SHARE, FLOOR_TRIALS
from pc_gpu.jit import helper, inline


@inline
def _invert(block: Array, size: int, factors: Array) -> bool:
    """Eliminate [A | I] into [U | L^-1] row by row, where A is the block less the diagonal in the last row of U.

    The last row of L^-1 becomes the diagonal of A's inverse. False if A is not safely positive definite.
    """
    upper, lower, last = factors[0], factors[1], factors.shape[1] - 1
    multiples, reciprocals = upper[last - 1], lower[last - 1]
    for k in range(0, size, DOUBLES):
        store(lower, last, k, splat(0.0))
    for i in range(size):
        for k in range(np.uint64(i)):
            multiples[k] = -upper[k, np.uint64(i)] * reciprocals[k]
        for k in range(i & -DOUBLES, size, STRIP):
            combine_rows(upper, multiples, np.int64(0), i, k, upper, i)
        for k in range(i & -DOUBLES, size, DOUBLES):
            store(upper, i, k, load(upper, i, k) + load(block, i, k))
        pivot = upper[i, i] - upper[last, i]
        if not pivot > FLOOR_PIVOT:
            return False
        for k in range(0, i + 1, STRIP):
            combine_rows(lower, multiples, k, i, k, lower, i)
        reciprocals[i] = 1 / pivot
        for k in range(0, i, DOUBLES):
            store(lower, last, k, load(lower, last, k) + load(lower, i, k) * load(lower, i, k) * reciprocals[i])
        lower[i, i], lower[last, i] = 1.0, reciprocals[i]
    for k in range(size):  # noqa: SIM110 (Numba compiles no generators here)
        if not lower[last, k] < 1 / FLOOR_PIVOT:
            return False
    return True


@helper
def find_floors(block: Array, degree: int, factors: Array, floors: Array, room: Array) -> bool:
    """Fill `floors` for the first `degree` rows of `block`, whose next row is the node itself. False if none exist.

    Each trial adds a share of what the last inverse leaves unexplained, and halves the share when that was too much.
    """
    share, found = FLOOR_SHARE, False
    for k in range(degree + 1):
        floors[k] = room[k] = 0.0
    for trial in range(FLOOR_TRIALS + 1):
        # With the node in the first trial, success also proves that none of its tests is undefined.
        size = degree + (trial == 0)
        for k in range(size):
            factors[0, -1, k] = floors[k] + share * room[k]
        if _invert(block, size, factors):
            found = trial > 0
            for k in range(degree):
                floors[k] += share * room[k]
                room[k] = 1 / factors[1, -1, k]
        elif trial == 0:
            return False
        else:
            share /= 2
    return found
