"""The correlation matrix on the CPU, tile by tile: in float64, or in 16 bits for the screen."""

import math
from collections.abc import Iterator

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.panels import SAMPLES_PER_PASS, pack_panels, sines
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    SHORTS,
    SQUARE,
    lane_numbers,
    load,
    maximum,
    minimum,
    multiply_panels,
    prefetch,
    store,
    transpose,
    where,
)
from pc_gpu.backends.cpu.workers import Workers, claim
from pc_gpu.backends.device import Marginal
from pc_gpu.config import MATRIX, SINE_ROWS
from pc_gpu.jit import inline, kernel

SCALE = 32767
TILE, UNCUT_SIZE = 384, 96


def _lower_tiles(size: int) -> list[tuple[slice, slice]]:
    """Tiles that cover a square's lower triangle. The diagonal's cost half and come last, so threads end together."""
    pieces = max(math.ceil(size / TILE), 1 + (size > UNCUT_SIZE))
    step = max(math.ceil(size / pieces), 1)
    spans = [slice(start, start + step) for start in range(0, size, step)]
    return [(rows, columns) for i, rows in enumerate(spans) for columns in spans[:i]] + [(span, span) for span in spans]


def gram(rows: Array, workers: Workers) -> Array:
    matrix = np.empty((len(rows), len(rows)))
    tiles = _lower_tiles(len(rows))

    def work(tasks: Iterator[int]) -> None:
        for task in tasks:
            down, across = tiles[task]
            np.matmul(rows[down], rows[across].T, out=matrix[down, across])
            if down != across:
                matrix[across, down] = matrix[down, across].T

    workers.run_blas(work, len(tiles), matrix.size * rows.shape[1] / 8)
    return matrix


def quantise(marginal: Marginal, workers: Workers) -> tuple[Array, Array]:
    """A screen's `values` and `transposed`."""
    correlations, n_regulators = marginal.correlations, marginal.permissions.n_regulators
    table, p = correlations.table, correlations.n_variables
    # An odd number of cache lines per row keeps a column from landing in one cache set.
    height, width = (round_up(count, SHORTS) | SHORTS for count in (p, n_regulators))
    symmetric = n_regulators == p
    values = aligned(np.empty, height, width, np.int16)
    transposed = values if symmetric else aligned(np.empty, width * (not marginal.is_panel), height, np.int16)
    panels = aligned(np.empty, 0 if correlations.is_matrix else height // FLOATS * table.shape[1], FLOATS, np.float32)
    if len(panels):
        pack_panels(table, np.minimum(np.arange(height), p - 1), 0, table.shape[1], panels)
    tile = min(TILE, round_up(height // 4, SHORTS))

    def work(queue: Array) -> None:
        sums = aligned(np.empty, tile, tile, np.float32)
        _quantise_tiles(*correlations.operands, n_regulators, panels, values, transposed, sums, queue)

    n_tiles = -(-height // tile) * -(-width // tile)
    workers.run(work, n_tiles, height * width * (4 if correlations.is_matrix else 4 + table.shape[1] / 8))
    return values, transposed


@inline
def _copy_square(matrix: Array, i: int, j: int, sums: Array, top: int, left: int) -> None:
    for row in range(min(SHORTS, len(matrix) - i)):
        source, target = matrix[i + row, j:], sums[top + row, left:]
        for column in range(np.uint64(max(min(SHORTS, len(matrix) - j), 0))):
            target[column] = source[column]


@inline
def _store_square(sums: Array, top: int, left: int, form: int, values: Array, i: int, j: int, p: int, r: int) -> None:
    """Zeros pad it beyond p rows and r columns."""
    for row in range(SHORTS):
        for column in range(0, SHORTS, FLOATS):
            entries = load(sums, top + row, left + column)
            entries = minimum(maximum(sines(entries) if form == SINE_ROWS else entries, -1.0), 1.0)
            is_inside = lane_numbers() <= (r - j - column - 1 if i + row < p else -1)
            store(values, i + row, j + column, where(is_inside, entries * SCALE, 0.0))


@kernel
def _quantise_tiles(
    table: Array,
    form: int,
    n_regulators: int,
    panels: Array,
    values: Array,
    transposed: Array,
    sums: Array,
    queue: Array,
) -> None:
    """A square of products is rounded and stored, both ways round, while it is in the cache."""
    (height, width), tile, symmetric = values.shape, len(sums), n_regulators == len(table)
    n, n_across = 1 if form == MATRIX else table.shape[1], (width + tile - 1) // tile
    while True:
        task = claim(queue)
        top, left = task // n_across * tile, task % n_across * tile
        if task >= (height + tile - 1) // tile * n_across:
            return
        for first in range(0, n, SAMPLES_PER_PASS):
            count = min(SAMPLES_PER_PASS, n - first)
            for i in range(top, min(top + tile, height), SHORTS):
                for j in range(left, min(left + tile, i + 1 if symmetric else width), SHORTS):
                    # A single pass needs only one square of sums.
                    row, column = (i - top, j - left) if count < n else (0, 0)
                    if form == MATRIX:
                        _copy_square(table, i, j, sums, row, column)
                    for part in range(0 if form == MATRIX else 4):
                        down, across = part // 2 * FLOATS, part % 2 * FLOATS
                        for line in range(part * SQUARE, (part + 1) * SQUARE):
                            prefetch(values, i + line, j)
                            prefetch(transposed, j + line, i)
                        starts = (i + down) // FLOATS * n + first, (j + across) // FLOATS * n + first
                        multiply_panels(
                            panels, starts[0], starts[1], count, sums, row + down, column + across, first > 0
                        )
                    if first + count == n:
                        _store_square(sums, row, column, form, values, i, j, len(table), n_regulators)
                        for part in range(16 if len(transposed) and not (symmetric and i == j) else 0):
                            down, across = i + part % 4 * SQUARE, j + part // 4 * SQUARE
                            transpose(values, down, across, transposed, across, down)
