"""Launches the CPU kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.base import Tally
from pc_gpu.backends.cpu import blas, deep, first_order, float_block, heavy, second_order, subsets, tally
from pc_gpu.backends.cpu.frames import make_scratch
from pc_gpu.backends.cpu.gathering import Screened, screened_batches
from pc_gpu.backends.cpu.notes import BYTES_PER_NOTE, NO_NOTES, Notes
from pc_gpu.backends.cpu.products import TILE, gram, quantise
from pc_gpu.backends.cpu.rows import centre_rows
from pc_gpu.backends.cpu.screen import STRONG, Screen, build_screen
from pc_gpu.backends.cpu.simd import FLOATS, SHORTS
from pc_gpu.backends.cpu.workers import INLINE_COST, Workers
from pc_gpu.backends.device import ALL_TIE, Findings, Marginal, Resources, SetSearch
from pc_gpu.backends.splitting import SHARES_EACH, Tasks, edge_cost, edge_costs, split_nodes
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.standardising import CACHED_ENTRIES

# Beside one that level 2 only screens, a test costs this much more in a deeper level, or in finding sepsets.
DEAR_TEST = 3
# In a smaller job, ordering and cutting the nodes costs more than an uneven end.
SPLIT_COST = 20 * INLINE_COST
ROUGH_DEGREE, ROUGH_NODES = 48, 32

Runner = Callable[[Tasks, int, int, Array], int]  # given the largest degree, the largest with floors, and the queue


class CpuDevice:
    name = "cpu"
    xp: Any = np

    def __init__(self, resources: Resources) -> None:
        self.resources, self.memory = resources, resources.memory
        self._workers = Workers(resources.progress, resources.threads, resources.turn)
        self._last: tuple[Marginal, Screen] | None = None

    def activated(self) -> AbstractContextManager[None]:
        return blas.single_threaded()

    def release(self) -> None:
        self._workers.close()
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

    def _search_nodes(self, correlations: Correlations, search: SetSearch, nodes: Array, run: Runner) -> int:
        """Returns the number of tests."""
        degrees = (search.candidate_indptr[1:] - search.candidate_indptr[:-1])[nodes]
        parts, part = np.zeros((2, len(nodes)), np.int64)
        sizes = int(degrees.max()), int(degrees.max(where=search.bounded[nodes], initial=0))
        dearness = 1 if search.level == 2 and not search.collect else DEAR_TEST
        # Small calls are made in loops, and this upper bound spares them the estimate.
        cost = dearness * len(search.indices) * edge_cost(sizes[0], search.level, correlations.entry_cost)
        tasks = Tasks(nodes, parts + 1, part)
        if cost >= INLINE_COST:
            edges = (search.indptr[1:] - search.indptr[:-1])[nodes]
            each_edge = dearness * edge_costs(degrees, search.level, correlations.entry_cost)
            cost = edges @ each_edge
            if cost >= SPLIT_COST:
                share = max(cost / (self._workers.count * SHARES_EACH), INLINE_COST)
                tasks = split_nodes(nodes, edges, each_edge, share)[0]
            blocks = 8 * self._workers.count * sizes[0] * (sizes[0] + sizes[1])
            self.memory.require(blocks, f"a neighbourhood of {sizes[0]:,} variables", "Use fewer threads")
        return sum(self._workers.run(partial(run, tasks, *sizes), len(tasks.nodes), cost))

    def _search_pairs(self, correlations: Correlations, search: SetSearch, nodes: Array, notes: Notes) -> int:
        shared = heavy.share_floors(correlations, search, self._workers, self.memory)
        screen = self._last[1] if self._last and self._last[0].correlations is correlations else None

        def run(screened: Screened, tasks: Tasks, degree: int, _: int, queue: Array) -> int:
            scratch = float_block.make_scratch(correlations, screened, degree, notes.for_thread(degree))
            bound = None if shared is None else heavy.make_bound(shared, degree)
            return second_order.search_pairs(*correlations.operands, search, *tasks, scratch, bound, queue)

        batches = screened_batches(correlations, screen, search, nodes, self._workers, self.memory)
        return sum(self._search_nodes(correlations, search, some, partial(run, screened)) for some, screened in batches)

    def _search_deep(self, correlations: Correlations, search: SetSearch, nodes: Array, notes: Notes) -> int:
        def run(is_rough: bool, tasks: Tasks, degree: int, bounded_degree: int, queue: Array) -> int:
            scratch = make_scratch(degree, bounded_degree, search.level, notes.for_thread(degree), is_rough)
            return deep.search_sets(*correlations.operands, search, *tasks, scratch, queue)

        tests = 0
        if (
            correlations.is_matrix
            and np.count_nonzero(
                large := search.bounded[nodes] & (np.diff(search.candidate_indptr)[nodes] >= ROUGH_DEGREE)
            )
            >= ROUGH_NODES
        ):
            tests = self._search_nodes(correlations, search, nodes[large], partial(run, True))
            nodes = np.unique(search.owners(search.open_among(np.flatnonzero(search.pending)))).astype(np.int64)
        return tests + (self._search_nodes(correlations, search, nodes, partial(run, False)) if len(nodes) else 0)

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> Findings:
        run = self._search_pairs if search.level == 2 else self._search_deep
        if not search.collect:
            return Findings(run(correlations, search, nodes, NO_NOTES))
        # Enough unless sets tie.
        room = int(search.offsets[-1]) if search.tie >= ALL_TIE else search.level * len(search.indices)
        pending = search.pending.copy()
        while True:
            self.memory.require(BYTES_PER_NOTE * room, "finding sepsets", "Use a smaller alpha")
            notes = Notes.with_room(room)
            tests = run(correlations, search, nodes, notes)
            if notes.n_noted <= room:
                return notes.findings(tests)
            room, search.pending[:] = notes.n_noted, pending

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
