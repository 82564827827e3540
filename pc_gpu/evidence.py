"""Tests on subsets of a pair's final neighbours."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend, Tally
from pc_gpu.config import EVIDENCE_NEIGHBOURS, EVIDENCE_SET_SIZE, MAX_EXHAUSTIVE_DEGREE
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.skeleton import Search


def set_size_limit(backend: Backend, search: Search) -> int:
    """An early stop leaves a dense graph, so no set is then larger than its last level, or 1."""
    return backend.deepest_level if search.complete else min(backend.deepest_level, max(len(search.levels) - 1, 1))


def small_subsets(backend: Backend, graph: Neighbours, x: Array, y: Array, via: Array, max_size: int) -> Tally:
    """Over a few of each end's strongest neighbours, and `via`, which may be -1."""
    pools = _strongest_neighbours(backend, graph, EVIDENCE_NEIGHBOURS)
    return backend.tally_subsets(pools, np.array([x, y, via]).T, min(max_size, EVIDENCE_SET_SIZE))


def all_subsets(backend: Backend, graph: Neighbours, x: Array, y: Array, via: Array, max_size: int) -> Tally:
    """Over all neighbours of each end, of which there may be MAX_EXHAUSTIVE_DEGREE."""
    pools = _strongest_neighbours(backend, graph, MAX_EXHAUSTIVE_DEGREE)
    return backend.tally_subsets(pools, np.array([x, y, via]).T, min(max_size, pools.shape[1]))


def _strongest_neighbours(backend: Backend, graph: Neighbours, most: int) -> Array:
    """A row per node, padded with -1. Neighbours that tie across a hub's last place are all left out."""
    width = min(int(graph.degrees.max(initial=1)), most)
    pools = np.full((graph.n_nodes, width), -1, np.int32)
    (hubs,), lengths, listed = (graph.degrees > width).nonzero(), graph.degrees, graph.indices
    if len(hubs):
        lengths, listed = lengths * (lengths <= width), listed[lengths[graph.owners] <= width]
    pools[np.arange(width) < lengths[:, None]] = listed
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
