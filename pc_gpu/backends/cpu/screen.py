"""Level 0 on the CPU: the correlation matrix in 16 bits, which screens every test of levels 0 and 1."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    SQUARE,
    bits,
    count_bits,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    transpose,
)
from pc_gpu.backends.cpu.workers import Workers, claim_span
from pc_gpu.backends.device import Marginal
from pc_gpu.backends.rounding import float32_error
from pc_gpu.constraints import Permissions
from pc_gpu.jit import helper, inline, kernel

SCALE = 32767
STRIDE = 2 * FLOATS
# A node's strong neighbours are all those above the CLASS_RANK-th of its STRIDE column classes' maxima: about 40.
CLASS_RANK = 23
STRONG = 4 * FLOATS
TILE = 384
ROWS_PER_TASK = 8


class Screen(NamedTuple):
    values: Array  # [node, regulator]: correlations times SCALE, as int16, padded with zeros
    transposed: Array  # the same array when every node is a regulator, and empty for a panel
    permissions: Permissions
    error: float  # no value is further than this from its correlation, float32 arithmetic on it included
    cut: int  # a pair survives level 0 exactly when its |value| is above this
    strong: Array  # per node, strong regulators from the strongest down; the node itself fills empty places
    strong_values: Array
    weak_ceiling: Array  # per node, no |value| outside its strong neighbours is above this
    degrees: Array


def _spans(size: int) -> list[slice]:
    return [slice(start, min(start + TILE, size)) for start in range(0, size, TILE)]


def lower_tiles(size: int) -> list[tuple[slice, slice]]:
    """Tiles that cover a square's lower triangle and its diagonal."""
    spans = _spans(size)
    return [(rows, columns) for i, rows in enumerate(spans) for columns in spans[: i + 1]]


@inline
def permitted(bit_rows: Array, permissions: Permissions, x: int, y: int) -> np.int64:
    """The bits of x for node y and, above it, for the rest of y's word."""
    return np.int64(bit_rows[permissions.rows[x], y >> 5]) >> (y & 31)


def build_screen(marginal: Marginal, quantised: tuple[Array, Array], workers: Workers) -> Screen:
    """`quantised` may have served another threshold before: settling keeps each value within its error."""
    correlations, permissions, threshold = marginal[:3]
    (table, form), p = correlations.operands, correlations.n_variables
    # One step of the grid, the products' error, and the rounding of the tests.
    error = 1 / SCALE + float32_error(correlations) + 1e-6
    screen = Screen(
        *quantised,
        permissions=permissions,
        error=error,
        cut=min(int(threshold * SCALE), SCALE - 1),
        strong=np.empty((p, STRONG), np.int32),
        strong_values=np.empty((p, STRONG), np.int16),
        weak_ceiling=np.empty(p, np.int16),
        degrees=np.empty(p, np.int64),
    )

    def work(queue: Array) -> None:
        _survey_rows(table, form, threshold, screen, np.empty((2, STRONG), np.float32), queue)

    workers.run(work, p // ROWS_PER_TASK + 1, p * (p + 2000))
    return screen


def quantise(marginal: Marginal, workers: Workers) -> tuple[Array, Array]:
    """A screen's `values` and `transposed`."""
    correlations, n_regulators = marginal.correlations, marginal.permissions.n_regulators
    table, p = correlations.table, correlations.n_variables
    # An odd number of cache lines per row keeps a column from landing in one cache set.
    height, width = (round_up(count, STRIDE) | STRIDE for count in (p, n_regulators))
    symmetric = n_regulators == p
    values = aligned(np.empty, height, width, np.int16)
    transposed = values if symmetric else aligned(np.empty, width * (not marginal.is_panel), height, np.int16)
    tiles = lower_tiles(height) if symmetric else list(product(_spans(height), _spans(width)))
    if not correlations.is_matrix:
        rows32 = np.zeros((height, table.shape[1]), np.float32)
        rows32[:p] = table

    def work(tasks: Iterator[int]) -> None:
        buffer = np.empty(min(TILE, height) ** 2, np.float32)
        for task in tasks:
            rows, columns = tiles[task]
            shape = rows.stop - rows.start, columns.stop - columns.start
            tile = buffer[: shape[0] * shape[1]].reshape(shape)
            if correlations.is_matrix:
                known = table[rows, columns]
                tile[: known.shape[0], : known.shape[1]] = known
                tile[known.shape[0] :] = 0
            else:
                correlations.finish(np.matmul(rows32[rows], rows32[columns].T, out=tile))
            tile[:, max(n_regulators - columns.start, 0) :] = 0
            mirror = rows != columns if symmetric else not marginal.is_panel
            _store_tile(tile, values, transposed, rows.start, columns.start, mirror)

    workers.run_blas(work, len(tiles), height * width * (4 if correlations.is_matrix else 4 + table.shape[1] / 8))
    return values, transposed


@kernel
def _store_tile(tile: Array, values: Array, transposed: Array, top: int, left: int, mirror: bool) -> None:
    height, width = tile.shape
    for i in range(height):
        for j in range(0, width, FLOATS):
            store(values, top + i, left + j, minimum(maximum(load(tile, i, j), -1.0), 1.0) * SCALE)
    for band in range(left, left + width if mirror else left, STRIDE):
        for start in range(top, top + height, STRIDE):
            for j in range(band, band + STRIDE, SQUARE):
                for i in range(start, start + STRIDE, SQUARE):
                    transpose(values, i, j, transposed, j, i)


@helper
def _settle(table: Array, form: int, threshold: float, screen: Screen, x: int, start: int, doubtful: int) -> None:
    """Decide pairs near the threshold in float64, and move their values to the right side of the cut."""
    while doubtful:
        y = start + lowest_bit(doubtful)
        doubtful &= doubtful - 1
        if y < screen.permissions.n_regulators and y != x:
            exact = correlation(table, form, x, y)
            size = int(abs(exact) * SCALE + 0.5)
            size = max(size, screen.cut + 1) if abs(exact) > threshold else min(size, screen.cut)
            screen.values[x, y] = size if exact > 0 else -size
            if screen.permissions.n_regulators < len(table) and len(screen.transposed):
                screen.transposed[y, x] = screen.values[x, y]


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
def _survey_rows(table: Array, form: int, threshold: float, screen: Screen, found: Array, queue: Array) -> None:
    """Settle, count and rank each node's neighbours."""
    values, cut, permissions = screen.values, screen.cut, screen.permissions
    centre, band = threshold * SCALE, screen.error * SCALE + 1
    while True:
        span = claim_span(queue, len(table), ROWS_PER_TASK)
        if not len(span):
            return
        for x in span:
            if x < permissions.n_regulators:
                values[x, x] = 0
            degree = 0
            top0 = top1 = splat(np.float32(cut))
            for start in range(0, values.shape[1], STRIDE):
                size0, size1 = abs(load(values, x, start)), abs(load(values, x, start + FLOATS))
                doubtful = bits(abs(size0 - centre) <= band) | bits(abs(size1 - centre) <= band) << FLOATS
                if doubtful:
                    _settle(table, form, threshold, screen, x, start, doubtful)
                    size0, size1 = abs(load(values, x, start)), abs(load(values, x, start + FLOATS))
                above = bits(size0 > cut) | bits(size1 > cut) << FLOATS
                degree += count_bits(above & permitted(permissions.pairs, permissions, x, start))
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
            if x < permissions.n_regulators:
                values[x, x] = SCALE
