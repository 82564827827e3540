"""Launches levels 2 and up: for a run of nodes at a time, their blocks and then the search of their slots."""

import time
from typing import Any

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, round_up
from pc_gpu.backends import shared_floors
from pc_gpu.backends.cuda.pacing import Pacing
from pc_gpu.backends.device import Findings, SetSearch, most_factors
from pc_gpu.backends.rounding import MATRIX_ERROR, pair_error
from pc_gpu.backends.splitting import bundle
from pc_gpu.config import COMMON_FACTORS, SHARED_FACTORS
from pc_gpu.jit import kernel

# These follow the enums of floors.cu and deep.cu.
FLOOR_ROWS = 7
FRAME_ROWS = 6
TASK_HEADER = 3
BYTES_PER_SLOT = 48
# The rows of flags. Kernels take the first by the address of all, and those before PENDING come back.
OPEN, UNDEFINED, PENDING = range(3)
# Between copies to the host of an unfinished level's answers.
REPORT_SECONDS = 0.5
# So that a hub does not finish long after the rest: the thread blocks that share its block, and the warps its edge.
LEAST_PARTS = MOST_PARTS = 8

Resident = list[tuple[Array, DeviceArray]]  # lists that the card made, and so need not be sent


class LevelSearch:
    """One SetSearch on the card. `table` is the first three arguments of the kernels, and `shared` level 2's floors."""

    def __init__(
        self,
        pacing: Pacing,
        table: tuple[Any, ...],
        search: SetSearch,
        nodes: Array,
        resident: Resident,
        shared: Array | None,
    ) -> None:
        self._pacing, self._gpu, self._xp, self._table, self._search = pacing, pacing.gpu, pacing.gpu.xp, table, search
        self._starts, n_slots = np.zeros(len(search.indptr), np.int64), len(search.indices)
        floors = search.bounded, search.level - 2 + most_factors(search.level) + COMMON_FACTORS
        if shared is not None:
            floors = np.diff(search.candidate_indptr) >= shared_floors.LEAST_DEGREE, 2 * SHARED_FACTORS
        sizes = *floors, self._gpu.shape.block_row_multiple
        self._max_degree = _lay_out(search.candidate_indptr, nodes, *sizes, self._starts)
        self._needed = BYTES_PER_SLOT * n_slots + 8 * int(search.offsets[-1]) + 16 * self._max_degree**2
        self._require(0)

        xp = self._xp
        known: Any = {id(array): copy for array, copy in resident}
        graph = search.candidate_indptr, search.candidates, search.indices, search.mirror
        wanted = self._starts, *graph, search.offsets if search.collect else None
        missing = {id(array): array for array in wanted if array is not None and id(array) not in known}
        known.update(zip(missing, self._gpu.upload(*missing.values()), strict=True))
        self._starts_there, *lists, offsets = (known.get(id(array)) for array in wanted)
        self._lists, self._graph = lists[:2], lists[2:]
        self._shared = None if shared is None else self._gpu.upload(shared)[0]
        self._notes = offsets, xp.full(int(search.offsets[-1]), np.inf) if search.collect else None

        (self._flags,) = self._gpu.upload(np.array([search.limits >= 0, search.undefined, search.pending]))
        self._limits, self._slot_grid = xp.empty(n_slots), -(-n_slots // self._gpu.shape.block)
        # When collecting, other devices may have lowered some limits. A higher one only lets more sets be noted.
        limit = float(search.limits.max())
        self._gpu.launch("limits_from_flags", self._slot_grid, self._flags, n_slots, limit, self._limits)
        state = self._flags[PENDING], self._limits, self._flags[UNDEFINED]
        self._answers = *self._graph, *state, search.tie, *self._notes
        self._tests, self._reported = 0, time.monotonic()

    def _require(self, besides: int) -> None:
        what = f"{len(self._search.indices) // 2:,} edges"
        self._pacing.memory.require(self._needed + besides, what, 'Use backend="cpu"')

    def run(self) -> Findings:
        search, is_second = self._search, self._search.level == 2
        room, total = self._pacing.scratch_doubles * (2 if is_second else 1), int(self._starts[-1])
        if total <= room:
            runs, room = [slice(0, len(self._starts) - 1)], total
        else:
            sizes = np.diff(self._starts)
            runs, room = bundle(sizes, room), max(room, sizes.max())
        # One array serves all runs, or the pool would keep one of each size.
        entries = self._xp.empty(room, np.float32 if is_second else np.float64)
        side = self._max_degree // self._gpu.shape.warp + 1
        for run in runs:
            count, blocks = run.stop - run.start, (entries, self._starts_there, run.start, *self._lists)
            parts = min(side * (side + 1) // 2, max(LEAST_PARTS, 16 * self._gpu.multiprocessors // count))
            gather = "gather_floats" if is_second else "gather_doubles"
            self._gpu.launch(gather, count * parts, *self._table, *blocks, parts)
            slots = range(search.indptr[run.start], search.indptr[run.stop])
            (self._search_pairs if is_second else self._search_deep)(blocks, run, slots)
        if search.collect:
            search.pending[:] = False
            return self._findings()
        self._report(len(search.pending))
        return Findings(self._tests)

    def _report(self, end_slot: int, unfinished: DeviceArray = ()) -> None:
        """Bring home the answers up to this slot."""
        search = self._search
        if not search.collect:
            self._gpu.launch("flags_from_limits", self._slot_grid, self._limits, len(search.limits), self._flags)
            is_open, search.undefined[:] = self._flags[:PENDING].get()
            _close_others(is_open, search.limits)
        search.pending[:end_slot] = False
        if len(unfinished):
            search.pending[unfinished.get()[:, 0]] = True
        self._reported = time.monotonic()

    def _pulse(self, end_slot: int, unfinished: DeviceArray = ()) -> None:
        if end_slot < len(self._search.pending) or len(unfinished):
            if time.monotonic() > self._reported + REPORT_SECONDS:
                self._report(end_slot, unfinished)
            self._pacing.progress.update(end_slot / len(self._search.pending))

    def _slot_list(self, room: int) -> tuple[DeviceArray, DeviceArray]:
        """And the counters of the launch that fills it."""
        return self._xp.empty(room, np.int64), self._xp.zeros(3, np.uint64)

    def _search_pairs(self, blocks: tuple[Any, ...], run: slice, slots: range) -> None:
        gpu, operands = self._gpu, (*self._table, *blocks, *self._answers, pair_error(MATRIX_ERROR))
        parts, ends = min(self._max_degree // (2 * gpu.shape.warp) + 1, MOST_PARTS), slice(run.start, run.stop + 1)
        cost = _count_pair_tests(self._search.indptr[ends], self._starts[ends])
        if self._shared is not None:
            gpu.launch("spread_floors", run.stop - run.start, *blocks, self._shared)
        for batch in self._pacing.batches(len(slots), cost / max(len(slots), 1)):
            some = slots[batch]
            left, grid = self._slot_list(len(some)), gpu.blocks_for(len(some))
            gpu.launch("search_pairs", min(grid, 32 * gpu.multiprocessors), *operands, some.start, some.stop, *left, 0)
            if self._shared is not None:
                earlier, left = left, self._slot_list(len(some))
                gpu.launch("search_heavy", min(grid, 32 * gpu.multiprocessors), *operands, *earlier, *left)
            gpu.launch("search_pairs", min(grid * parts, 3 * gpu.multiprocessors), *operands, 0, 0, *left, parts)
            self._tests += int(left[1].get()[2])
            self._pulse(some.stop)

    def _find_floors(self, blocks: tuple[Any, ...], run: slice) -> None:
        (nodes,) = self._search.bounded[run].nonzero()
        if len(nodes):
            nodes += run.start
            level, size = self._search.level, self._max_degree + 1
            each = size * (size + FLOOR_ROWS + level)
            grid = self._pacing.fitting(min(len(nodes), 4 * self._gpu.multiprocessors), each)
            scratch = self._xp.empty(grid * each)
            for batch in self._pacing.batches(len(nodes), 8 * each * most_factors(level)):
                (some,) = self._gpu.upload(nodes[batch])
                self._gpu.launch("find_floors", grid, *blocks, some, len(some), level, each, scratch)

    def _search_deep(self, blocks: tuple[Any, ...], run: slice, slots: range) -> None:
        search = self._search
        self._find_floors(blocks, run)
        if not (search.definite or search.collect or search.candidates is search.indices):
            self._run_queue(blocks, slots, probes=True)
        self._run_queue(blocks, slots, probes=False)

    def _run_queue(self, blocks: tuple[Any, ...], slots: range, probes: bool) -> None:
        gpu, xp, shape, level = self._gpu, self._xp, self._gpu.shape, self._search.level
        width, warps = round_up(self._max_degree, 4), shape.block // shape.warp
        per_block = warps * level * (FRAME_ROWS * width + shape.frame_doubles)
        grid = self._pacing.fitting(gpu.multiprocessors * shape.search_blocks, per_block)
        operands = *self._table, *blocks, *self._answers, level, width
        scratch, first_slot = xp.empty(grid * per_block), slots.start
        tasks: DeviceArray = ()
        while len(tasks) or first_slot < slots.stop:
            # A warp hands back at most one tree per launch.
            handed_back = xp.empty((grid * warps * (level - 2) * shape.split, TASK_HEADER + level), np.int64)
            counters, n_tasks = xp.zeros(3, np.uint64), len(tasks)
            queue = (
                tasks if n_tasks else None,
                n_tasks,
                first_slot,
                n_tasks + slots.stop - first_slot,
                handed_back,
                counters,
            )
            gpu.launch("search_sets", grid, *operands, *queue, scratch, int(probes))
            claimed, n_handed_back, n_tests = counters.get().tolist()
            first_slot, self._tests = min(first_slot + max(claimed - n_tasks, 0), slots.stop), self._tests + n_tests
            fresh = handed_back[:n_handed_back]
            tasks = xp.concatenate([fresh, tasks[claimed:]]) if claimed < n_tasks else fresh
            self._pulse(slots.start if probes else first_slot, () if probes else tasks)

    def _findings(self) -> Findings:
        xp, n_slots = self._xp, int(self._search.indptr[-1])
        room, operands = 0, (*self._lists, *self._graph, self._limits, *self._notes, n_slots)
        count = n_slots * self._search.level  # enough unless sets tie
        while count > room:
            self._require(24 * count)
            room, counter = count, xp.zeros(1, np.uint64)
            places, values = xp.empty((room, 2), np.int64), xp.empty(room)
            self._gpu.launch("list_findings", self._gpu.blocks_for(n_slots), *operands, room, places, values, counter)
            count = int(counter.get()[0])
        found = places[:count].get()
        return Findings(self._tests, found[:, 0], found[:, 1], values[:count].get())


@kernel
def _close_others(is_open: Array, limits: Array) -> None:
    for slot in range(len(limits)):
        limits[slot] = limits[slot] if is_open[slot] else -1.0


@kernel
def _lay_out(indptr: Array, nodes: Array, bounded: Array, floor_rows: int, multiple: int, starts: Array) -> int:
    """Fill in where the blocks of blocks.cu start, and return the largest degree."""
    max_degree = 0
    for x in nodes:
        degree = indptr[x + 1] - indptr[x]
        height = degree + 2 + floor_rows * bounded[x]
        starts[x + 1], max_degree = height * ((degree + multiple) & -multiple), max(degree, max_degree)
    for x in range(1, len(starts)):
        starts[x] += starts[x - 1]
    return max_degree


@kernel
def _count_pair_tests(indptr: Array, starts: Array) -> float:
    """At most, since each slot of a node tries half its block."""
    tests = 0.0
    for x in range(len(indptr) - 1):
        tests += (indptr[x + 1] - indptr[x]) / 2 * (starts[x + 1] - starts[x])
    return tests
