"""Level 0 on the CPU: the correlation matrix in 16 bits, which screens every test of levels 0 and 1."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, round_up
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.simd import FLOATS, bits, count_bits, lane, load, lowest_bit, maximum, minimum, splat, store, where
from pc_gpu.backends.cpu.workers import Workers, claim_span
from pc_gpu.correlations import Correlations
from pc_gpu.jit import helper, kernel

SCALE = 32767
STRONG = 2 * FLOATS
TILE = 384
ROWS_PER_TASK = 8


class Screen(NamedTuple):
    values: Array  # correlations times SCALE, as int16, padded with zeros
    error: float  # no value is further than this from its correlation, float32 arithmetic on it included
    cut: int  # a pair survives level 0 exactly when its |value| is above this
    strong: Array  # per node, strong neighbours from the strongest down; the node itself fills empty places
    strong_values: Array
    degrees: Array


def lower_tiles(size: int) -> list[tuple[slice, slice]]:
    """Tiles that cover a square's lower triangle and its diagonal."""
    spans = [slice(start, min(start + TILE, size)) for start in range(0, size, TILE)]
    return [(rows, columns) for i, rows in enumerate(spans) for columns in spans[: i + 1]]


def build_screen(correlations: Correlations, threshold: float, workers: Workers) -> Screen:
    table, is_matrix, p = correlations.table, correlations.is_matrix, correlations.n_variables
    terms = 1 if is_matrix else table.shape[1]
    # One step of the grid, the worst case of a float32 sum over unit vectors, and the rounding of the tests.
    error = 1 / SCALE + 1.01 * (terms + 4) * 2.0**-24 + 1e-6
    screen = Screen(
        values=_quantise(correlations, workers),
        error=error,
        cut=min(int(threshold * SCALE), SCALE - 1),
        strong=np.empty((p, STRONG), np.int32),
        strong_values=np.empty((p, STRONG), np.int16),
        degrees=np.empty(p, np.int64),
    )
    workers.run(lambda queue: _survey_rows(table, is_matrix, threshold, screen, queue), p // ROWS_PER_TASK, p * p)
    return screen


def _quantise(correlations: Correlations, workers: Workers) -> Array:
    table, p = correlations.table, correlations.n_variables
    # An odd number of cache lines per row keeps a column from landing in one cache set.
    size = round_up(p, STRONG) | STRONG
    memory = np.empty(size * size + STRONG, np.int16)
    values = memory[-memory.ctypes.data % 64 // 2 :][: size * size].reshape(size, size)
    if not correlations.is_matrix:
        rows32 = np.zeros((size, table.shape[1]), np.float32)
        rows32[:p] = table
    tiles = lower_tiles(size)

    def work(tasks: Iterator[int]) -> None:
        buffer = np.empty(min(TILE, size) ** 2, np.float32)
        for task in tasks:
            rows, columns = tiles[task]
            height, width = rows.stop - rows.start, columns.stop - columns.start
            tile = buffer[: height * width].reshape(height, width)
            if correlations.is_matrix:
                known = table[rows, columns]
                tile[: known.shape[0], : known.shape[1]] = known
                tile[known.shape[0] :] = tile[:, known.shape[1] :] = 0
            else:
                np.matmul(rows32[rows], rows32[columns].T, out=tile)
            _store_tile(tile, values, rows.start, columns.start)

    workers.run_blas(work, len(tiles), p * p * (4 if correlations.is_matrix else 4 + table.shape[1] / 8))
    return values


@kernel
def _store_tile(tile: Array, values: Array, top: int, left: int) -> None:
    height, width = tile.shape
    for i in range(height):
        for j in range(0, width, FLOATS):
            store(values, top + i, left + j, minimum(maximum(load(tile, i, j), -1.0), 1.0) * SCALE)
    if top != left:
        for band in range(0, width, STRONG):
            for i in range(0, height, STRONG):
                for j in range(band, band + STRONG):
                    for k in range(STRONG):
                        values[np.uint64(left + j), np.uint64(top + i + k)] = values[np.uint64(top + i + k), np.uint64(left + j)]


@helper
def _settle(table: Array, is_matrix: bool, threshold: float, screen: Screen, x: int, start: int, doubtful: int) -> None:
    """Decide pairs near the threshold in float64, and move their values to the right side of the cut."""
    while doubtful:
        y = start + lowest_bit(doubtful)
        doubtful &= doubtful - 1
        if y < len(table) and y != x:
            exact = correlation(table, is_matrix, x, y)
            size = int(abs(exact) * SCALE + 0.5)
            size = max(size, screen.cut + 1) if abs(exact) > threshold else min(size, screen.cut)
            screen.values[x, y] = size if exact > 0 else -size


@kernel
def _survey_rows(table: Array, is_matrix: bool, threshold: float, screen: Screen, queue: Array) -> None:
    """Settle and count each node's neighbours, and take the strongest of every STRONG-th column."""
    values, cut, p = screen.values, screen.cut, len(table)
    centre, band = threshold * SCALE, screen.error * SCALE + 1
    while True:
        span = claim_span(queue, p, ROWS_PER_TASK)
        if not len(span):
            return
        for x in span:
            values[x, x] = 0
            degree = 0
            top0 = top1 = at0 = at1 = splat(np.float32(0))
            for start in range(0, values.shape[1], STRONG):
                size0, size1 = abs(load(values, x, start)), abs(load(values, x, start + FLOATS))
                doubtful = bits(abs(size0 - centre) <= band) | bits(abs(size1 - centre) <= band) << FLOATS
                if doubtful:
                    _settle(table, is_matrix, threshold, screen, x, start, doubtful)
                    size0, size1 = abs(load(values, x, start)), abs(load(values, x, start + FLOATS))
                degree += count_bits(bits(size0 > cut) | bits(size1 > cut) << FLOATS)
                at0, at1 = where(size0 > top0, start, at0), where(size1 > top1, start, at1)
                top0, top1 = maximum(size0, top0), maximum(size1, top1)
            values[x, x] = SCALE
            screen.degrees[x] = degree
            for i in range(STRONG):
                size = lane(top0 if i < FLOATS else top1, i % FLOATS)
                y = int(lane(at0 if i < FLOATS else at1, i % FLOATS)) + i if size > cut else x
                ahead = bits(top0 > size) | bits(top1 > size) << FLOATS
                level = bits(top0 >= size) | bits(top1 >= size) << FLOATS
                rank = count_bits(ahead | level & ((1 << i) - 1))
                screen.strong[x, rank], screen.strong_values[x, rank] = y, values[x, y]
