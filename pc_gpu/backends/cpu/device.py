"""Launches the CPU kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pc_gpu.arrays import Array, expand_runs
from pc_gpu.backends.cpu import deep, first_order, subsets
from pc_gpu.backends.cpu.frames import make_scratch
from pc_gpu.backends.cpu.screen import Screen, build_screen, lower_tiles
from pc_gpu.backends.cpu.simd import FLOATS
from pc_gpu.backends.cpu.workers import INLINE_COST, Workers
from pc_gpu.backends.device import SetSearch, subset_counts
from pc_gpu.constraints import Permissions
from pc_gpu.correlations import Correlations
from pc_gpu.progress import Progress

TASKS_PER_THREAD = 8


class CpuDevice:
    name = "cpu"
    xp: Any = np

    def __init__(self, progress: Progress) -> None:
        self._workers = Workers(progress)
        self._screen: Screen

    def close(self) -> None:
        self._workers.close()
        vars(self).pop("_screen", None)

    def gram(self, rows: Array) -> Array:
        matrix = np.empty((len(rows), len(rows)))
        tiles = lower_tiles(len(rows))

        def work(tasks: Iterator[int]) -> None:
            for task in tasks:
                down, across = tiles[task]
                np.matmul(rows[down], rows[across].T, out=matrix[down, across])
                if down != across:
                    matrix[across, down] = matrix[down, across].T

        self._workers.run_blas(work, len(tiles), matrix.size * rows.shape[1] / 8)
        return matrix

    def marginal_degrees(self, correlations: Correlations, permissions: Permissions, tau: float) -> Array:
        self._screen = build_screen(correlations, permissions, tau, self._workers)
        return self._screen.degrees

    def first_order_edges(self, correlations: Correlations, tau: float) -> tuple[Array, int]:
        p, screen = self._screen.permissions.n_regulators, self._screen
        alive = np.empty((p, screen.transposed.shape[1] // FLOATS), np.uint16)
        counts = np.empty(p, np.int64)

        def work(queue: Array) -> int:
            open_words = np.empty(alive.shape[1], np.int64)
            return first_order.thin_rows(*correlations.operands, screen, tau, alive, counts, open_words, queue)

        tests = sum(self._workers.run(work, p, p * correlations.n_variables * 32))
        edges = np.empty((counts.sum(), 2), np.int32)
        first_order.list_survivors(alive, counts, edges)
        return edges, tests

    def best_single(self, correlations: Correlations, x: Array, y: Array, limit: float) -> Array:
        best = np.empty(len(x))
        self._workers.run(
            lambda queue: first_order.best_single(*correlations.operands, self._screen, x, y, limit, best, queue),
            len(x) // first_order.PAIRS_PER_TASK + 1,
            len(x) * (correlations.n_variables + 1000),
        )
        return best

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> int:
        edges, degrees = (indptr[nodes + 1] - indptr[nodes] for indptr in (search.indptr, search.candidate_indptr))
        costs = edges * (subset_counts(degrees - 1, search.level) * 4 + degrees * correlations.entry_cost + 200)
        cost = costs.sum()
        tasks = nodes, np.ones_like(nodes), np.zeros_like(nodes)
        if cost >= INLINE_COST:
            # Hubs go first, and in parts, so that the threads finish together.
            share = max(cost / (self._workers.count * TASKS_PER_THREAD), INLINE_COST)
            order = np.argsort(-degrees)
            parts = np.minimum(costs // share + 1, edges).astype(np.int64)[order]
            task, part = expand_runs(parts)
            tasks = nodes[order][task], parts[task], part
        sizes = int(degrees.max()), int((degrees * search.bounded[nodes]).max()), search.level

        def work(queue: Array) -> int:
            return deep.search_sets(*correlations.operands, search, *tasks, make_scratch(*sizes), queue)

        return sum(self._workers.run(work, len(tasks[0]), cost))

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, taus: Array) -> tuple[Array, Array]:
        answers = np.full((len(tasks), 2, len(taus)), np.nan), np.zeros((len(tasks), 2), np.int64)
        size, depth = pools.shape[1] + 3, len(taus)

        def work(queue: Array) -> None:
            block = np.empty(size, np.int64), np.empty((size, size))
            walk = np.empty((depth, size, subsets.FIELDS)), np.empty((depth, 2), np.int64)
            subsets.tally_subsets(*correlations.operands, pools, tasks, taus, *answers, *block, *walk, queue)

        cost = len(tasks) * size * size * (size * depth + correlations.entry_cost)
        self._workers.run(work, len(tasks) // subsets.JOBS_PER_TASK + 1, cost)
        return answers

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        out = np.empty(len(x))
        size = sets.shape[1] + 2

        def work(queue: Array) -> None:
            scratch = np.empty(size, np.int64), np.empty((size, size))
            subsets.partial_correlations(*correlations.operands, x, y, sets, out, *scratch, queue)

        cost = len(x) * size * size * (size + correlations.entry_cost)
        self._workers.run(work, len(x) // subsets.JOBS_PER_TASK + 1, cost)
        return out
