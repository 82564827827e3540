"""Float64 correlations, read from a matrix or computed from standardised rows."""

import math

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import DOUBLES, SQUARE, load, splat, total, transpose
from pc_gpu.config import MATRIX, SINE_ROWS
from pc_gpu.jit import helper, inline

# A larger block has enough entries in each row of the matrix to share its cache lines.
SCATTERED_SIZE = 24


@helper
def _sine(product: float) -> float:
    return 2 * math.sin(product * (math.pi / 6))


@inline
def correlation(table: Array, form: int, i: int, j: int) -> float:
    if form == MATRIX:
        return table[i, j]
    products = splat(0.0)
    for sample in range(0, table.shape[1], DOUBLES):
        products += load(table, i, sample) * load(table, j, sample)
    return _sine(total(products)) if form == SINE_ROWS else total(products)


@helper
def fill_block(table: Array, form: int, nodes: Array, size: int, block: Array) -> None:
    """block[i, j] becomes the correlation of nodes[i] and nodes[j], for i and j below `size`."""
    if form == MATRIX and size > SCATTERED_SIZE:
        for i in range(np.uint64(size)):
            for j in range(i):
                block[i, j] = table[np.uint64(nodes[i]), np.uint64(nodes[j])]
    elif form == MATRIX:
        for i in range(size):
            for j in range(i):
                # Reading one triangle of the matrix halves the memory that competes for the cache.
                low, high = min(nodes[i], nodes[j]), max(nodes[i], nodes[j])
                block[i, j] = table[np.uint64(high), np.uint64(low)]
    for i in range(0, 0 if form == MATRIX else size, 2):
        i1 = min(i + 1, size - 1)
        for j in range(0, i1, 4):
            # Eight products at a time share their loads; at the edge some are computed twice.
            j1, j2, j3 = min(j + 1, i1), min(j + 2, i1), min(j + 3, i1)
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = splat(0.0)
            for sample in range(0, table.shape[1], DOUBLES):
                u0, u1 = load(table, nodes[i], sample), load(table, nodes[i1], sample)
                v0, v1 = load(table, nodes[j], sample), load(table, nodes[j1], sample)
                v2, v3 = load(table, nodes[j2], sample), load(table, nodes[j3], sample)
                s00, s01, s02, s03 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2, s03 + u0 * v3
                s10, s11, s12, s13 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2, s13 + u1 * v3
            block[i, j], block[i, j1], block[i, j2], block[i, j3] = total(s00), total(s01), total(s02), total(s03)
            block[i1, j], block[i1, j1], block[i1, j2], block[i1, j3] = total(s10), total(s11), total(s12), total(s13)
    for i in range(size if form == SINE_ROWS else 0):
        for j in range(i):
            block[i, j] = _sine(block[i, j])
    whole = size & -SQUARE
    for i in range(size):
        block[i, i] = 1.0
        for j in range(i & -SQUARE if i < whole else 0, i):
            block[np.uint64(j), np.uint64(i)] = block[np.uint64(i), np.uint64(j)]
    for i in range(0, whole, SQUARE):
        for j in range(0, i, SQUARE):
            transpose(block, i, j, block, j, i)
