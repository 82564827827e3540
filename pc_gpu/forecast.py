"""Estimates how long the current level will take, from its subset counts and the measured rate."""

import time
from typing import NamedTuple

import numpy as np

from pc_gpu.backends.splitting import OPERATIONS_PER_TEST, edge_costs
from pc_gpu.diagnostics import warn
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.progress import Progress

LONG_SECONDS = 3600
# Until a level has run this long, its rate can be this many times off.
TRIAL_SECONDS, DOUBT = 5, 20


class Level(NamedTuple):
    level: int
    edges: int
    tests: int
    seconds: float


class Forecast:
    """A watcher of the level loop's own, growing lists. Quick runs never call it."""

    def __init__(
        self, levels: list[Level], frozen: dict[int, tuple[Neighbours, Candidates]], progress: Progress
    ) -> None:
        self._levels, self._frozen, self._progress = levels, frozen, progress
        self._first_look = -1, 0.0, 0.0  # the level, the time, and the cost that was left
        self._has_warned, self._next_log = False, 0.0

    def _cost(self, level: int, unfinished_only: bool = False) -> float:
        (graph, candidates), work = self._frozen[level], self._progress.work
        each_edge = edge_costs(candidates.degrees, level)
        if not unfinished_only or "pending" not in work:
            return float(each_edge @ graph.degrees)
        is_open = work["limits"] >= 0
        slots = np.flatnonzero(work["pending"] & (is_open | is_open[graph.mirror]))
        return float(each_edge @ np.diff(np.searchsorted(slots, graph.indptr)))

    def __call__(self) -> None:
        level = len(self._levels)
        if level not in self._frozen:
            return
        now, left, last = time.monotonic(), self._cost(level, unfinished_only=True), self._levels[-1]
        if self._first_look[0] != level:
            self._first_look, self._next_log = (level, now, left), 0.0
        elapsed, done = now - self._first_look[1], self._first_look[2] - left
        # Early exits and bounds can make the last level's rate hundreds of times too slow a guide.
        if done <= 0 and elapsed < TRIAL_SECONDS:
            return
        last_cost = self._cost(level - 1) if level > 2 else OPERATIONS_PER_TEST * last.tests
        seconds = left * (elapsed / done if done > 0 else last.seconds / max(last_cost, 1))
        if "pending" in self._progress.work:
            self._progress.fraction = 1 - left / max(self._cost(level), 1)
        self._progress.note = f"about {in_words(seconds)} left"
        # Ever more rarely, since a batch job's log keeps every line.
        if seconds >= TRIAL_SECONDS and elapsed >= self._next_log:
            self._next_log = max(3 * elapsed, TRIAL_SECONDS)
            self._progress.log("level {}: {}", level, self._progress.note)
        if not self._has_warned and seconds >= LONG_SECONDS * (1 if elapsed >= TRIAL_SECONDS else DOUBT):
            self._has_warned = True
            warn(
                f"level {level} will take about {in_words(seconds)}, with {last.edges:,} edges and up to "
                f"{self._frozen[level][1].degrees.max():,} neighbours. These would help: a smaller alpha, "
                f"max_level={level - 1}, fewer genes, a list of regulators, or covariates such as batch and cell type"
            )


def in_words(seconds: float) -> str:
    for unit, size in ("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}" if seconds < 1e6 * size else f"{seconds / size:.0e} {unit}"
    return f"{seconds:.0f} s" if seconds >= 2 else f"{seconds:.1f} s"
