"""Fisher's z tests on either device: thresholds, statistics and batching, written once for both."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array, expand_runs, offsets_of, to_host
from pc_gpu.backends.base import Backend, BestSets, MarginalLevel, Tally, Verdicts
from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.device import Findings, Marginal, Resources, Searcher, SetSearch
from pc_gpu.backends.splitting import subset_count, subset_counts
from pc_gpu.config import BOUND_SLACK, CORRELATION_TIE, EVIDENCE_SET_SIZE, MAX_TRIPLES
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.progress import Work

# Floors cost about degree^3 per node. They pay from this many prefixes on, and up to this degree.
MIN_BOUNDED_PREFIXES = 64
MAX_BOUNDED_DEGREE = 512
ENTRIES_PER_BLOCK = 1 << 22
# Subsets of more candidates than this are split into tasks, which are sent a batch at a time.
CANDIDATES_PER_TASK = 12
TASKS_PER_BATCH = 1 << 17


class GaussianBackend(Backend):
    def __init__(
        self, correlations: Correlations, n_samples: int, constraints: Constraints, critical: float, device: Searcher
    ) -> None:
        self.name = device.name
        self.n_variables = correlations.n_variables
        self.deepest_level = fisher.deepest_level(n_samples)
        self.constraints = constraints
        self.critical = critical
        self.tie = CORRELATION_TIE * math.sqrt(n_samples)
        self.correlations = correlations
        self._n_samples = n_samples
        self._device = device
        self.memory = device.resources.memory

    def _threshold(self, level: int) -> float:
        return fisher.threshold(self.critical, self._n_samples, level)

    @cached_property
    def _marginal(self) -> Marginal:
        tau1 = self._threshold(min(1, self.deepest_level))
        return Marginal(self.correlations, self.constraints.permissions(), self._threshold(0), tau1)

    def marginal_level(self) -> MarginalLevel:
        degrees = self._device.marginal_degrees(self._marginal)
        p, r = self.n_variables, self._marginal.permissions.n_regulators
        n_edges = int(degrees[:r].sum() // 2 + degrees[r:].sum()) + len(self.constraints.required)
        has_next = degrees.max() > 1 if self.constraints.is_empty else n_edges > 1
        return MarginalLevel(n_edges, r * (r - 1) // 2 + r * (p - r), bool(has_next))

    def marginal_edges(self) -> Array:
        p, required, found = self.n_variables, self.constraints.required, []
        height = max(ENTRIES_PER_BLOCK // max(p, 1), 1)
        for top in range(0, int(self.constraints.regulator.sum()), height):
            block = self.correlations.block(slice(top, top + height), slice(top, None))
            pairs = np.argwhere(to_host(abs(block) > self._threshold(0))).astype(np.int32) + top
            pairs = pairs[pairs[:, 0] < pairs[:, 1]]
            if not self.constraints.is_empty:
                pairs = pairs[
                    ~self.constraints.excludes(*pairs.T) & ~np.isin(pairs @ [p, 1], np.sort(required) @ [p, 1])
                ]
            found.append(pairs)
        return np.concatenate([*found, required], dtype=np.int32)

    def first_order_edges(self) -> tuple[Array, int]:
        edges, tests = self._device.first_order_edges(self._marginal)
        if not len(self.constraints.required):
            return edges, tests
        edges = edges[self._best_required_parent(*edges.T) > self.critical]
        return np.concatenate([edges, self.constraints.required]), tests

    def best_single(self, x: Array, y: Array) -> Array:
        ends = x.astype(np.int32), y.astype(np.int32)
        best = self._device.best_single(self._marginal, *ends, self._threshold(1) + BOUND_SLACK)
        best = fisher.statistic(best, self._n_samples, 1)
        return np.minimum(best, self._best_required_parent(x, y)) if len(self.constraints.required) else best

    def _best_required_parent(self, x: Array, y: Array) -> Array:
        """The kernels of level 1 know a neighbour by its correlation, and a required one may have none."""
        graph = Neighbours.from_edges(self.n_variables, self.constraints.required)
        parents = self.constraints.possible_parents(graph)
        return _least_per_pair(*self._test_each_candidate(parents, np.append(x, y), np.append(y, x)))

    def _test_each_candidate(self, candidates: Candidates, owners: Array, others: Array) -> tuple[Array, Array]:
        """The statistics of (owner, other | k) for the candidates k of each owner, and how many each has."""
        lengths = candidates.degrees[owners]
        side, place = expand_runs(lengths)
        members = candidates.indices[candidates.indptr[owners[side]] + place]
        return self.statistics(owners[side], others[side], members[:, None]), lengths

    def _fresh_work(self, graph: Neighbours, candidates: Candidates, level: int, limits: Array) -> Work:
        """A checkpoint copies these in order while threads write them, so `pending` must come first."""
        has_sets = candidates.degrees >= level + (candidates.indices is graph.indices)
        pending = has_sets.repeat(graph.degrees)
        return {"pending": pending, "limits": limits, "undefined": np.zeros(len(limits), bool)}

    def _search(
        self,
        graph: Neighbours,
        candidates: Candidates,
        level: int,
        work: Work,
        offsets: Array,
        tie: float,
    ) -> Findings:
        degrees = candidates.degrees
        bounded = np.zeros(len(degrees), bool)
        if subset_count(int(degrees.max()) - 1, level - 1) >= MIN_BOUNDED_PREFIXES:
            prefixes = subset_counts(np.maximum(degrees - 1, 0), level - 1)
            bounded = prefixes >= np.maximum(degrees * degrees / 4, MIN_BOUNDED_PREFIXES)
            bounded &= degrees <= min(MAX_BOUNDED_DEGREE, self._n_samples - 2)
        search = SetSearch(
            *graph.lists,
            *candidates,
            level=level,
            definite=self.correlations.definite,
            bounded=bounded,
            pending=work["pending"],
            limits=work["limits"],
            undefined=work["undefined"],
            collect=len(offsets) > 1,
            tie=tie,
            offsets=offsets,
        )
        (nodes,) = ((degrees >= level + (candidates.indices is graph.indices)) & (graph.degrees > 0)).nonzero()
        return self._device.search_sets(self.correlations, search, nodes) if len(nodes) else Findings(0)

    def separable(self, graph: Neighbours, candidates: Candidates, level: int) -> Verdicts:
        testable = self.constraints.testable(graph)
        if level == 1:
            x, y, separated = graph.owners[testable], graph.indices[testable], testable.copy()
            statistics, lengths = self._test_each_candidate(candidates, np.append(x, y), np.append(y, x))
            separated[testable] = _least_per_pair(statistics, lengths) <= self.critical
            return Verdicts(separated | separated[graph.mirror], len(statistics), False)
        limits = np.where(testable, self._threshold(level), -1.0)
        with self._device.resources.progress.resume(**self._fresh_work(graph, candidates, level, limits)) as work:
            tests = self._search(graph, candidates, level, work, np.zeros(1, np.int64), 0.0).tests
        separated = testable & (work["limits"] < 0)
        # Which tests a removed edge met depends on the order of the search; an edge that stays met them all.
        undefined = bool((work["undefined"] & ~separated).any())
        return Verdicts(separated | separated[graph.mirror], tests, undefined)

    def best_sets(
        self, graph: Neighbours, candidates: Candidates, level: int, slots: Array, every: bool = False
    ) -> BestSets:
        x, y = graph.indices[graph.mirror[slots]], graph.indices[slots]
        # A graph of just these pairs, so that neither the work nor the transfers grow with the level's.
        asked = Neighbours.from_edges(graph.n_nodes, np.array([x, y]).T)
        first, side = asked.find(x, y), np.empty(2 * len(slots), np.int64)
        side[np.concatenate([first, asked.mirror[first]])] = np.arange(len(side))
        offsets = offsets_of(candidates.degrees[asked.owners])
        if level == 1:
            values, tie = self._test_each_candidate(candidates, asked.owners, asked.indices)[0], self.tie
            places = np.arange(len(values))
        else:
            limits, tie = (
                np.full(len(side), self._threshold(level) + (0 if every else BOUND_SLACK)),
                1.0 if every else CORRELATION_TIE,
            )
            _, places, values = self._search(
                asked, candidates, level, self._fresh_work(asked, candidates, level, limits), offsets, tie
            )
        slot, best = offsets.searchsorted(places, side="right") - 1, np.full(len(slots), fisher.NO_EVIDENCE)
        end, pair = np.divmod(side[slot], len(slots))
        np.minimum.at(best, pair, values)
        inside = values <= (self.critical if every and level == 1 else best[pair] + tie)
        members = candidates.indices[(candidates.indptr[asked.owners[slot]] + places - offsets[slot])[inside]]
        statistic = best if level == 1 else fisher.statistic(best, self._n_samples, level)
        return BestSets(statistic, pair[inside], members, end[inside])

    def met_undefined_early(self, graph: Neighbours) -> bool:
        """Without duplicates, only an indefinite matrix can cause that. The edges' final neighbours are tried."""
        if self.correlations.definite or graph.count_triples() > MAX_TRIPLES:
            return False
        statistics, lengths = self._test_each_candidate(graph.candidates(), graph.owners, graph.indices)
        # Each edge also met its own far end as a candidate.
        return bool((statistics == fisher.NO_EVIDENCE).sum() > len(lengths))

    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        sets = np.empty((len(x), 0)) if sets is None else sets
        indices = (np.ascontiguousarray(part, np.int32) for part in (x, y, sets))
        r = self._device.partial_correlations(self.correlations, *indices)
        return fisher.statistic(fisher.possible(r), self._n_samples, sets.shape[1])

    def tally_subsets(self, pools: Array, jobs: Array, max_size: int) -> Tally:
        taus = np.array([self._threshold(size) for size in range(max_size + 1)])
        n_fixed = np.zeros(len(jobs), np.int64)
        if max_size > EVIDENCE_SET_SIZE:
            n_fixed = np.maximum((pools >= 0).sum(axis=1)[jobs[:, :2]].max(axis=1) - CANDIDATES_PER_TASK, 0)
        starts, shape = offsets_of(1 << n_fixed), (len(jobs), 2)
        tally = Tally(np.full(shape, fisher.NO_EVIDENCE), np.full(shape, np.nan), np.zeros(shape, np.int64))
        for first in range(0, starts[-1], TASKS_PER_BATCH):
            numbers = np.arange(first, min(first + TASKS_PER_BATCH, starts[-1]))
            job = np.searchsorted(starts, numbers, side="right") - 1 if n_fixed.any() else numbers
            tasks = np.column_stack([jobs[job], n_fixed[job], numbers - starts[job]]).astype(np.int32)
            r, separating = self._device.tally_subsets(self.correlations, pools, tasks, taus)
            statistics = fisher.statistic(r, self._n_samples, np.arange(max_size + 1))
            weakest = statistics.argmin(axis=2).ravel() + np.arange(0, r.size, max_size + 1)
            places, least = np.add.outer(2 * job, [0, 1]).ravel(), statistics.ravel()[weakest]
            np.minimum.at(tally.statistic.ravel(), places, least)
            np.add.at(tally.separating.ravel(), places, separating.ravel())
            is_best = least == tally.statistic.ravel()[places]
            tally.correlation.ravel()[places[is_best]] = r.ravel()[weakest[is_best]]
        return tally

    def detach(self, correlations: Correlations) -> None:
        """Let go of the run's devices, and keep this copy of the correlations. Only `on_host` may follow."""
        self.correlations, self._device = correlations, CpuDevice(Resources.unlimited(self._device.resources.threads))
        self.memory = self._device.resources.memory
        vars(self).pop("_marginal", None)

    @contextmanager
    def on_host(self) -> Iterator[Backend]:
        self.correlations = self.correlations.to(np)
        device = CpuDevice(Resources.unlimited(self._device.resources.threads))
        try:
            yield GaussianBackend(self.correlations, self._n_samples, self.constraints, self.critical, device)
        finally:
            device.release()

    def __reduce__(self) -> tuple[object, ...]:
        return detached_backend, (self.correlations.to(np), self._n_samples, self.constraints, self.critical)


def detached_backend(
    correlations: Correlations, n_samples: int, constraints: Constraints, critical: float
) -> GaussianBackend:
    return GaussianBackend(correlations, n_samples, constraints, critical, CpuDevice(Resources.unlimited()))


def _least_per_pair(values: Array, lengths: Array) -> Array:
    """`values` has a run for the first end of each pair, and then one for each second end. Runs may be empty."""
    least, filled = np.full(len(lengths), fisher.NO_EVIDENCE), lengths > 0
    least[filled] = np.minimum.reduceat(values, offsets_of(lengths)[:-1][filled])
    return least.reshape(2, -1).min(axis=0)
