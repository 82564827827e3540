"""Several vectors of a row at a time, in float32 or float64, which keeps the multipliers busy."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.simd import DOUBLES, FLOATS, lanes_of, load, splat_for, store
from pc_gpu.jit import inline

STRIP = 4  # vectors


def strip_matrices(heights: tuple[int, ...], length: int, dtype: Any) -> list[Array]:
    """Zeroed matrices in one allocation, whose rows have room for `length` entries."""
    lanes = DOUBLES if dtype == np.float64 else FLOATS
    # A strip may start at a row's last vector. An odd number of cache lines keeps a column out of one cache set.
    width, ends = round_up(length, lanes) + (STRIP - 1) * lanes | lanes, list(accumulate(heights, initial=0))
    wide = aligned(np.zeros, ends[-1], width, dtype)
    return [wide[start:end] for start, end in pairwise(ends)]


@inline
def load_strip(matrix: Array, row: int, k: int) -> tuple:
    step = lanes_of(matrix)
    return (
        load(matrix, row, k),
        load(matrix, row, k + step),
        load(matrix, row, k + 2 * step),
        load(matrix, row, k + 3 * step),
    )


@inline
def combine_rows(matrix: Array, weights: Array, count: int, k: int, target: Array, row: int) -> None:
    """target[row] = weights[:count] @ matrix[:count], in the STRIP from column k on."""
    u0 = u1 = u2 = u3 = splat_for(matrix, 0.0)
    for j in range(count):
        w, (v0, v1, v2, v3) = weights[np.uint64(j)], load_strip(matrix, j, k)
        u0, u1, u2, u3 = u0 + w * v0, u1 + w * v1, u2 + w * v2, u3 + w * v3
    for i, vector in enumerate((u0, u1, u2, u3)):
        store(target, row, k + i * lanes_of(matrix), vector)
