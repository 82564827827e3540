"""Launches levels 2 and up on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu import deep, float_block, frames, heavy, second_order
from pc_gpu.backends.cpu.gathering import Screened, screened_batches
from pc_gpu.backends.cpu.notes import BYTES_PER_NOTE, NO_NOTES, Notes
from pc_gpu.backends.cpu.products import gram
from pc_gpu.backends.cpu.screen import Screen
from pc_gpu.backends.cpu.workers import INLINE_COST, Workers
from pc_gpu.backends.device import ALL_TIE, Findings, SetSearch
from pc_gpu.backends.splitting import SHARES_EACH, Tasks, edge_cost, edge_costs, split_nodes
from pc_gpu.correlations import Correlations
from pc_gpu.memory import Budget

# Beside one that level 2 only screens, a test costs this much more in a deeper level, or in finding sepsets.
DEAR_TEST = 3
# In a smaller job, ordering and cutting the nodes costs more than an uneven end.
SPLIT_COST = 20 * INLINE_COST
# Float32 pays in the deep search from this degree on. Fewer such nodes are not worth compiling it for.
ROUGH_DEGREE, ROUGH_NODES = 48, 32
# Reading or writing an entry of a large matrix costs this many operations. It must fit so many times, to leave room.
UNCACHED_ENTRY, MATRIX_ROOM = 25, 2

Work = Callable[[Tasks, int, int, Array], int]  # given the largest degree, the largest with floors, and the queue


class LevelSearch(NamedTuple):
    """One SetSearch. The private methods return their number of tests."""

    correlations: Correlations
    search: SetSearch
    screen: Screen | None
    shared_floors: Array | None
    workers: Workers
    memory: Budget

    def run(self, nodes: Array) -> Findings:
        search = self.search
        if search.level > 2 and self._gains_from_matrix(nodes):
            return self._replace(correlations=self.correlations.formed(partial(gram, workers=self.workers))).run(nodes)
        run = self._search_pairs if search.level == 2 else self._search_deep
        if not search.collect:
            return Findings(run(nodes, NO_NOTES))
        # One set per slot is enough unless sets tie.
        room, most = search.level * len(search.indices), int(search.offsets[-1])
        room = most if search.tie >= ALL_TIE and self.memory.fits(2 * BYTES_PER_NOTE * most) else room
        pending, limits = search.pending.copy(), search.limits.copy()
        while True:
            self.memory.require(BYTES_PER_NOTE * room, "finding sepsets", "Use a smaller alpha")
            notes = Notes.with_room(room)
            tests = run(nodes, notes)
            if notes.n_noted <= room:
                return notes.findings(tests)
            room, search.pending[:], search.limits[:] = notes.n_noted, pending, limits

    def _degrees(self, nodes: Array) -> Array:
        return (self.search.candidate_indptr[1:] - self.search.candidate_indptr[:-1])[nodes]

    def _gains_from_matrix(self, nodes: Array) -> bool:
        """Blocks that overlap a lot are sooner read from the matrix, even if it is formed for this search alone."""
        cost, entries = self.correlations.entry_cost, self.correlations.n_variables**2
        if self.correlations.is_matrix or cost <= UNCACHED_ENTRY:
            return False
        saved = (self._degrees(nodes) ** 2.0).sum() * (cost - UNCACHED_ENTRY)
        return saved > entries * (cost + UNCACHED_ENTRY) and self.memory.fits(MATRIX_ROOM * 8 * entries)

    def _search_pairs(self, nodes: Array, notes: Notes) -> int:
        correlations, search, screen, shared, workers, memory = self

        def work(screened: Screened, tasks: Tasks, degree: int, _: int, queue: Array) -> int:
            scratch = float_block.make_scratch(correlations, screened, degree, notes.for_thread(degree))
            bound = None if shared is None else heavy.make_bound(shared, degree)
            return second_order.search_pairs(*correlations.operands, search, *tasks, scratch, bound, queue)

        batches = screened_batches(correlations, screen, search, nodes, workers, memory)
        return sum(self._share_out(some, partial(work, screened)) for some, screened in batches)

    def _search_deep(self, nodes: Array, notes: Notes) -> int:
        correlations, search, tests = self.correlations, self.search, 0

        def work(is_rough: bool, tasks: Tasks, degree: int, bounded_degree: int, queue: Array) -> int:
            scratch = frames.make_scratch(degree, bounded_degree, search.level, notes.for_thread(degree), is_rough)
            return deep.search_sets(*correlations.operands, search, *tasks, scratch, queue)

        if len(nodes) >= ROUGH_NODES:
            large = nodes[search.bounded[nodes] & (self._degrees(nodes) >= ROUGH_DEGREE)]
            if len(large) >= ROUGH_NODES:
                tests = self._share_out(large, partial(work, True))
                nodes = np.flatnonzero(np.bincount(search.owners(search.open_among(np.flatnonzero(search.pending)))))
        return tests + (self._share_out(nodes, partial(work, False)) if len(nodes) else 0)

    def _share_out(self, nodes: Array, work: Work) -> int:
        search, degrees, entry_cost = self.search, self._degrees(nodes), self.correlations.entry_cost
        parts, part = np.zeros((2, len(nodes)), np.int64)
        largest, largest_bounded = int(degrees.max()), int(degrees.max(where=search.bounded[nodes], initial=0))
        dearness = 1 if search.level == 2 and not search.collect else DEAR_TEST
        # Small calls are made in loops, and this upper bound spares them the estimate.
        cost = dearness * len(search.indices) * edge_cost(largest, search.level, entry_cost)
        tasks = Tasks(nodes, parts + 1, part)
        if cost >= INLINE_COST:
            edges = (search.indptr[1:] - search.indptr[:-1])[nodes]
            each_edge = dearness * edge_costs(degrees, search.level, entry_cost)
            cost = edges @ each_edge
            if cost >= SPLIT_COST:
                share = max(cost / (self.workers.count * SHARES_EACH), INLINE_COST)
                tasks = split_nodes(nodes, edges, each_edge, share)[0]
            blocks = 4 * self.workers.count * largest * (2 * largest + largest_bounded)
            self.memory.require(blocks, f"a neighbourhood of {largest:,} variables", "Use fewer threads")
        return sum(self.workers.run(partial(work, tasks, largest, largest_bounded), len(tasks.nodes), cost))
