"""Brings level 2 its entries from level 0's screen, where that is sooner than computing them again.

Node by node, nearly every entry of a large screen would cost a cache miss. So the blocks of many nodes are copied
together, in one pass over its rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.screen import Screen
from pc_gpu.backends.cpu.simd import FLOATS, SHORTS, prefetch
from pc_gpu.backends.cpu.workers import Workers, claim_span
from pc_gpu.backends.device import SetSearch
from pc_gpu.backends.rounding import float32_error
from pc_gpu.backends.splitting import OPERATIONS_PER_TEST, bundle
from pc_gpu.correlations import Correlations
from pc_gpu.jit import kernel
from pc_gpu.memory import BYTES_PER_EDGE, Budget

# A screen up to this size is read in place. A larger one beats dot products from this entry cost on.
CACHED_SCREEN_BYTES, DEAR_PRODUCT = 36e6, 16
ENTRIES_PER_PASS = 1 << 25
ROWS_PER_TASK = 16
VISITS_AHEAD = 4
# A visit to a row of the screen: where its columns are listed, how many they are, and where their values go.
_COLUMNS, _COUNT, _TARGET = range(3)


class Screened(NamedTuple):
    """With `starts`, the one row of `values` packs a lower triangle per node: its candidates, and then itself."""

    values: Array  # or else the screen itself, or none if blocks are to come from the correlations
    starts: Array
    error: float  # of an entry


def screened_batches(
    correlations: Correlations, screen: Screen | None, search: SetSearch, nodes: Array, workers: Workers, memory: Budget
) -> Iterator[tuple[Array, Screened]]:
    """The nodes in batches, each with entries that last until the next."""
    no_starts = np.empty(0, np.int64)
    # It has columns for regulators only, and the evidence for a pair that knowledge excluded conditions on others.
    if screen is not None and search.candidates.max() < screen.permissions.n_regulators:
        if screen.values.nbytes <= CACHED_SCREEN_BYTES:
            yield nodes, Screened(screen.values, no_starts, screen.error)
            return
        degrees = np.diff(search.candidate_indptr)[nodes]
        sizes = degrees * (degrees + 1) // 2
        room = int(min(sizes.sum(), max(min(ENTRIES_PER_PASS, screen.values.size // 4), sizes.max())))
        is_dear = correlations.is_matrix or correlations.entry_cost >= DEAR_PRODUCT
        if is_dear and memory.fits(2 * room + BYTES_PER_EDGE * len(search.candidates) // 2):
            starts, order = np.empty(len(search.indptr) - 1, np.int64), np.argsort(-sizes)
            packed = Screened(np.empty((1, room + FLOATS), np.int16), starts, screen.error)
            for run in bundle(sizes[order], room):
                batch = nodes[order[run]]
                _pack(screen.values, search, batch, int(degrees[order[run]].sum()), packed, workers)
                yield batch, packed
            return
    yield nodes, Screened(np.empty((0, 0), np.int16), no_starts, float32_error(correlations))


def _pack(values: Array, search: SetSearch, nodes: Array, n_slots: int, packed: Screened, workers: Workers) -> None:
    bounds, visits = np.zeros(len(packed.starts) + 2, np.int64), np.empty((n_slots + len(nodes), 3), np.int64)
    entries = _list_visits(search.candidate_indptr, search.candidates, nodes, packed.starts, bounds, visits)
    workers.run(
        lambda queue: _visit_rows(values, search.candidates[None], bounds, visits, packed.values, queue),
        len(packed.starts) // ROWS_PER_TASK + 1,
        OPERATIONS_PER_TEST * entries,
    )


@kernel
def _list_visits(indptr: Array, candidates: Array, nodes: Array, starts: Array, bounds: Array, visits: Array) -> int:
    """Row r gets visits[bounds[r]:bounds[r + 1]]. Returns the number of entries."""
    for x in nodes:
        bounds[x + 2] += 1
        for slot in range(indptr[x], indptr[x + 1]):
            bounds[candidates[slot] + 2] += 1
    for row in range(2, len(bounds)):
        bounds[row] += bounds[row - 1]
    entries = 0
    for x in nodes:
        starts[x], begin, degree = entries, indptr[x], indptr[x + 1] - indptr[x]
        for i in range(degree + 1):
            row = candidates[begin + i] if i < degree else x
            visit = bounds[row + 1]
            visits[visit, _COLUMNS], visits[visit, _COUNT], visits[visit, _TARGET] = begin, i, entries
            bounds[row + 1], entries = visit + 1, entries + i
    return entries


@kernel
def _visit_rows(screened: Array, candidates: Array, bounds: Array, visits: Array, values: Array, queue: Array) -> None:
    while True:
        span = claim_span(queue, len(bounds) - 2, ROWS_PER_TASK)
        if not len(span):
            return
        for row in span:
            source, listed, out = screened[row], candidates[0], values[0]
            # The next row arrives bit by bit meanwhile.
            fetched, share = 0, row // max(bounds[row + 1] - bounds[row], 1)
            for visit in range(bounds[row], bounds[row + 1]):
                for _ in range(share // SHORTS + 1):
                    prefetch(screened, row + 1, min(fetched, row))
                    fetched += SHORTS
                ahead = visits[min(visit + VISITS_AHEAD, len(visits) - 1)]
                for k in range(0, ahead[_COUNT] + 1, SHORTS):
                    prefetch(values, 0, ahead[_TARGET] + k)
                    prefetch(candidates, 0, ahead[_COLUMNS] + k)
                    prefetch(candidates, 0, ahead[_COLUMNS] + k + FLOATS)
                columns, target = np.uint64(visits[visit, _COLUMNS]), np.uint64(visits[visit, _TARGET])
                for k in range(np.uint64(visits[visit, _COUNT])):
                    out[target + k] = source[np.uint32(listed[columns + k])]
