"""A vector times a matrix, in float32 or float64."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import lanes_of, load, splat_for, store
from pc_gpu.jit import inline

STRIP = 4  # vectors


@inline
def combine_rows(matrix: Array, weights: Array, count: int, k: int, target: Array, row: int) -> None:
    """target[row] = weights[:count] @ matrix[:count], in the STRIP from column k on."""
    k1, k2, k3 = k + lanes_of(matrix), k + 2 * lanes_of(matrix), k + 3 * lanes_of(matrix)
    u0 = u1 = u2 = u3 = splat_for(matrix, 0.0)
    for j in range(count):
        w = weights[np.uint64(j)]
        u0, u1 = u0 + w * load(matrix, j, k), u1 + w * load(matrix, j, k1)
        u2, u3 = u2 + w * load(matrix, j, k2), u3 + w * load(matrix, j, k3)
    store(target, row, k, u0)
    store(target, row, k1, u1)
    store(target, row, k2, u2)
    store(target, row, k3, u3)
