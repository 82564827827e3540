"""Launches the CUDA kernels, each launch short enough for Ctrl-C and for a desktop's watchdog."""

from collections.abc import Iterator

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, offsets_of, round_up, to_host
from pc_gpu.backends.cuda.runtime import Gpu
from pc_gpu.backends.device import SetSearch
from pc_gpu.constraints import Permissions
from pc_gpu.correlations import Correlations
from pc_gpu.progress import Progress

OPERATIONS_PER_LAUNCH = 1 << 36
EDGES_PER_LAUNCH = 1 << 25
SCRATCH_DOUBLES = 1 << 25
# These follow the enums of deep.cu and subsets.cu.
FRAME_ROWS = 5
TASK_HEADER = 3
WALK_FIELDS = 5


def search_bytes(n_variables: int, n_samples: int) -> int:
    """The matrix, the input while it is standardised, and working space. No samples stands for a covariance."""
    working = min(EDGES_PER_LAUNCH + 2 * SCRATCH_DOUBLES, 4096 * n_variables)
    return 8 * (n_variables * (n_variables + (3 * n_samples or n_variables)) + working)


class CudaDevice:
    name = "cuda"

    def __init__(self, gpu: Gpu, progress: Progress) -> None:
        self.xp = gpu.xp
        self._gpu = gpu
        self._progress = progress
        self._warps_per_block = gpu.shape.block // gpu.shape.warp
        self._matrix: DeviceArray = None
        self._rules: tuple[DeviceArray, ...] = ()
        self._strong: tuple[DeviceArray, ...] = ()

    def close(self) -> None:
        self._matrix, self._rules, self._strong = None, (), ()

    def _blocks(self, threads: int) -> int:
        return -(-threads // self._gpu.shape.block)

    def _batches(self, count: int, cost_of_each: int) -> Iterator[slice]:
        size = max(OPERATIONS_PER_LAUNCH // max(cost_of_each, 1), 1)
        for start in range(0, count, size):
            if start:
                self.xp.cuda.get_current_stream().synchronize()
                self._progress.update(start / count)
            yield slice(start, min(start + size, count))

    def gram(self, rows: DeviceArray) -> DeviceArray:
        matrix = self.xp.empty((len(rows), len(rows)))
        for batch in self._batches(len(rows), rows.size):
            self.xp.dot(rows[batch], rows.T, out=matrix[batch])
        return matrix

    def marginal_degrees(self, correlations: Correlations, permissions: Permissions, tau: float) -> Array:
        xp, p, warp = self.xp, correlations.n_variables, self._gpu.shape.warp
        self._matrix = correlations.table if correlations.is_matrix else self.gram(correlations.table)
        self._n_regulators, *tables = permissions
        self._rules = self._n_regulators, permissions.pairs.shape[1], *map(xp.asarray, tables), tau
        self._strong = xp.empty((p, warp), np.int32), xp.empty((p, warp)), xp.empty(p)
        degrees = xp.empty(p, np.int64)
        self._gpu.launch("survey_rows", self._blocks(p * warp), self._matrix, p, *self._rules, degrees, *self._strong)
        self._degrees = to_host(degrees)
        return self._degrees

    def first_order_edges(self, correlations: Correlations, tau: float) -> tuple[Array, int]:
        p, r, found, tests = correlations.n_variables, self._n_regulators, [np.empty((0, 2), np.int32)], 0
        # No row can keep more pairs than it has neighbours, so a launch's output always fits.
        room = offsets_of(np.minimum(self._degrees[:r] + p - r, p - 1 - np.arange(r)))
        per_launch = max(min(EDGES_PER_LAUNCH, 4 * OPERATIONS_PER_LAUNCH // p), p)
        edges = self.xp.empty((min(per_launch, int(room[-1])), 2), np.int32)
        top = 0
        while top < r:
            end = int(np.searchsorted(room, room[top] + per_launch, side="right")) - 1
            counters = self.xp.zeros(2, np.uint64)
            inputs = self._matrix, p, *self._rules, top, end, tau, *self._strong
            self._gpu.launch("thin_rows", end - top, *inputs, edges, counters)
            n_edges, n_tests = to_host(counters).tolist()
            found.append(np.array(to_host(edges[:n_edges])))
            tests, top = tests + n_tests, end
            self._progress.update(room[top] / max(room[-1], 1))
        return np.concatenate(found), tests

    def best_single(self, correlations: Correlations, x: Array, y: Array, limit: float) -> Array:
        xp, p = self.xp, correlations.n_variables
        xs, ys, best = xp.asarray(x), xp.asarray(y), xp.empty(len(x))
        for batch in self._batches(len(x), 16 * p):
            count = batch.stop - batch.start
            pairs = xs[batch], ys[batch], count
            blocks = self._blocks(count * self._gpu.shape.warp)
            self._gpu.launch("best_single", blocks, self._matrix, p, *self._rules, *pairs, limit, best[batch])
        return to_host(best)

    def _weights(self, search: SetSearch, nodes: Array, indptr: DeviceArray, indices: DeviceArray) -> DeviceArray:
        weights = self.xp.zeros(len(indices))
        nodes = nodes[search.bounded[nodes]]
        if len(nodes):
            width = int(np.diff(search.candidate_indptr)[nodes].max()) + 1
            per_block = width * (width + 4)
            blocks = max(min(len(nodes), 4 * self._gpu.multiprocessors, SCRATCH_DOUBLES // per_block), 1)
            scratch = self.xp.empty(blocks * per_block)
            for batch in self._batches(len(nodes), 8 * width**3):
                some = self.xp.asarray(nodes[batch])
                lists = self._matrix, len(self._matrix), indptr, indices
                self._gpu.launch("find_floors", blocks, *lists, some, len(some), width, scratch, weights)
        return weights

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> int:
        xp, shape, level, n_slots = self.xp, self._gpu.shape, search.level, len(search.indices)
        indices, mirror, limits, offsets, best_with = map(
            xp.asarray, (search.indices, search.mirror, search.limits, search.offsets, search.best_with)
        )
        same_lists = search.candidates is search.indices
        candidates = xp.asarray(search.candidate_indptr), indices if same_lists else xp.asarray(search.candidates)
        undefined = xp.zeros(n_slots, bool)
        width = round_up(int(np.diff(search.candidate_indptr)[nodes].max()), 4)
        per_block = self._warps_per_block * level * (FRAME_ROWS * width + shape.frame_doubles)
        blocks = max(min(self._gpu.multiprocessors * shape.search_blocks, SCRATCH_DOUBLES // per_block), 1)
        graph = indices, mirror, *candidates, self._weights(search, nodes, *candidates)
        answers = limits, undefined, int(search.collect), search.tie, offsets, best_with
        scratch = xp.empty(blocks * per_block)
        # A warp hands back at most one tree per launch.
        handed_back = xp.empty(
            (blocks * self._warps_per_block * (level - 2) * shape.split, TASK_HEADER + level), np.int64
        )
        tasks, first_slot, tests = handed_back[:0], 0, 0
        while len(tasks) or first_slot < n_slots:
            counters = xp.zeros(3, np.uint64)
            queue = tasks, len(tasks), first_slot, n_slots, handed_back, counters
            sizes = self._matrix, correlations.n_variables
            self._gpu.launch("search_sets", blocks, *sizes, *graph, level, width, *answers, *queue, scratch)
            claimed, n_handed_back, n_tests = to_host(counters).tolist()
            first_slot = min(first_slot + max(claimed - len(tasks), 0), n_slots)
            tasks = tasks[claimed:]
            if n_handed_back:
                tasks = xp.concatenate([handed_back[:n_handed_back], tasks])
            tests += n_tests
            self._progress.update(first_slot / n_slots)
        if search.collect:
            search.best_with[:] = to_host(best_with)
        else:
            search.limits[:], search.undefined[:] = to_host(limits), to_host(undefined)
        return tests

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, taus: Array) -> tuple[Array, Array]:
        xp, block, pool_size, n_sizes = self.xp, self._gpu.shape.block, pools.shape[1], len(taus)
        per_block = block * n_sizes * (pool_size + 2) * WALK_FIELDS
        blocks = max(min(self._blocks(len(tasks)), SCRATCH_DOUBLES // per_block), 1)
        scratch = xp.empty(blocks * per_block), xp.empty(blocks * block * (pool_size + 1 + n_sizes), np.int32)
        weakest, counts = xp.empty((len(tasks), 2, n_sizes)), xp.empty((len(tasks), 2), np.int64)
        pools, tasks, taus = map(xp.asarray, (pools, tasks, taus))
        for batch in self._batches(len(tasks), 16 * n_sizes * pool_size**3):
            inputs = self._matrix, correlations.n_variables, pools, pool_size, tasks[batch], batch.stop - batch.start
            self._gpu.launch("tally_subsets", blocks, *inputs, taus, n_sizes, *scratch, weakest[batch], counts[batch])
        return to_host(weakest), to_host(counts)

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        xp, size = self.xp, sets.shape[1] + 2
        source = correlations if self._matrix is None else correlations._replace(table=self._matrix, is_matrix=True)
        table = source.table, source.table.shape[1], int(source.is_matrix)
        per_block = self._gpu.shape.block * size * (size + 1) // 2
        blocks = max(min(self._blocks(len(x)), 8 * self._gpu.multiprocessors, SCRATCH_DOUBLES // per_block), 1)
        scratch, out = xp.empty(blocks * per_block), xp.empty(len(x))
        xs, ys, sets = map(xp.asarray, (x, y, sets))
        for batch in self._batches(len(x), 16 * size * size * (size + source.entry_cost)):
            tests = xs[batch], ys[batch], sets[batch], size - 2, batch.stop - batch.start
            self._gpu.launch("partial_correlations", blocks, *table, *tests, scratch, out[batch])
        return to_host(out)
