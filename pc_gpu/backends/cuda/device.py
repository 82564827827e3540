"""Launches the CUDA kernels, each launch short enough for Ctrl-C and for a desktop's watchdog."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, offsets_of, round_up, to_host
from pc_gpu.backends.cuda.runtime import PACKED_BYTES, Gpu
from pc_gpu.backends.device import Findings, Marginal, Resources, SetSearch
from pc_gpu.config import MATRIX
from pc_gpu.correlations import Correlations
from pc_gpu.memory import Budget

OPERATIONS_PER_LAUNCH = 1 << 36
EDGES_PER_LAUNCH = 1 << 25
SCRATCH_DOUBLES = 1 << 25
# These follow the enums of deep.cu and subsets.cu.
FRAME_ROWS = 5
TASK_HEADER = 3
WALK_FIELDS = 5
BYTES_PER_SLOT = 48
# Between copies to the host of an unfinished level's answers.
REPORT_SECONDS = 0.5


class Survey(NamedTuple):
    marginal: Marginal
    operands: tuple[Any, ...]  # the first arguments of level 1's kernels
    degrees: Array
    strong: tuple[DeviceArray, ...]


class CudaDevice:
    name = "cuda"
    needs_matrix = True

    def __init__(self, gpu: Gpu, resources: Resources, memory_limit: float | None) -> None:
        self.xp, self.resources = gpu.xp, resources
        self.memory = Budget(memory_limit, gpu.free_memory, "GPU memory")
        self.activated = gpu.activated
        self._gpu = gpu
        self._progress = resources.progress
        self._warps_per_block = gpu.shape.block // gpu.shape.warp
        self._scratch_doubles = min(SCRATCH_DOUBLES, int(self.memory.total) // 256 + 1)
        self._formed: tuple[DeviceArray, DeviceArray] | None = None  # rows, and their matrix
        self._last: Survey | None = None

    def release(self) -> None:
        self._formed = self._last = None
        # Blocks that the pool keeps would count against the limit, and the next tile may have another shape.
        with self.activated():
            if (pool := self.xp.get_default_memory_pool()).total_bytes() > self.memory.total / 2:
                pool.free_all_blocks()

    def table_bytes(self, n_variables: int, n_regulators: int) -> float:
        return 8 * n_variables**2

    def working_bytes(self, n_variables: int) -> float:
        return 3 * 8 * self._scratch_doubles + 16 * self._gpu.shape.warp * n_variables

    def _blocks(self, threads: int) -> int:
        return -(-threads // self._gpu.shape.block)

    def _batches(self, count: int, cost_of_each: int) -> Iterator[slice]:
        size = max(OPERATIONS_PER_LAUNCH // max(cost_of_each, 1), 1)
        for start in range(0, count, size):
            if start:
                self.xp.cuda.get_current_stream().synchronize()
                self._progress.update(start / count)
            yield slice(start, min(start + size, count))

    def centre_rows(self, rows: DeviceArray, n: int) -> DeviceArray:
        spreads = self.xp.empty(len(rows))
        self._gpu.launch("centre_rows", self._blocks(len(rows) * self._gpu.shape.warp), rows, *rows.shape, n, spreads)
        return spreads

    def gram(self, rows: DeviceArray, columns: DeviceArray = None) -> DeviceArray:
        columns = rows if columns is None else columns
        matrix = self.xp.empty((len(rows), len(columns)))
        for batch in self._batches(len(rows), columns.size):
            self.xp.dot(rows[batch], columns.T, out=matrix[batch])
        return matrix

    def _matrix(self, correlations: Correlations) -> DeviceArray:
        if correlations.is_matrix:
            return correlations.table
        if self._formed is None or self._formed[0] is not correlations.table:
            self.release()
            self._formed = correlations.table, correlations.finish(self.gram(correlations.table))
        return self._formed[1]

    def _survey(self, marginal: Marginal) -> Survey:
        if self._last is None or self._last.marginal is not marginal:
            self._last = None
            xp, correlations, (r, *tables) = self.xp, marginal.correlations, marginal.permissions
            p, warp, rows = correlations.n_variables, self._gpu.shape.warp, correlations.table
            matrix = correlations.finish(self.gram(rows, rows[:r])) if marginal.is_panel else self._matrix(correlations)
            operands = matrix, matrix.shape[1], r, tables[-1].shape[1], *self._gpu.upload(*tables), marginal.tau0
            degrees, strong = xp.empty(p, np.int64), (xp.empty((p, warp), np.int32), xp.empty((p, warp)), xp.empty(p))
            self._gpu.launch("survey_rows", self._blocks(p * warp), *operands, p, degrees, *strong)
            self._last = Survey(marginal, operands, to_host(degrees), strong)
        return self._last

    def marginal_degrees(self, marginal: Marginal) -> Array:
        return self._survey(marginal).degrees

    def first_order_edges(self, marginal: Marginal) -> tuple[Array, int]:
        survey, p, r = self._survey(marginal), marginal.correlations.n_variables, marginal.permissions.n_regulators
        # No row can keep more pairs than it has neighbours, so a launch's output always fits.
        room = offsets_of(np.minimum(survey.degrees[:r] + p - r, p - 1 - np.arange(r)))
        per_launch = max(min(EDGES_PER_LAUNCH, self._scratch_doubles, 4 * OPERATIONS_PER_LAUNCH // p), p)
        edges = self.xp.empty((min(per_launch, int(room[-1])), 2), np.int32)
        found, tests, top = [np.empty((0, 2), np.int32)], 0, 0
        while top < r:
            end = int(np.searchsorted(room, room[top] + per_launch, side="right")) - 1
            counters = self.xp.zeros(2, np.uint64)
            inputs = *survey.operands, top, end, marginal.tau1, *survey.strong
            self._gpu.launch("thin_rows", end - top, *inputs, edges, counters)
            n_edges, n_tests = to_host(counters).tolist()
            self.resources.memory.require_edges(sum(map(len, found)) + n_edges)
            found.append(np.array(to_host(edges[:n_edges])))
            tests, top = tests + n_tests, end
            self._progress.update(room[top] / max(room[-1], 1))
        return np.concatenate(found), tests

    def best_single(self, marginal: Marginal, x: Array, y: Array, limit: float) -> Array:
        xp, operands = self.xp, self._survey(marginal).operands
        xs, ys, best = *self._gpu.upload(x, y), xp.empty(len(x))
        direct = self._correlate(marginal.correlations, xs, ys, xp.empty((len(x), 0), np.int32))
        for batch in self._batches(len(x), 16 * marginal.permissions.n_regulators):
            count = batch.stop - batch.start
            pairs = xs[batch], ys[batch], direct[batch], count
            blocks = self._blocks(count * self._gpu.shape.warp)
            self._gpu.launch("best_single", blocks, *operands, *pairs, limit, best[batch])
        return to_host(best)

    def has_single(self, marginal: Marginal, x: Array, y: Array) -> Array:
        return np.isfinite(self.best_single(marginal, x, y, marginal.tau1))

    def _weights(
        self, matrix: DeviceArray, search: SetSearch, nodes: Array, indptr: DeviceArray, indices: DeviceArray
    ) -> DeviceArray:
        weights = self.xp.zeros(len(indices))
        nodes = nodes[search.bounded[nodes]]
        if len(nodes):
            width = int(np.diff(search.candidate_indptr)[nodes].max()) + 1
            per_block = width * (width + 4)
            blocks = max(min(len(nodes), 4 * self._gpu.multiprocessors, self._scratch_doubles // per_block), 1)
            scratch = self.xp.empty(blocks * per_block)
            for batch in self._batches(len(nodes), 8 * width**3):
                some = self.xp.asarray(nodes[batch])
                lists = matrix, len(matrix), indptr, indices
                self._gpu.launch("find_floors", blocks, *lists, some, len(some), width, scratch, weights)
        return weights

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> Findings:
        xp, shape, level, n_slots = self.xp, self._gpu.shape, search.level, len(search.indices)
        self.memory.require(
            BYTES_PER_SLOT * n_slots + 9 * int(search.offsets[-1]), f"{n_slots // 2:,} edges", 'Use backend="cpu"'
        )
        matrix = self._matrix(correlations)
        lists = search.indices, search.mirror, search.candidate_indptr, search.offsets
        own_candidates = () if search.candidates is search.indices else (search.candidates,)
        indices, mirror, indptr, offsets, pending, limits, undefined, *others = self._gpu.upload(
            *lists, search.pending, search.limits, search.undefined, *own_candidates
        )
        candidates, best_with = (indptr, others[0] if others else indices), xp.full(int(search.offsets[-1]), np.inf)
        width = round_up(int(np.diff(search.candidate_indptr)[nodes].max()), 4)
        per_block = self._warps_per_block * level * (FRAME_ROWS * width + shape.frame_doubles)
        blocks = max(min(self._gpu.multiprocessors * shape.search_blocks, self._scratch_doubles // per_block), 1)
        graph = indices, mirror, *candidates, self._weights(matrix, search, nodes, *candidates)
        answers = pending, limits, undefined, int(search.collect), search.tie, offsets, best_with
        scratch = xp.empty(blocks * per_block)
        # A warp hands back at most one tree per launch.
        handed_back = xp.empty(
            (blocks * self._warps_per_block * (level - 2) * shape.split, TASK_HEADER + level), np.int64
        )
        tasks, first_slot, tests, reported = handed_back[:0], 0, 0, time.monotonic()
        while len(tasks) or first_slot < n_slots:
            counters = xp.zeros(3, np.uint64)
            queue = tasks, len(tasks), first_slot, n_slots, handed_back, counters
            self._gpu.launch(
                "search_sets", blocks, matrix, len(matrix), *graph, level, width, *answers, *queue, scratch
            )
            claimed, n_handed_back, n_tests = to_host(counters).tolist()
            first_slot = min(first_slot + max(claimed - len(tasks), 0), n_slots)
            tasks = tasks[claimed:]
            if n_handed_back:
                tasks = xp.concatenate([handed_back[:n_handed_back], tasks])
            tests += n_tests
            is_over = not len(tasks) and first_slot == n_slots
            if is_over or time.monotonic() > reported + REPORT_SECONDS:
                if not search.collect:
                    search.limits[:], search.undefined[:] = to_host(limits), to_host(undefined)
                search.pending[:first_slot] = False
                if not is_over:
                    search.pending[to_host(tasks[:, 0])] = True
                reported = time.monotonic()
            if not is_over:
                self._progress.update(first_slot / n_slots)
        if not search.collect:
            return Findings(tests)
        if best_with.nbytes <= PACKED_BYTES:
            best_with, xp = to_host(best_with), np
        places = xp.flatnonzero(best_with < np.inf)
        return Findings(tests, to_host(places), to_host(best_with[places]))

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, taus: Array) -> tuple[Array, Array]:
        xp, block, pool_size, n_sizes = self.xp, self._gpu.shape.block, pools.shape[1], len(taus)
        per_block = block * n_sizes * (pool_size + 2) * WALK_FIELDS
        blocks = max(min(self._blocks(len(tasks)), self._scratch_doubles // per_block), 1)
        scratch = xp.empty(blocks * per_block), xp.empty(blocks * block * (pool_size + 1 + n_sizes), np.int32)
        weakest, counts = xp.empty((len(tasks), 2, n_sizes)), xp.empty((len(tasks), 2), np.int64)
        matrix, pools, tasks, taus = self._matrix(correlations), *self._gpu.upload(pools, tasks, taus)
        for batch in self._batches(len(tasks), 16 * n_sizes * pool_size**3):
            inputs = matrix, len(matrix), pools, pool_size, tasks[batch], batch.stop - batch.start
            self._gpu.launch("tally_subsets", blocks, *inputs, taus, n_sizes, *scratch, weakest[batch], counts[batch])
        return to_host(weakest), to_host(counts)

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        return to_host(self._correlate(correlations, *self._gpu.upload(x, y, sets)))

    def _correlate(self, correlations: Correlations, x: DeviceArray, y: DeviceArray, sets: DeviceArray) -> DeviceArray:
        xp, size, source = self.xp, sets.shape[1] + 2, correlations
        if self._formed is not None and self._formed[0] is correlations.table:
            source = correlations._replace(table=self._formed[1], form=MATRIX)
        table = source.table, source.table.shape[1], source.form
        per_block = self._gpu.shape.block * size * (size + 1) // 2
        blocks = max(min(self._blocks(len(x)), 8 * self._gpu.multiprocessors, self._scratch_doubles // per_block), 1)
        scratch, out = xp.empty(blocks * per_block), xp.empty(len(x))
        for batch in self._batches(len(x), 16 * size * size * (size + source.entry_cost)):
            tests = x[batch], y[batch], sets[batch], size - 2, batch.stop - batch.start
            self._gpu.launch("partial_correlations", blocks, *table, *tests, scratch, out[batch])
        return out
