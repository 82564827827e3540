"""The back end for tests that are Python functions: oracles and users' own."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend, BestSets, Verdicts, Weakest
from pc_gpu.config import CORRELATION_TIE
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.progress import Progress

PValue = Callable[[int, int, tuple[int, ...]], float]


class PlainBackend(Backend):
    name = "python"
    tie = CORRELATION_TIE

    def __init__(self, p_value: PValue, n_variables: int, critical: float, progress: Progress) -> None:
        self.n_variables = self.deepest_level = n_variables
        self.critical = critical
        self._p_value = p_value
        self._progress = progress
        # Kept, so that a randomised test cannot later deny what it said at level 0.
        self._marginal = np.zeros((n_variables, n_variables))

    def _statistic(self, x: int, y: int, given: tuple[int, ...]) -> float:
        """The z score with the test's p-value. NaN means that the test is undefined."""
        x, y, given = int(min(x, y)), int(max(x, y)), tuple(sorted(map(int, given)))
        answer = self._p_value(x, y, given)
        if not isinstance(answer, (int, float, np.integer, np.floating)) or answer < 0 or answer > 1:
            raise ValueError(f"the test of ({x}, {y} | {given}) returned {answer!r}, not a p-value from 0 to 1")
        return fisher.NO_EVIDENCE if np.isnan(answer) else fisher.critical_value(float(answer))

    def _statistics_at(self, graph: Neighbours, level: int, slot: int) -> Iterator[tuple[float, tuple[int, ...]]]:
        x, y = graph.owners[slot], graph.indices[slot]
        of_x, of_y = ([k for k in graph.of(end).tolist() if k not in (x, y)] for end in (x, y))
        for given in combinations(of_x, level):
            yield self._statistic(x, y, given), given
        for given in combinations(of_y, level):
            if not set(given).issubset(of_x):
                yield self._statistic(x, y, given), given

    def marginal_degrees(self) -> Array:
        for x, y in combinations(range(self.n_variables), 2):
            self._marginal[x, y] = self._marginal[y, x] = self._statistic(x, y, ())
            self._progress.update(x / self.n_variables)
        return (self._marginal > self.critical).sum(axis=1)

    def marginal_edges(self) -> Array:
        return np.argwhere(np.triu(self._marginal > self.critical))

    def first_order_edges(self) -> tuple[Array, int]:
        graph = Neighbours.from_edges(self.n_variables, self.marginal_edges())
        verdicts = self.separable(graph, 1)
        return graph.without(verdicts.separated).edges(), verdicts.tests

    def separable(self, graph: Neighbours, level: int) -> Verdicts:
        separated, tests, undefined = np.zeros(len(graph.indices), bool), 0, False
        for slot in graph.edge_slots():
            met_undefined = False
            for statistic, _ in self._statistics_at(graph, level, slot):
                tests += 1
                self._progress.update(slot / len(separated))
                met_undefined |= statistic == fisher.NO_EVIDENCE
                if statistic <= self.critical:
                    separated[[slot, graph.mirror[slot]]] = True
                    break
            else:
                undefined |= met_undefined
        return Verdicts(separated, tests, undefined)

    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        if sets is None:
            return self._marginal[x, y]
        return np.array([self._statistic(*test) for test in zip(x, y, sets, strict=True)])

    def best_single(self, x: Array, y: Array) -> Array:
        return np.array([self.single_statistics(*pair).min() for pair in zip(x, y, strict=True)])

    def best_sets(self, graph: Neighbours, level: int, slots: Array) -> BestSets:
        best, found = np.empty(len(slots)), []
        for pair, slot in enumerate(slots):
            tested = list(self._statistics_at(graph, level, slot))
            best[pair] = min(tested)[0]
            found += [(pair, k) for statistic, given in tested if statistic <= best[pair] + self.tie for k in given]
        return BestSets(best, *np.array(found).T)

    def weakest_in_pools(self, pools: Array, jobs: Array, max_size: int) -> Weakest:
        least = np.full((len(jobs), 2), fisher.NO_EVIDENCE)
        for job, (x, y, via) in enumerate(jobs.tolist()):
            candidates = [sorted({via, *pools[end].tolist()} - {x, y, -1}) for end in (x, y)]
            for given in {s for pool in candidates for size in range(max_size + 1) for s in combinations(pool, size)}:
                side = int(via in given)
                least[job, side] = min(least[job, side], self._statistic(x, y, given))
            self._progress.update(job / len(jobs))
        return Weakest(least, np.full_like(least, np.nan))

    def close(self) -> None:
        """There is nothing to give back."""

    def on_host(self) -> Backend:
        return self
