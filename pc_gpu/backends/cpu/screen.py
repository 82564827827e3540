"""Level 0 on the CPU: the correlation matrix in 16 bits, which screens every test of levels 0 and 1."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    bits,
    count_bits,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
)
from pc_gpu.backends.cpu.workers import Workers, claim_span
from pc_gpu.correlations import Correlations
from pc_gpu.jit import helper, kernel

SCALE = 32767
STRIDE = 2 * FLOATS
# A node's strong neighbours are all those above the CLASS_RANK-th of its STRIDE column classes' maxima: about 40.
CLASS_RANK = 23
STRONG = 4 * FLOATS
TILE = 384
ROWS_PER_TASK = 8


class Screen(NamedTuple):
    values: Array  # correlations times SCALE, as int16, padded with zeros
    error: float  # no value is further than this from its correlation, float32 arithmetic on it included
    cut: int  # a pair survives level 0 exactly when its |value| is above this
    strong: Array  # per node, strong neighbours from the strongest down; the node itself fills empty places
    strong_values: Array
    weak_ceiling: Array  # per node, no |value| outside its strong neighbours is above this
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
        weak_ceiling=np.empty(p, np.int16),
        degrees=np.empty(p, np.int64),
    )

    def work(queue: Array) -> None:
        _survey_rows(table, is_matrix, threshold, screen, np.empty((2, STRONG), np.float32), queue)

    workers.run(work, p // ROWS_PER_TASK + 1, p * (p + 2000))
    return screen


def _quantise(correlations: Correlations, workers: Workers) -> Array:
    table, p = correlations.table, correlations.n_variables
    # An odd number of cache lines per row keeps a column from landing in one cache set.
    size = round_up(p, STRIDE) | STRIDE
    values = aligned(np.empty, size, size, np.int16)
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
        for band in range(0, width, STRIDE):
            for i in range(0, height, STRIDE):
                for j in range(band, band + STRIDE):
                    for k in range(STRIDE):
                        values[np.uint64(left + j), np.uint64(top + i + k)] = values[
                            np.uint64(top + i + k), np.uint64(left + j)
                        ]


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


@helper
def _list_strong(screen: Screen, x: int, ceiling: float, found: Array) -> bool:
    """Rank the neighbours of x that are above `ceiling`. False if there are too many."""
    values, count = screen.values, 0
    for start in range(0, STRONG, FLOATS):
        store(found, 0, start, splat(np.float32(-1)))
    for start in range(0, values.shape[1], STRIDE):
        above = (
            bits(abs(load(values, x, start)) > ceiling) | bits(abs(load(values, x, start + FLOATS)) > ceiling) << FLOATS
        )
        while above:
            if count == STRONG:
                return False
            y = start + lowest_bit(above)
            above &= above - 1
            # The count breaks ties. Keys and column numbers are exact in float32.
            found[0, count], found[1, count] = abs(np.int64(values[x, y])) * STRONG + count, y
            count += 1
    for i in range(count):
        rank, y = 0, int(found[1, i])
        for start in range(0, STRONG, FLOATS):
            rank += count_bits(bits(load(found, 0, start) > found[0, i]))
        screen.strong[x, rank], screen.strong_values[x, rank] = y, values[x, y]
    for rank in range(count, STRONG):
        screen.strong[x, rank], screen.strong_values[x, rank] = x, 0
    screen.weak_ceiling[x] = ceiling
    return True


@kernel
def _survey_rows(table: Array, is_matrix: bool, threshold: float, screen: Screen, found: Array, queue: Array) -> None:
    """Settle, count and rank each node's neighbours."""
    values, cut = screen.values, screen.cut
    centre, band = threshold * SCALE, screen.error * SCALE + 1
    while True:
        span = claim_span(queue, len(table), ROWS_PER_TASK)
        if not len(span):
            return
        for x in span:
            values[x, x] = 0
            degree = 0
            top0 = top1 = splat(np.float32(cut))
            for start in range(0, values.shape[1], STRIDE):
                size0, size1 = abs(load(values, x, start)), abs(load(values, x, start + FLOATS))
                doubtful = bits(abs(size0 - centre) <= band) | bits(abs(size1 - centre) <= band) << FLOATS
                if doubtful:
                    _settle(table, is_matrix, threshold, screen, x, start, doubtful)
                    size0, size1 = abs(load(values, x, start)), abs(load(values, x, start + FLOATS))
                degree += count_bits(bits(size0 > cut) | bits(size1 > cut) << FLOATS)
                top0, top1 = maximum(size0, top0), maximum(size1, top1)
            screen.degrees[x] = degree
            for class_rank in range(CLASS_RANK, -CLASS_RANK, -CLASS_RANK // 4):
                ceiling = np.float32(SCALE)
                for i in range(STRIDE):
                    size = lane(top0 if i < FLOATS else top1, i % FLOATS)
                    ahead = count_bits(bits(top0 > size) | bits(top1 > size) << FLOATS)
                    ceiling = min(ceiling, size if ahead <= class_rank else ceiling)
                if _list_strong(screen, x, ceiling, found):
                    break
            values[x, x] = SCALE
