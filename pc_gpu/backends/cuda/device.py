"""Launches the CUDA kernels."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, offsets_of
from pc_gpu.backends.base import Tally
from pc_gpu.backends.cuda.pacing import Pacing
from pc_gpu.backends.cuda.runtime import Gpu
from pc_gpu.backends.cuda.search import BYTES_PER_SLOT, LevelSearch, Resident
from pc_gpu.backends.device import Findings, Marginal, Resources, SetSearch
from pc_gpu.backends.shared_floors import Entries, SharedFloors
from pc_gpu.config import MATRIX
from pc_gpu.constraints import Permissions
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.memory import Budget

WALK_FIELDS = 4  # as in subsets.cu
# The host is the quicker to make lists of fewer edges, and sorting denser ones would make too long a launch.
LEAST_EDGES_LISTED, MOST_COMPARISONS = 20_000, 1 << 37


class Survey(NamedTuple):
    marginal: Marginal
    operands: tuple[Any, ...]  # the first arguments of level 1's kernels
    strong: tuple[DeviceArray, ...]  # their next
    degrees: Array


class CudaDevice:
    name = "cuda"

    def __init__(self, gpu: Gpu, resources: Resources, memory_limit: float | None) -> None:
        self.xp, self.resources = gpu.xp, resources
        self.memory = Budget(memory_limit, gpu.free_memory, "GPU memory")
        self.activated = gpu.activated
        self._gpu, self._pacing = gpu, Pacing(gpu, resources.progress, self.memory)
        self._formed: tuple[DeviceArray, DeviceArray] | None = None  # rows, and their matrix
        self._last: Survey | None = None
        self._resident: Resident = []
        self._floors = SharedFloors()

    def release(self) -> None:
        self._formed, self._last, self._resident = None, None, []
        self._floors = SharedFloors()
        # Blocks that the pool keeps would count against the limit, and the next tile may have another shape.
        with self.activated():
            if (pool := self.xp.get_default_memory_pool()).total_bytes() > self.memory.total / 2:
                pool.free_all_blocks()

    def table_bytes(self, n_variables: int, n_regulators: int) -> float:
        return 8 * n_variables**2

    def working_bytes(self, n_variables: int) -> float:
        return 3 * 8 * self._pacing.scratch_doubles + (12 * self._gpu.shape.strong + 128) * n_variables

    def centre_rows(self, rows: DeviceArray, n: int) -> DeviceArray:
        spreads = self.xp.empty(len(rows))
        self._gpu.launch("centre_rows", self._gpu.blocks_for(len(rows)), rows, *rows.shape, n, spreads)
        return spreads

    def gram(self, rows: DeviceArray, columns: DeviceArray = None) -> DeviceArray:
        columns = rows if columns is None else columns
        matrix = self.xp.empty((len(rows), len(columns)))
        for batch in self._pacing.batches(len(rows), columns.size):
            self.xp.dot(rows[batch], columns.T, out=matrix[batch])
        return matrix

    def count_above(self, matrix: DeviceArray, threshold: float) -> Array:
        everything = Marginal(Correlations(matrix, MATRIX, False), Permissions.all(len(matrix)), threshold, threshold)
        counts, self._last = self._survey(everything).degrees, None
        return counts

    def _matrix(self, correlations: Correlations) -> DeviceArray:
        if correlations.is_matrix:
            return correlations.table
        if self._formed is None or self._formed[0] is not correlations.table:
            if self._formed is not None:
                self.release()
            self._formed = correlations.table, correlations.finish(self.gram(correlations.table))
        return self._formed[1]

    def _table(self, correlations: Correlations) -> tuple[DeviceArray, int, int]:
        """The Table of common.cu: the matrix if levels 0 and 1 have formed it."""
        if self._formed is not None and self._formed[0] is correlations.table:
            return self._formed[1], correlations.n_variables, MATRIX
        return correlations.table, correlations.table.shape[1], correlations.form

    def _entry_cost(self, correlations: Correlations) -> int:
        return 1 if self._table(correlations)[2] == MATRIX else correlations.entry_cost

    def _survey(self, marginal: Marginal) -> Survey:
        if self._last is None or self._last.marginal is not marginal:
            self._last = None
            xp, correlations, (r, *tables) = self.xp, marginal.correlations, marginal.permissions
            p, rows, listed = correlations.n_variables, correlations.table, self._gpu.shape.strong
            matrix = correlations.finish(self.gram(rows, rows[:r])) if marginal.is_panel else self._matrix(correlations)
            operands = matrix, matrix.shape[1], r, tables[-1].shape[1], *self._gpu.upload(*tables), marginal.tau0
            strong = xp.empty((p, listed), np.int32), xp.empty((p, listed)), xp.empty(p)
            degrees = xp.empty(p, np.int64)
            self._gpu.launch("survey_rows", self._gpu.blocks_for(p), *operands, *strong, p, degrees)
            self._last = Survey(marginal, operands, strong, degrees.get())
        return self._last

    def marginal_degrees(self, marginal: Marginal) -> Array:
        return self._survey(marginal).degrees

    def first_order_edges(self, marginal: Marginal) -> tuple[Array, int]:
        xp, survey, p = self.xp, self._survey(marginal), marginal.correlations.n_variables
        words, r = -(-p // self._gpu.shape.warp), marginal.permissions.n_regulators
        found, n_found, tests = [], 0, 0
        # At worst every pair of level 0 scans all regulators, which runs faster than other operations.
        costs = np.minimum(survey.degrees[:r] + (p - r), np.arange(p - 1, p - 1 - r, -1)) * (r / 4)
        for batch in self._pacing.uneven_batches(costs, words):
            height, counters = batch.stop - batch.start, xp.zeros(2, np.uint64)
            marks = batch.start, words, xp.empty((height, words), np.uint32), xp.zeros(height, np.int32)
            self._gpu.launch("thin_rows", height, *survey.operands, *survey.strong, marginal.tau1, *marks, counters)
            n_edges, n_tests = counters.get().tolist()
            n_found, tests = n_found + n_edges, tests + n_tests
            self.resources.memory.require_edges(n_found)
            self.memory.require_edges(n_edges, each=8)
            edges = xp.empty((n_edges, 2), np.int32)
            self._gpu.launch("list_survivors", self._gpu.blocks_for(height), *marks, height, edges)
            found.append(edges.get())
        return found[0] if len(found) == 1 else np.concatenate([np.empty((0, 2), np.int32), *found]), tests

    def neighbours(self, n_nodes: int, edges: Array) -> Neighbours:
        xp, gpu, n_slots = self.xp, self._gpu, edges.size
        if len(edges) < LEAST_EDGES_LISTED or not self.memory.fits(BYTES_PER_SLOT * n_slots):
            return Neighbours.from_edges(n_nodes, edges)
        ends, grid = (*gpu.upload(np.ascontiguousarray(edges, np.int32)), n_slots), -(-n_slots // gpu.shape.block)
        degrees, unsorted = xp.zeros(n_nodes, np.int32), xp.empty(n_slots, np.int32)
        gpu.launch("scatter_ends", grid, *ends, degrees, None, None)
        counts = degrees.get().astype(np.int64)
        if counts @ counts > MOST_COMPARISONS:
            return Neighbours.from_edges(n_nodes, edges)
        starts = offsets_of(counts)
        indptr, indices, mirror = *gpu.upload(starts), xp.empty(n_slots, np.int32), xp.empty(n_slots, np.int64)
        gpu.launch("scatter_ends", grid, *ends, xp.zeros(n_nodes, np.int32), indptr, unsorted)
        gpu.launch("sort_lists", grid, indptr, n_nodes, unsorted, indices)
        gpu.launch("find_mirrors", grid, indptr, n_nodes, indices, mirror)
        graph = Neighbours(starts, indices.get(), mirror.get())
        self._resident = list(zip(graph.lists, (indptr, indices, mirror), strict=True))
        return graph

    def _for_pairs(
        self, name: str, operands: tuple[Any, ...], marginal: Marginal, x: Array, y: Array, limit: float, dtype: type
    ) -> Array:
        table = self._table(marginal.correlations)
        out: Array = np.empty(len(x), dtype)
        for batch in self._pacing.batches(len(x), 16 * marginal.permissions.n_regulators, 2):
            count = batch.stop - batch.start
            pairs, answers = self._gpu.upload(x[batch], y[batch]), self.xp.empty(count, dtype)
            self._gpu.launch(name, self._gpu.blocks_for(count), *operands, *table, *pairs, count, limit, answers)
            answers.get(out=out[batch])
        return out

    def best_single(self, marginal: Marginal, x: Array, y: Array, limit: float) -> Array:
        return self._for_pairs("best_single", self._survey(marginal).operands, marginal, x, y, limit, float)

    def has_single(self, marginal: Marginal, x: Array, y: Array) -> Array:
        survey = self._survey(marginal)
        return self._for_pairs("has_single", survey.operands + survey.strong, marginal, x, y, marginal.tau1, bool)

    def _entries(self, correlations: Correlations) -> Entries:
        def loop(work: Callable[[Iterator[int]], None], n_tasks: int, cost: float) -> None:
            for batch in self._pacing.batches(n_tasks, cost / n_tasks * correlations.entry_cost):
                work(iter(range(n_tasks)[batch]))

        return Entries(self.xp, correlations.block, 0.0, self._pacing.scratch_doubles // 4, loop)

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> Findings:
        if self._resident and not any(array is search.indices for array, _ in self._resident):
            self._resident = []
        table = self._table(correlations)
        held = Correlations(table[0], table[2], correlations.definite)
        shared = self._floors.of(held, search, lambda _: self._entries(held))
        return LevelSearch(self._pacing, table, search, nodes, self._resident, shared).run()

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, sizes: Array) -> Tally:
        xp, gpu, pool_size, n_sizes = self.xp, self._gpu, pools.shape[1], sizes.shape[1]
        per_block = gpu.shape.block // gpu.shape.warp * (pool_size + 3) * (pool_size + 3 + n_sizes * WALK_FIELDS)
        grid = self._pacing.fitting(min(gpu.blocks_for(len(tasks)), 16 * gpu.multiprocessors), per_block)
        scratch, answers = xp.empty(grid * per_block), xp.empty((2, len(tasks), 2))
        counts, (pools, tasks, sizes) = xp.empty((len(tasks), 2), np.int64), gpu.upload(pools, tasks, sizes)
        cost = 16 * pool_size**2 * (n_sizes * pool_size + self._entry_cost(correlations))
        for batch in self._pacing.batches(len(tasks), cost):
            inputs = *self._table(correlations), pools, pool_size, tasks[batch], batch.stop - batch.start, sizes
            outputs = answers[0, batch], answers[1, batch], counts[batch]
            gpu.launch("tally_subsets", grid, *inputs, n_sizes, scratch, *outputs)
        statistics, weakest = answers.get()
        return Tally(statistics, weakest, counts.get())

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        gpu, size, out = self._gpu, sets.shape[1] + 2, np.empty(len(x))
        per_block = gpu.shape.block * size * (size + 1) // 2
        grid = self._pacing.fitting(min(-(-len(x) // gpu.shape.block), 8 * gpu.multiprocessors), per_block)
        scratch = self.xp.empty(grid * per_block)
        for batch in self._pacing.batches(len(x), 16 * size * size * (size + self._entry_cost(correlations)), size):
            count = batch.stop - batch.start
            tests, answers = gpu.upload(x[batch], y[batch], sets[batch]), self.xp.empty(count)
            gpu.launch(
                "partial_correlations", grid, *self._table(correlations), *tests, size - 2, count, scratch, answers
            )
            answers.get(out=out[batch])
        return out
