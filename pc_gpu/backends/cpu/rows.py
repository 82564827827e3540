"""Standardising on the CPU, while each row is in the cache."""

import math

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import DOUBLES, SQUARE, largest, load, maximum, splat, store, total, transpose
from pc_gpu.jit import kernel


@kernel
def centre_rows(rows: Array, n: int, spreads: Array) -> None:
    """As Device.centre_rows describes. Before each pass, the padding gets a value that changes nothing."""
    width = rows.shape[1]
    for i in range(len(rows)):
        for s in range(n, width):
            rows[i, s] = rows[i, 0]
        highs = negated_lows = splat(-math.inf)
        for s in range(0, width, DOUBLES):
            highs, negated_lows = maximum(load(rows, i, s), highs), maximum(0 - load(rows, i, s), negated_lows)
        high, low = largest(highs), -largest(negated_lows)
        middle = high if high == low else high / 2 + low / 2
        half_range, sums, squares = max(high - middle, middle - low), splat(0.0), splat(0.0)
        for s in range(n, width):
            rows[i, s] = middle
        for s in range(0, width, DOUBLES):
            scaled = (load(rows, i, s) - middle) / (half_range + (half_range == 0))
            store(rows, i, s, scaled)
            sums += scaled
        mean = total(sums) / n
        for s in range(n, width):
            rows[i, s] = mean
        for s in range(0, width, DOUBLES):
            squares += (load(rows, i, s) - mean) * (load(rows, i, s) - mean)
        length = math.sqrt(total(squares))
        inverse, spreads[i] = 1 / (length + (length == 0)), half_range * (length / math.sqrt(n))
        for s in range(0, width, DOUBLES):
            store(rows, i, s, (load(rows, i, s) - mean) * inverse)


@kernel
def copy_columns(values: Array, first: int, rows: Array) -> None:
    """rows[i, s] = values[s, first + i], a square at a time."""
    n, count = len(values), len(rows)
    for s in range(0, n & -SQUARE, SQUARE):
        for i in range(0, count & -SQUARE, SQUARE):
            transpose(values, s, first + i, rows, i, s)
    for i in range(count):
        for s in range(n & -SQUARE if i < count & -SQUARE else 0, n):
            rows[i, s] = values[s, first + i]
