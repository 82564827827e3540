"""The correlation matrix on the CPU, tile by tile: in float64, or in 16 bits for the screen."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.simd import FLOATS, SHORTS, SQUARE, load, maximum, minimum, store, transpose
from pc_gpu.backends.cpu.workers import Workers
from pc_gpu.backends.device import Marginal
from pc_gpu.jit import kernel

SCALE = 32767
TILE, STEP_HEIGHT = 384, 96


def _spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _tiles_below_diagonal(spans: list[slice]) -> list[tuple[slice, slice]]:
    return [(rows, columns) for i, rows in enumerate(spans) for columns in spans[:i]]


def _lower_tiles(size: int) -> list[tuple[slice, slice]]:
    """Tiles that cover a square's lower triangle. The diagonal's cost half and come last, so threads end together."""
    pieces = max(math.ceil(size / TILE), 1 + (size > STEP_HEIGHT))
    spans = _spans(size, max(math.ceil(size / pieces), 1))
    return _tiles_below_diagonal(spans) + [(span, span) for span in spans]


def _stepped_tiles(size: int) -> list[tuple[slice, slice]]:
    """The same in whole vectors, with steps along the diagonal."""
    steps = [(rows, slice(rows.start // TILE * TILE, rows.stop)) for rows in _spans(size, min(STEP_HEIGHT, TILE))]
    return _tiles_below_diagonal(_spans(size, TILE)) + steps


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
    tiles = _stepped_tiles(height) if symmetric else list(product(_spans(height, TILE), _spans(width, TILE)))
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
            mirrored = min(shape[1], rows.start - columns.start) if symmetric else shape[1] * (not marginal.is_panel)
            _store_tile(tile, values, transposed, rows.start, columns.start, mirrored)

    workers.run_blas(work, len(tiles), height * width * (4 if correlations.is_matrix else 4 + table.shape[1] / 8))
    return values, transposed


@kernel
def _store_tile(tile: Array, values: Array, transposed: Array, top: int, left: int, mirrored: int) -> None:
    """Its first `mirrored` columns also go to `transposed`."""
    height, width = tile.shape
    for i in range(height):
        for j in range(0, width, FLOATS):
            store(values, top + i, left + j, minimum(maximum(load(tile, i, j), -1.0), 1.0) * SCALE)
    for band in range(left, left + mirrored, SHORTS):
        for start in range(top, top + height, SHORTS):
            for j in range(band, band + SHORTS, SQUARE):
                for i in range(start, start + SHORTS, SQUARE):
                    transpose(values, i, j, transposed, j, i)
