"""The back end for tests that are Python functions: oracles and users' own."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import combinations

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend, BestSets, MarginalLevel, Tally, Verdicts
from pc_gpu.backends.device import Resources
from pc_gpu.config import CORRELATION_TIE, NO_EVIDENCE
from pc_gpu.constraints import Constraints
from pc_gpu.graph.neighbours import Candidates, Neighbours

PValue = Callable[[int, int, tuple[int, ...]], float]


class PlainBackend(Backend):
    name = "python"
    tie = CORRELATION_TIE

    def __init__(self, p_value: PValue, constraints: Constraints, critical: float, resources: Resources) -> None:
        self.n_variables = self.deepest_level = len(constraints.tier)
        self.constraints = constraints
        self.critical = critical
        self._p_value = p_value
        self._progress, self.memory = resources.progress, resources.memory
        self._undefined_at_level_1 = False
        # Kept, so that a randomised test cannot later deny what it said at level 0.
        self._marginal = np.full((self.n_variables, self.n_variables), np.nan)
        self._marginal_edges = np.empty((0, 2), np.int64)

    def _statistic(self, x: int, y: int, given: tuple[int, ...]) -> float:
        """The z score with the test's p-value. NaN means that the test is undefined."""
        x, y, given = int(min(x, y)), int(max(x, y)), tuple(sorted(map(int, given)))
        answer = self._p_value(x, y, given)
        if not isinstance(answer, (int, float, np.integer, np.floating)) or answer < 0 or answer > 1:
            raise ValueError(f"the test of ({x}, {y} | {given}) returned {answer!r}, not a p-value from 0 to 1")
        return NO_EVIDENCE if np.isnan(answer) else fisher.critical_value(float(answer))

    def _statistics_at(
        self, candidates: Candidates, level: int, x: int, y: int
    ) -> Iterator[tuple[float, int, tuple[int, ...]]]:
        """The statistic, the end and the members of each set."""
        known = {}
        for end, node in enumerate((x, y)):
            pool = candidates.indices[candidates.indptr[node] : candidates.indptr[node + 1]].tolist()
            for given in combinations([k for k in pool if k not in (x, y)], level):
                if given not in known:
                    known[given] = self._statistic(x, y, given)
                yield known[given], end, given

    def marginal_level(self) -> MarginalLevel:
        pairs = np.column_stack(np.triu_indices(self.n_variables, 1))
        pairs = pairs[~self.constraints.excludes(*pairs.T)]
        kept = np.concatenate([pairs[self.statistics(*pairs.T) > self.critical], np.sort(self.constraints.required)])
        self._marginal_edges = np.unique(kept, axis=0)
        return MarginalLevel(
            len(self._marginal_edges), len(pairs), np.bincount(self._marginal_edges.ravel()).max(initial=0) > 1
        )

    def marginal_edges(self) -> Array:
        return self._marginal_edges

    def first_order_edges(self) -> tuple[Array, int]:
        graph = Neighbours.from_edges(self.n_variables, self._marginal_edges)
        verdicts = self.separable(graph, self.constraints.possible_parents(graph), 1)
        self._undefined_at_level_1 = verdicts.undefined
        return graph.without(verdicts.separated).edges(), verdicts.tests

    def separable(self, graph: Neighbours, candidates: Candidates, level: int) -> Verdicts:
        separated, tests, undefined = np.zeros(len(graph.indices), bool), 0, False
        for slot in np.flatnonzero(self.constraints.testable(graph)).tolist():
            met_undefined = False
            for statistic, _, _ in self._statistics_at(candidates, level, graph.owners[slot], graph.indices[slot]):
                tests += 1
                self._progress.update(slot / len(separated))
                met_undefined |= statistic == NO_EVIDENCE
                if statistic <= self.critical:
                    separated[[slot, graph.mirror[slot]]] = True
                    break
            else:
                undefined |= met_undefined
        return Verdicts(separated, tests, undefined)

    def met_undefined_early(self, graph: Neighbours) -> bool:
        return self._undefined_at_level_1 or bool((self._marginal[graph.owners, graph.indices] == NO_EVIDENCE).any())

    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        if sets is not None:
            return np.array([self._statistic(*test) for test in zip(x, y, sets, strict=True)])
        for i in np.flatnonzero(np.isnan(self._marginal[x, y])):
            self._marginal[x[i], y[i]] = self._marginal[y[i], x[i]] = self._statistic(x[i], y[i], ())
            self._progress.update(i / len(x))
        return self._marginal[x, y]

    def best_single(self, x: Array, y: Array) -> Array:
        return np.array([self.single_statistics(*pair).min() for pair in zip(x, y, strict=True)])

    def best_sets(self, candidates: Candidates, level: int, pairs: Array, every: bool = False) -> BestSets:
        best, found = np.empty(len(pairs)), []
        for pair, (x, y) in enumerate(pairs.tolist()):
            tested = list(self._statistics_at(candidates, level, x, y))
            best[pair] = min(tested)[0]
            limit = self.critical if every else best[pair] + self.tie
            found += [(pair, k, end) for statistic, end, given in tested if statistic <= limit for k in given]
        return BestSets(best, *np.array(found, np.int64).reshape(-1, 3).T)

    def tally_subsets(self, pools: Array, jobs: Array, max_size: int) -> Tally:
        least, separating = np.full((len(jobs), 2), NO_EVIDENCE), np.zeros((len(jobs), 2), np.int64)
        for job, (x, y, via) in enumerate(jobs.tolist()):
            candidates = [sorted({via, *pools[end].tolist()} - {x, y, -1}) for end in (x, y)]
            sets = Counter(s for pool in candidates for size in range(max_size + 1) for s in combinations(pool, size))
            for given, times in sets.items():
                statistic, side = self._statistic(x, y, given), int(via in given)
                least[job, side] = min(least[job, side], statistic)
                separating[job, side] += times * (statistic <= self.critical)
            self._progress.update(job / len(jobs))
        return Tally(least, np.full_like(least, np.nan), separating)

    def on_host(self) -> AbstractContextManager[Backend]:
        return nullcontext(self)
