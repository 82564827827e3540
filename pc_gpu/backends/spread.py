"""Makes tiles, several GPUs and cluster workers act as one device."""

from contextlib import closing
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.crew import Crew, Site
from pc_gpu.backends.device import Device, Findings, Marginal, Rules, SetSearch
from pc_gpu.backends.splitting import SHARES_EACH, Tasks, bundle, edge_costs, split_nodes
from pc_gpu.backends.tiles import Tiles
from pc_gpu.correlations import Correlations

# In operations. Sending a smaller share costs more than doing it; a larger one would hold back checkpoints.
LEAST_SHARE, MOST_SHARE = 1e8, 1e12


class Spread:
    """`device` answers the small questions, and is the first of the `local` crew. `deep` searches levels 2 and up."""

    def __init__(self, device: Device, tile: int | None, local: Crew, deep: Crew | None) -> None:
        self.name, self.resources = device.name, device.resources
        self._device, self._tile, self._local, self._deep = device, tile, local, deep
        self._thinned: tuple[Marginal, Array, int] | None = None
        self.partial_correlations, self.tally_subsets = device.partial_correlations, device.tally_subsets
        self.neighbours = device.neighbours

    def marginal_degrees(self, marginal: Marginal) -> Array:
        if self._tile is None:
            return self._device.marginal_degrees(marginal)
        # Tiles are too dear to form once for each level.
        degrees, edges, tests = Tiles(marginal, self._tile, self._local, self._device).thin()
        self._thinned = marginal, edges, tests
        return degrees

    def first_order_edges(self, marginal: Marginal) -> tuple[Array, int]:
        if self._tile is not None:
            if self._thinned is None or self._thinned[0] is not marginal:
                self.marginal_degrees(marginal)
            thinned, self._thinned = self._thinned, None
            assert thinned is not None
            return thinned[1:]
        if self._local.size == 1:
            return self._device.first_order_edges(marginal)
        p, r = marginal.correlations.n_variables, marginal.permissions.n_regulators
        # Each share surveys the matrix again, so there is one per device.
        costs = p - np.arange(r)
        jobs = [(None, (marginal.rules, rows)) for rows in bundle(costs, costs.sum() / self._local.size + p)]
        with closing(self._local.map(_thin_rows, jobs, len(jobs))) as answers:
            edges, tests = zip(*(answer for _, answer in answers), strict=True)
        return np.concatenate(edges), sum(tests)

    def best_single(self, marginal: Marginal, x: Array, y: Array, limit: float) -> Array:
        if self._tile is None:
            return self._device.best_single(marginal, x, y, limit)
        return Tiles(marginal, self._tile, self._local, self._device).best_single(x, y, limit)

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> Findings:
        n_edges = np.diff(search.indptr)[nodes]
        each_edge = edge_costs(np.diff(search.candidate_indptr)[nodes], search.level)
        if self._deep is None or n_edges @ each_edge < 2 * LEAST_SHARE:
            return self._device.search_sets(correlations, search, nodes)
        share = min(max(n_edges @ each_edge / (self._deep.size * SHARES_EACH), LEAST_SHARE), MOST_SHARE)
        tasks, costs = split_nodes(nodes, n_edges, each_edge, share)
        runs = bundle(costs, share)
        # Each is made as it is sent, without the edges that earlier ones have removed meanwhile.
        shares = (search.open_among(np.sort(Tasks(*(of[run] for of in tasks)).slots(search.indptr))) for run in runs)
        jobs = ((slots, (search.part(slots),)) for slots in shares if len(slots))
        with closing(self._deep.map(_search_part, jobs, len(runs))) as answers:
            return Findings.joined([search.merge(slots, *answer) for slots, answer in answers])


def _thin_rows(site: Site, rules: Rules, rows: slice) -> tuple[Array, int]:
    others = np.ones(site.data.n_variables, bool)
    others[rows] = False
    permissions = rules[0].without_pairs(others, np.ones_like(others))
    return site.device.first_order_edges(Marginal(site.data, permissions, *rules[1:]))


def _search_part(site: Site, part: SetSearch) -> tuple[Array, Array, Findings]:
    # A worker gets read-only arrays, for which Numba would compile its kernels again.
    fields: list[Any] = [np.array(field) if isinstance(field, np.ndarray) else field for field in part]
    part = SetSearch(*fields)
    found = site.device.search_sets(site.data, part, np.flatnonzero(np.diff(part.indptr)))
    return part.limits, part.undefined, found
