"""Launches the CPU kernels."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.base import Tally
from pc_gpu.backends.cpu import blas, first_order, subsets, tally
from pc_gpu.backends.cpu.products import SCALE, TILE, gram, quantise
from pc_gpu.backends.cpu.rows import centre_rows
from pc_gpu.backends.cpu.screen import STRONG, Screen, build_screen
from pc_gpu.backends.cpu.search import LevelSearch
from pc_gpu.backends.cpu.simd import FLOATS, SHORTS
from pc_gpu.backends.cpu.workers import Workers
from pc_gpu.backends.device import Findings, Marginal, Resources, SetSearch
from pc_gpu.backends.shared_floors import Entries, SharedFloors
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.standardising import CACHED_ENTRIES


class CpuDevice:
    name = "cpu"
    xp: Any = np

    def __init__(self, resources: Resources) -> None:
        self.resources, self.memory = resources, resources.memory
        self._workers = Workers(resources.progress, resources.threads, resources.turn)
        self._last: tuple[Marginal, Screen] | None = None
        self._floors = SharedFloors()

    def activated(self) -> AbstractContextManager[None]:
        return blas.single_threaded()

    def release(self) -> None:
        self._workers.close()
        self._floors = SharedFloors()
        self._last = None

    def table_bytes(self, n_variables: int, n_regulators: int) -> float:
        """16 bits a pair and one for its edge, and the same turned round unless it is symmetric."""
        return (2.125 if n_regulators == n_variables else 4.125) * n_variables * n_regulators

    def working_bytes(self, n_variables: int) -> float:
        each_thread = 4 * min(TILE, n_variables) ** 2 + 8 * n_variables
        return (6 * (STRONG + FLOATS) + 200) * n_variables + each_thread * self._workers.count

    def centre_rows(self, rows: Array, n: int) -> Array:
        spreads = np.empty(len(rows))
        centre_rows(rows, n, spreads)
        return spreads

    def gram(self, rows: Array) -> Array:
        return gram(rows, self._workers)

    def count_above(self, matrix: Array, threshold: float) -> Array:
        height = max(CACHED_ENTRIES // len(matrix), 1)
        blocks = (matrix[top : top + height] for top in range(0, len(matrix), height))
        counts = np.concatenate([(abs(rows) > threshold).sum(axis=1, dtype=np.int32) for rows in blocks])
        return counts - (matrix.diagonal() > threshold)

    def _screen(self, marginal: Marginal) -> Screen:
        if self._last is None or self._last[0] is not marginal:
            is_same = self._last is not None and self._last[0].correlations is marginal.correlations
            kept = self._last[1][:2] if self._last is not None and is_same else None
            self._last = None
            self._last = marginal, build_screen(marginal, kept or quantise(marginal, self._workers), self._workers)
        return self._last[1]

    def marginal_degrees(self, marginal: Marginal) -> Array:
        return self._screen(marginal).degrees

    def first_order_edges(self, marginal: Marginal) -> tuple[Array, int]:
        correlations, screen, p = marginal.correlations, self._screen(marginal), marginal.permissions.n_regulators
        width = screen.transposed.shape[1]
        alive = np.empty((p, width // 64 + 1), np.int64)
        counts = np.empty(p, np.int64)

        def work(queue: Array) -> int:
            scratch = alive, counts, np.empty(width // SHORTS, np.int64), np.empty(width, np.int64)
            return first_order.thin_rows(*correlations.operands, screen, marginal.tau1, *scratch, queue)

        tests = sum(self._workers.run(work, p, p * correlations.n_variables * 32))
        self.memory.require_edges(int(counts.sum()))
        edges = np.empty((counts.sum(), 2), np.int32)
        first_order.list_survivors(alive, counts, edges)
        return edges, tests

    def neighbours(self, n_nodes: int, edges: Array) -> Neighbours:
        return Neighbours.from_edges(n_nodes, edges)

    def _search_singles(self, marginal: Marginal, x: Array, y: Array, limit: float, seeks_least: bool) -> Array:
        operands, found = (*marginal.correlations.operands, self._screen(marginal)), np.empty(len(x))
        self._workers.run(
            lambda queue: first_order.search_singles(*operands, x, y, limit, seeks_least, found, queue),
            len(x) // first_order.PAIRS_PER_TASK + 1,
            len(x) * (marginal.permissions.n_regulators // 8 + 2000),
        )
        return found

    def best_single(self, marginal: Marginal, x: Array, y: Array, limit: float) -> Array:
        return self._search_singles(marginal, x, y, limit, True)

    def has_single(self, marginal: Marginal, x: Array, y: Array) -> Array:
        return self._search_singles(marginal, x, y, marginal.tau1, False) < np.inf

    def _entries(self, correlations: Correlations, screen: Screen | None, size: int) -> Entries:
        if screen is None or size > screen.permissions.n_regulators:
            # A product wants many rows at a time.
            return Entries(np, correlations.block, 0.0, max(CACHED_ENTRIES, FLOATS * size), self._workers.run_blas)
        values, step = screen.values, np.float32(1 / SCALE)
        return Entries(np, lambda *spans: values[spans] * step, screen.error, CACHED_ENTRIES, self._workers.run_blas)

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> Findings:
        screen = self._last[1] if self._last and self._last[0].correlations is correlations else None
        shared = self._floors.of(correlations, search, lambda size: self._entries(correlations, screen, size))
        return LevelSearch(correlations, search, screen, shared, self._workers, self.memory).run(nodes)

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, sizes: Array) -> Tally:
        shape, size, depth = (2, len(tasks), 2), pools.shape[1] + 3, sizes.shape[1]
        statistic, r, separating = np.empty(shape), np.empty(shape), np.empty(shape, np.int64)
        ends = tally.sort_ends(tasks, len(pools))

        def work(queue: Array) -> None:
            walk = tally.make_walk(pools.shape[1], depth)
            tally.tally_ends(*correlations.operands, pools, tasks, ends, sizes, statistic, r, separating, walk, queue)

        cost = len(tasks) * (4000 + size * size * size * depth // 4)
        self._workers.run(work, len(ends) // tally.ENDS_PER_TASK + 1, cost)
        return Tally(np.minimum(*statistic), np.where(statistic[0] <= statistic[1], r[0], r[1]), np.add(*separating))

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        out = np.empty(len(x))
        size = sets.shape[1] + 2

        def work(queue: Array) -> None:
            scratch = np.empty(size, np.int64), np.empty((size, size))
            subsets.partial_correlations(*correlations.operands, x, y, sets, out, *scratch, queue)

        cost = len(x) * size * size * (size + correlations.entry_cost)
        self._workers.run(work, len(x) // subsets.JOBS_PER_TASK + 1, cost)
        return out
