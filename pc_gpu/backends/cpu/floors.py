"""Variance floors: a diagonal D with R - D positive definite, for the correlations R of a node's neighbours."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import DOUBLES, load, store
from pc_gpu.config import FLOOR_PIVOT, FLOOR_SHARE, FLOOR_TRIALS
from pc_gpu.jit import helper


@helper
def _invert(matrix: Array, size: int) -> bool:
    """Sweep a symmetric matrix's lower triangle into minus its inverse. False if it is not safely positive definite.

    A sweep on pivot d subtracts u u' / d, where u is the pivot's row less 1 at the pivot, and then 2 from the pivot.
    """
    u = len(matrix) - 1
    for k in range(size):
        if not matrix[k, k] > FLOOR_PIVOT:
            return False
        scale = 1 / matrix[k, k]
        for j in range(size):
            matrix[u, j] = matrix[np.uint64(max(j, k)), np.uint64(min(j, k))] - (j == k)
        for i in range(size):
            factor = matrix[u, i] * scale
            for j in range(0, i + 1, DOUBLES):
                store(matrix, i, j, load(matrix, i, j) - factor * load(matrix, u, j))
        matrix[k, k] -= 2
    for k in range(size):  # noqa: SIM110 (Numba compiles no generators here)
        if not -matrix[k, k] < 1 / FLOOR_PIVOT:
            return False
    return True


@helper
def find_floors(block: Array, degree: int, matrix: Array, floors: Array, room: Array) -> bool:
    """Fill `floors` for the first `degree` rows of `block`, whose next row is the node itself. False if none exist.

    Each trial adds a share of what the last inverse leaves unexplained, and halves the share when that was too much.
    """
    share, found = FLOOR_SHARE, False
    for k in range(degree + 1):
        floors[k] = room[k] = 0.0
    for trial in range(FLOOR_TRIALS + 1):
        # With the node in the first trial, success also proves that none of its tests is undefined.
        size = degree + (trial == 0)
        for i in range(size):
            for j in range(0, i + 1, DOUBLES):
                store(matrix, i, j, load(block, i, j))
            matrix[i, i] -= floors[i] + share * room[i]
        if _invert(matrix, size):
            found = trial > 0
            for k in range(degree):
                floors[k] += share * room[k]
                room[k] = -1 / matrix[k, k]
        elif trial == 0:
            return False
        else:
            share /= 2
    return found
