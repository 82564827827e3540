"""The least significant tests among small subsets of a pair's final neighbours."""

import numpy as np

from pc_gpu.arrays import Array, expand_runs
from pc_gpu.backends.base import Backend, Weakest
from pc_gpu.config import EVIDENCE_NEIGHBOURS, EVIDENCE_SET_SIZE
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.skeleton import Search

JOBS_PER_BATCH = 1 << 18


def weakest_tests(backend: Backend, search: Search, x: Array, y: Array, via: Array) -> Weakest:
    """`via` is a node to try whether or not it is among the strongest neighbours, or -1."""
    max_size = min(EVIDENCE_SET_SIZE, backend.deepest_level)
    if not search.complete:
        max_size = min(max_size, max(len(search.levels) - 1, 1))
    pools = _strongest_neighbours(backend, search.graph)
    jobs = np.column_stack([x, y, via]).astype(np.int32)
    weakest = Weakest(np.empty((len(jobs), 2)), np.empty((len(jobs), 2)))
    for start in range(0, len(jobs), JOBS_PER_BATCH):
        batch = slice(start, start + JOBS_PER_BATCH)
        weakest.statistic[batch], weakest.correlation[batch] = backend.weakest_in_pools(pools, jobs[batch], max_size)
    return weakest


def _strongest_neighbours(backend: Backend, graph: Neighbours) -> Array:
    """A row per node, padded with -1. Neighbours that tie across a hub's last place are all left out."""
    width = min(int(graph.degrees.max(initial=1)), EVIDENCE_NEIGHBOURS)
    pools = np.full((graph.n_nodes, width), -1, np.int32)
    owners, places = expand_runs(graph.degrees)
    small = graph.degrees[owners] <= width
    pools[owners[small], places[small]] = graph.indices[small]
    hubs = np.flatnonzero(graph.degrees > width)
    for start in range(0, len(hubs), 256):
        some = hubs[start : start + 256]
        neighbours = [graph.of(hub) for hub in some]
        strengths = backend.statistics(np.repeat(some, graph.degrees[some]), np.concatenate(neighbours))
        for hub, candidates, strength in zip(
            some, neighbours, np.split(strengths, graph.degrees[some].cumsum()[:-1]), strict=True
        ):
            chosen = candidates[strength > np.partition(strength, -width - 1)[-width - 1] + backend.tie]
            pools[hub, : len(chosen)] = chosen
    return pools
