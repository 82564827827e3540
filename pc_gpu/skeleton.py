"""The level loop of PC-stable, and the separating sets that follow from it."""

import time
from typing import NamedTuple

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.progress import Progress


class Level(NamedTuple):
    level: int
    edges: int
    tests: int
    seconds: float


class Search(NamedTuple):
    graph: Neighbours
    frozen: dict[int, Neighbours]  # the graph that each level from 2 on started from
    levels: list[Level]
    complete: bool
    undefined_tests: bool


def find_skeleton(backend: Backend, max_level: int | None, progress: Progress) -> Search:
    p = backend.n_variables
    degrees = np.full(p, p - 1)
    graph: Neighbours | None = None  # while the back end holds the dense graph of level 0
    frozen: dict[int, Neighbours] = {}
    levels: list[Level] = []
    complete, undefined = True, False
    while (level := len(levels)) < degrees.max(initial=0) and level <= backend.deepest_level:
        if max_level is not None and level > max_level:
            complete = False
            break
        progress.stage(
            f"level {level}" if level < 2 else "deeper levels", f"level {level}, {degrees.sum() // 2:,} edges"
        )
        start = time.perf_counter()
        if level == 0:
            degrees, tests = backend.marginal_degrees(), p * (p - 1) // 2
        elif graph is None:
            edges, tests = backend.first_order_edges()
            progress.stage("neighbour lists")
            graph = Neighbours.from_edges(p, edges)
            degrees = graph.degrees
        else:
            frozen[level] = graph
            separated, tests, met_undefined = backend.separable(graph, level)
            progress.stage("neighbour lists")
            graph, undefined = graph.without(separated), undefined or met_undefined
            degrees = graph.degrees
        levels.append(Level(level, int(degrees.sum()) // 2, tests, time.perf_counter() - start))
    if graph is None:
        progress.stage("neighbour lists")
        graph = Neighbours.from_edges(p, backend.marginal_edges())
    return Search(graph, frozen, levels, complete, undefined)


def _removals(backend: Backend, search: Search, x: Array, y: Array) -> tuple[Array, Array]:
    """For pairs that are not adjacent: the level that removed each, and from level 2 on its slot there."""
    levels, slots = np.zeros(len(x), np.int64), np.zeros(len(x), np.int64)
    pairs = np.arange(len(x))
    for level, graph in search.frozen.items():
        found = graph.find(x[pairs], y[pairs])
        pairs = pairs[found >= 0]
        if not len(pairs):
            break
        levels[pairs], slots[pairs] = level, found[found >= 0]
    early = np.flatnonzero(levels == 0)
    if len(search.levels) > 1 and len(early):
        levels[early] = backend.statistics(x[early], y[early]) > backend.critical
    return levels, slots


def recorded_sepset(backend: Backend, search: Search, x: int, y: int) -> Array:
    """The set with the least statistic at the level that removed the pair; the union, where sets tie."""
    (level,), slots = _removals(backend, search, np.array([x]), np.array([y]))
    if level == 0:
        return np.empty(0, np.int64)
    if level == 1:
        statistics = backend.single_statistics(x, y)
        return np.flatnonzero(statistics <= statistics.min() + backend.tie)
    return np.unique(backend.best_sets(search.frozen[level], int(level), slots).member)


def sepset_evidence(backend: Backend, search: Search, x: Array, y: Array, via: Array) -> tuple[Array, Array]:
    """The statistic of each pair's recorded sepset, and whether that has `via`, a common neighbour. Needs x < y.

    An empty sepset gives NO_EVIDENCE, since every pool of subsets has the empty set anyway.
    """
    p = backend.n_variables
    keys, pair_of = np.unique(x.astype(np.int64) * p + y, return_inverse=True)
    low, high = np.divmod(keys, p)
    levels, slots = _removals(backend, search, low, high)
    best, inside = np.full(len(keys), fisher.NO_EVIDENCE), np.zeros(len(x), bool)
    level_of = levels[pair_of]
    for level in np.flatnonzero(np.bincount(levels)[1:]).tolist():
        level += 1
        pairs, triples = np.flatnonzero(levels == level), np.flatnonzero(level_of == level)
        if level == 1:
            best[pairs] = backend.best_single(low[pairs], high[pairs])
            through_via = backend.statistics(x[triples], y[triples], via[triples, None])
            inside[triples] = through_via <= best[pair_of[triples]] + backend.tie
        else:
            found = backend.best_sets(search.frozen[level], level, slots[pairs])
            best[pairs] = found.statistic
            members = np.append(np.sort(pairs[found.pair] * p + found.member), len(keys) * p)
            asked = pair_of[triples] * p + via[triples]
            inside[triples] = members[np.searchsorted(members, asked)] == asked
    return best[pair_of], inside
