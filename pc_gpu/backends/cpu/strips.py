"""Several vectors of a row at a time, in float32 or float64, which keeps the multipliers busy."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import lanes_of, load, splat_for, store
from pc_gpu.jit import inline

STRIP = 4  # vectors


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
