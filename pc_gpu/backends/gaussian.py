"""Fisher's z tests on either device: thresholds, statistics and batching, written once for both."""

import math

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array, offsets_of, to_host
from pc_gpu.backends.base import Backend, BestSets, Verdicts, Weakest
from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.device import Device, SetSearch, subset_counts
from pc_gpu.config import BOUND_SLACK, CORRELATION_TIE
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.progress import Progress

# Floors cost about degree^3 per node. They pay from this many prefixes on, and up to this degree.
MIN_BOUNDED_PREFIXES = 64
MAX_BOUNDED_DEGREE = 512
ENTRIES_PER_BLOCK = 1 << 22


class GaussianBackend(Backend):
    def __init__(self, correlations: Correlations, n_samples: int, critical: float, device: Device) -> None:
        self.name = device.name
        self.n_variables = correlations.n_variables
        self.deepest_level = fisher.deepest_level(n_samples)
        self.critical = critical
        self.tie = CORRELATION_TIE * math.sqrt(n_samples)
        self._correlations = correlations
        self._n_samples = n_samples
        self._device = device

    def _threshold(self, level: int) -> float:
        return fisher.threshold(self.critical, self._n_samples, level)

    def marginal_degrees(self) -> Array:
        return self._device.marginal_degrees(self._correlations, self._threshold(0))

    def marginal_edges(self) -> Array:
        p, found = self.n_variables, [np.empty((0, 2), np.int32)]
        height = max(ENTRIES_PER_BLOCK // max(p, 1), 1)
        for top in range(0, p, height):
            block = self._correlations.block(slice(top, top + height), slice(top, None))
            pairs = np.argwhere(to_host(abs(block) > self._threshold(0))).astype(np.int32)
            found.append(pairs[pairs[:, 0] < pairs[:, 1]] + top)
        return np.concatenate(found)

    def first_order_edges(self) -> tuple[Array, int]:
        return self._device.first_order_edges(self._correlations, self._threshold(1))

    def _search(
        self, graph: Neighbours, level: int, limits: Array, nodes: Array, offsets: Array
    ) -> tuple[SetSearch, int]:
        degrees = graph.degrees
        prefixes = subset_counts(np.maximum(degrees - 1, 0), level - 1)
        bounded = prefixes >= np.maximum(degrees * degrees / 4, MIN_BOUNDED_PREFIXES)
        bounded &= degrees <= min(MAX_BOUNDED_DEGREE, self._n_samples - 2)
        best_with = np.full(offsets[-1], np.inf)
        undefined = np.zeros(len(limits), bool)
        search = SetSearch(
            *graph.lists,
            level,
            self._correlations.definite,
            bounded,
            limits,
            undefined,
            len(best_with) > 0,
            offsets,
            best_with,
        )
        return search, self._device.search_sets(self._correlations, search, nodes[degrees[nodes] > level])

    def separable(self, graph: Neighbours, level: int) -> Verdicts:
        limits = np.full(len(graph.indices), self._threshold(level))
        search, tests = self._search(graph, level, limits, np.arange(graph.n_nodes), np.zeros(1, np.int64))
        separated = limits < 0
        # Which tests a removed edge met depends on the order of the search; an edge that stays met them all.
        undefined = bool((search.undefined & ~separated).any())
        return Verdicts(separated | separated[graph.mirror], tests, undefined)

    def best_sets(self, graph: Neighbours, level: int, slots: Array) -> BestSets:
        both = np.concatenate([slots, graph.mirror[slots]])
        owners = graph.indices[graph.mirror[both]].astype(np.int64)
        limits = np.full(len(graph.indices), -1.0)
        limits[both] = self._threshold(level) + BOUND_SLACK
        starts = offsets_of(graph.degrees[owners])
        offsets = np.zeros(len(limits) + 1, np.int64)
        offsets[both], offsets[-1] = starts[:-1], starts[-1]
        best_with = self._search(graph, level, limits, np.unique(owners), offsets)[0].best_with
        best = np.minimum.reduceat(best_with, starts[:-1]).reshape(2, -1).min(axis=0)
        tied = np.flatnonzero(best_with <= np.repeat(np.tile(best + CORRELATION_TIE, 2), graph.degrees[owners]))
        side = np.searchsorted(starts, tied, side="right") - 1
        members = graph.indices[graph.indptr[owners[side]] + tied - starts[side]]
        return BestSets(fisher.statistic(best, self._n_samples, level), side % len(slots), members)

    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        sets = np.empty((len(x), 0)) if sets is None else sets
        indices = (np.ascontiguousarray(part, np.int32) for part in (x, y, sets))
        r = self._device.partial_correlations(self._correlations, *indices)
        return fisher.statistic(r, self._n_samples, sets.shape[1])

    def best_single(self, x: Array, y: Array) -> Array:
        ends = x.astype(np.int32), y.astype(np.int32)
        best = self._device.best_single(self._correlations, *ends, self._threshold(1) + BOUND_SLACK)
        return fisher.statistic(best, self._n_samples, 1)

    def weakest_in_pools(self, pools: Array, jobs: Array, max_size: int) -> Weakest:
        r = self._device.weakest_in_pools(self._correlations, pools, jobs, max_size)
        weakest = Weakest(fisher.statistic(r[..., 0], self._n_samples, 0), r[..., 0].copy())
        for size in range(1, max_size + 1):
            statistic = fisher.statistic(r[..., size], self._n_samples, size)
            np.copyto(weakest.correlation, r[..., size], where=statistic < weakest.statistic)
            np.minimum(weakest.statistic, statistic, out=weakest.statistic)
        return weakest

    def close(self) -> None:
        self._device.close()
        self._device = CpuDevice(Progress())

    def on_host(self) -> Backend:
        self._correlations = self._correlations.on_host()
        return GaussianBackend(self._correlations, self._n_samples, self.critical, CpuDevice(Progress()))

    def __getstate__(self) -> dict[str, object]:
        return vars(self.on_host())
