"""Separating sets, found after the search from the lists that each level froze."""

import itertools
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend
from pc_gpu.config import NO_EVIDENCE
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.pairs import are_listed, sort_pairs
from pc_gpu.skeleton import Search


class SepsetEvidence(NamedTuple):
    """Per triple x - via - y."""

    statistic: Array  # of the pair's sepset; NO_EVIDENCE if it has none
    has_via: Array


def removal_levels(backend: Backend, search: Search, x: Array, y: Array) -> Array:
    """For pairs that a test separated: the level that did."""
    levels, pairs = np.zeros(len(x), np.int64), np.arange(len(x))
    for level, (graph, _) in search.frozen.items():
        pairs = pairs.compress(graph.find(x[pairs], y[pairs]) >= 0)
        if not len(pairs):
            break
        levels[pairs] = level
    (early,) = (levels == 0).nonzero()
    if len(search.levels) > 1 and len(early):
        levels[early] = backend.statistics(x[early], y[early]) > backend.critical
    return levels


def sepset_members(backend: Backend, search: Search, x: int, y: int, every: bool = False) -> tuple[int, Array, Array]:
    """The level that separated a pair, and the members of its best sets among the neighbours of x, and of y.

    With `every`, of all its separating sets at that level.
    """
    level = int(removal_levels(backend, search, np.array([x]), np.array([y]))[0])
    if level == 0:
        return 0, np.empty(0, int), np.empty(0, int)
    if level == 1:
        statistics = backend.single_statistics(x, y)
        inside = statistics <= (backend.critical if every else statistics.min() + backend.tie)
        return 1, np.flatnonzero(inside[0]), np.flatnonzero(inside[1])
    found = backend.best_sets(search.frozen[level][1], level, np.array([sorted((x, y))]), every)
    is_of_x = found.end == (x > y)
    return level, np.sort(found.member[is_of_x]), np.sort(found.member[~is_of_x])


def _are_members(found: list[tuple[Array, Array]], pair: Array, member: Array, n_pairs: int) -> Array:
    """`found` has the pairs and the members of best sets, level by level."""
    if not found:
        return np.zeros(len(pair), bool)
    pairs, members = map(np.concatenate, zip(*found, strict=True))
    return are_listed(pair, member, pairs, members, n_pairs)


def recorded_evidence(
    backend: Backend, search: Search, x: Array, y: Array, via: Array, every: bool = False
) -> SepsetEvidence:
    """The recorded sepset: the best set at the level that removed the pair, or the union of those that tie.

    With `every`, the union of all separating sets at that level, and no statistic. Needs x < y. An empty set gives
    NO_EVIDENCE, since every pool of subsets has the empty set anyway.
    """
    (_, pairs, pair_of), knowledge = sort_pairs(np.array([x, y]), backend.n_variables), backend.constraints
    levels, best, members = removal_levels(backend, search, *pairs.T), np.full(len(pairs), NO_EVIDENCE), []
    for level in (np.bincount(levels)[1:].nonzero()[0] + 1).tolist():
        (chosen,) = (levels == level).nonzero()
        if level == 1:
            best[chosen] = backend.critical if every else backend.best_single(*pairs.take(chosen, axis=0).T)
        else:
            found = backend.best_sets(search.frozen[level][1], level, pairs.take(chosen, axis=0), every)
            best[chosen] = found.statistic
            members.append((chosen[found.pair], found.member))
    statistic, has_via, is_tried = best[pair_of], _are_members(members, pair_of, via, len(pairs)), levels[pair_of] == 1
    if not knowledge.is_empty:
        is_tried &= knowledge.allows(via, x) | knowledge.allows(via, y)
    if len(tried := is_tried.nonzero()[0]):
        has_via[tried] = backend.statistics(x[tried], y[tried], via[tried][:, None]) <= statistic[tried] + backend.tie
    return SepsetEvidence(statistic, has_via)


def evidence_among_neighbours(
    backend: Backend, graph: Neighbours, x: Array, y: Array, via: Array, max_size: int
) -> SepsetEvidence:
    """For pairs that knowledge excluded: the best of the smallest separators among their final neighbours."""
    (_, pairs, pair_of), candidates, members = sort_pairs(np.array([x, y]), graph.n_nodes), graph.candidates(), []
    best, most = backend.statistics(*pairs.T), graph.degrees[pairs].max(axis=1, initial=0)
    for level in itertools.count(1):
        best[best > backend.critical] = NO_EVIDENCE
        chosen = np.flatnonzero((best == NO_EVIDENCE) & (most >= level))
        if level > max_size or not len(chosen):
            break
        asked = Neighbours.from_edges(graph.n_nodes, pairs[chosen])
        chosen = chosen[backend.separable(asked, candidates, level).separated[asked.edge_slots()]]
        if len(chosen):
            found = backend.best_sets(candidates, level, pairs[chosen])
            best[chosen] = found.statistic
            members.append((chosen[found.pair], found.member))
    return SepsetEvidence(best[pair_of], _are_members(members, pair_of, via, len(pairs)))
