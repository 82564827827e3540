"""Fisher's z tests on either device: thresholds, statistics and batching, written once for both."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array, expand_runs, offsets_of, to_host
from pc_gpu.backends.base import Backend, BestSets, MarginalLevel, Tally, Verdicts
from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.device import ALL_TIE, Findings, Marginal, Resources, Searcher, SetSearch
from pc_gpu.backends.slots import fresh_work, nodes_with_sets, read_verdicts
from pc_gpu.backends.splitting import subset_count, subset_counts
from pc_gpu.config import BOUND_SLACK, CORRELATION_TIE, EVIDENCE_SET_SIZE, MAX_TRIPLES, NO_EVIDENCE
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.lazy import cached_property
from pc_gpu.progress import Work

# Floors pay from this many prefixes on.
MIN_BOUNDED_PREFIXES = 64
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

    def neighbours(self, edges: Array) -> Neighbours:
        return self._device.neighbours(self.n_variables, edges)

    def best_single(self, x: Array, y: Array) -> Array:
        ends = np.ascontiguousarray(x, np.int32), np.ascontiguousarray(y, np.int32)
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

    def _search(
        self, graph: Neighbours, candidates: Candidates, level: int, has_sets: Array, work: Work, tie: float = 0
    ) -> Findings:
        """With a `tie`, it collects."""
        (nodes,), degrees = has_sets.nonzero(), candidates.degrees
        if not len(nodes):
            return Findings(0)
        bounded = np.zeros(len(degrees), bool)
        if level > 2 and subset_count(int(degrees.max()) - 1, level - 1) >= MIN_BOUNDED_PREFIXES:
            bounded = (subset_counts(np.maximum(degrees - 1, 0), level - 1) >= MIN_BOUNDED_PREFIXES) & has_sets
        search = SetSearch(
            *graph.lists,
            candidates.indptr,
            candidates.indices,
            level=level,
            definite=self.correlations.definite,
            bounded=bounded,
            pending=work["pending"],
            limits=work["limits"],
            undefined=work["undefined"],
            collect=tie > 0,
            tie=float(tie),
            offsets=offsets_of(degrees.repeat(graph.degrees)) if tie else np.zeros(1, np.int64),
        )
        return self._device.search_sets(self.correlations, search, nodes)

    def separable(self, graph: Neighbours, candidates: Candidates, level: int) -> Verdicts:
        if level == 1:
            testable = self.constraints.testable(graph)
            x, y, separated = graph.owners[testable], graph.indices[testable], testable.copy()
            statistics, lengths = self._test_each_candidate(candidates, np.append(x, y), np.append(y, x))
            separated[testable] = _least_per_pair(statistics, lengths) <= self.critical
            return Verdicts(separated | separated[graph.mirror], len(statistics), False)
        has_sets, required = nodes_with_sets(graph, candidates, level), self.constraints.required_slots(graph)
        fresh = fresh_work(graph, has_sets, self._threshold(level))
        if len(required):
            required = np.append(required, graph.mirror[required])
            fresh["limits"][required] = -1
        with self._device.resources.progress.resume(**fresh) as work:
            tests = self._search(graph, candidates, level, has_sets, work).tests
        separated, undefined = read_verdicts(graph, work)
        separated[required] = False
        return Verdicts(separated, tests, undefined)

    def best_sets(self, candidates: Candidates, level: int, pairs: Array, every: bool = False) -> BestSets:
        # A graph of just these pairs, so that neither the work nor the transfers grow with the level's.
        asked, best = Neighbours.from_edges(self.n_variables, pairs), np.full(len(pairs), NO_EVIDENCE)
        if level == 1:
            values, lengths = self._test_each_candidate(candidates, asked.owners, asked.indices)
            (slots, place), tie = expand_runs(lengths), self.tie
            members = candidates.indices[candidates.indptr[asked.owners[slots]] + place]
        else:
            has_sets, tie = nodes_with_sets(asked, candidates, level), ALL_TIE if every else CORRELATION_TIE
            work = fresh_work(asked, has_sets, self._threshold(level) + (0 if every else BOUND_SLACK))
            _, slots, members, values = self._search(asked, candidates, level, has_sets, work, tie)
        back = asked.mirror[slots]
        pair = (np.arange(len(asked.mirror)) < asked.mirror).cumsum()[np.minimum(slots, back)] - 1
        np.minimum.at(best, pair, values)
        inside = values <= (self.critical if every and level == 1 else best[pair] + tie)
        statistic = best if level == 1 else fisher.statistic(best, self._n_samples, level)
        return BestSets(statistic, pair[inside], members[inside], (slots > back)[inside])

    def met_undefined_early(self, graph: Neighbours) -> bool:
        """Without duplicates, only an indefinite matrix can cause that. The edges' final neighbours are tried."""
        if self.correlations.definite or graph.count_triples() > MAX_TRIPLES:
            return False
        statistics, lengths = self._test_each_candidate(graph.candidates(), graph.owners, graph.indices)
        # Each edge also met its own far end as a candidate.
        return bool((statistics == NO_EVIDENCE).sum() > len(lengths))

    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        sets = np.empty((len(x), 0)) if sets is None else sets
        indices = (np.ascontiguousarray(part, np.int32) for part in (x, y, sets))
        r = self._device.partial_correlations(self.correlations, *indices)
        return fisher.statistic(fisher.possible(r), self._n_samples, sets.shape[1])

    def tally_subsets(self, pools: Array, jobs: Array, max_size: int) -> Tally:
        taus = [self._threshold(size) for size in range(max_size + 1)]
        sizes = np.array([taus, fisher.weight(self._n_samples, np.arange(max_size + 1))])
        tasks = np.zeros((len(jobs), 5), np.int32)
        tasks[:, :3] = jobs
        if max_size > EVIDENCE_SET_SIZE:
            tasks[:, 3] = np.maximum((pools >= 0).sum(axis=1)[jobs[:, :2]].max(axis=1) - CANDIDATES_PER_TASK, 0)
        elif len(jobs) <= TASKS_PER_BATCH:
            return self._device.tally_subsets(self.correlations, pools, tasks, sizes)
        starts, shape = offsets_of(1 << tasks[:, 3].astype(np.int64)), (len(jobs), 2)
        tally = Tally(np.full(shape, NO_EVIDENCE), np.full(shape, np.nan), np.zeros(shape, np.int64))
        for first in range(0, starts[-1], TASKS_PER_BATCH):
            numbers = np.arange(first, min(first + TASKS_PER_BATCH, starts[-1]))
            job = np.searchsorted(starts, numbers, side="right") - 1
            some, places = tasks.take(job, axis=0), np.add.outer(2 * job, [0, 1]).ravel()
            some[:, 4] = numbers - starts[job]
            least, r, separating = map(np.ravel, self._device.tally_subsets(self.correlations, pools, some, sizes))
            np.minimum.at(tally.statistic.ravel(), places, least)
            np.add.at(tally.separating.ravel(), places, separating)
            is_best = least == tally.statistic.ravel()[places]
            tally.correlation.ravel()[places[is_best]] = r[is_best]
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
    least, filled = np.full(len(lengths), NO_EVIDENCE), lengths > 0
    least[filled] = np.minimum.reduceat(values, offsets_of(lengths)[:-1][filled])
    return least.reshape(2, -1).min(axis=0)
