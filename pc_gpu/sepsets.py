"""Separating sets, found after the search from the lists that each level froze."""

import itertools
from typing import NamedTuple

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend, BestSets
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.skeleton import Search


class SepsetEvidence(NamedTuple):
    """Per triple x - via - y."""

    statistic: Array  # of the pair's sepset; NO_EVIDENCE if it has none
    has_via: Array


def removals(backend: Backend, search: Search, x: Array, y: Array) -> tuple[Array, Array]:
    """For pairs that a test separated: the level that did, and from level 2 on the pair's slot there."""
    levels, slots = np.zeros(len(x), np.int64), np.zeros(len(x), np.int64)
    pairs = np.arange(len(x))
    for level, (graph, _) in search.frozen.items():
        found = graph.find(x[pairs], y[pairs])
        pairs = pairs[found >= 0]
        if not len(pairs):
            break
        levels[pairs], slots[pairs] = level, found[found >= 0]
    early = np.flatnonzero(levels == 0)
    if len(search.levels) > 1 and len(early):
        levels[early] = backend.statistics(x[early], y[early]) > backend.critical
    return levels, slots


def sepset_members(backend: Backend, search: Search, x: int, y: int, every: bool = False) -> tuple[int, Array, Array]:
    """The level that separated a pair, and the members of its best sets among the neighbours of x, and of y.

    With `every`, of all its separating sets at that level.
    """
    (level,), slots = removals(backend, search, np.array([x]), np.array([y]))
    if level == 0:
        return 0, slots[:0], slots[:0]
    if level == 1:
        statistics = backend.single_statistics(x, y)
        inside = statistics <= (backend.critical if every else statistics.min() + backend.tie)
        return 1, np.flatnonzero(inside[0]), np.flatnonzero(inside[1])
    found = backend.best_sets(*search.frozen[level], int(level), slots, every)
    return int(level), found.member[found.end == 0], found.member[found.end == 1]


def _distinct_pairs(backend: Backend, x: Array, y: Array) -> tuple[Array, Array, Array]:
    keys, pair_of = np.unique(x.astype(np.int64) * backend.n_variables + y, return_inverse=True)
    low, high = np.divmod(keys, backend.n_variables)
    return low, high, pair_of


def _has_member(backend: Backend, found: BestSets, pairs: Array, asked_pair: Array, asked_member: Array) -> Array:
    members = np.append(np.sort(pairs[found.pair] * backend.n_variables + found.member), np.iinfo(np.int64).max)
    asked = asked_pair * backend.n_variables + asked_member
    return members[np.searchsorted(members, asked)] == asked


def recorded_evidence(
    backend: Backend, search: Search, x: Array, y: Array, via: Array, every: bool = False
) -> SepsetEvidence:
    """The recorded sepset: the best set at the level that removed the pair, or the union of those that tie.

    With `every`, the union of all separating sets at that level, and no statistic. Needs x < y. An empty set gives
    NO_EVIDENCE, since every pool of subsets has the empty set anyway.
    """
    low, high, pair_of = _distinct_pairs(backend, x, y)
    levels, slots = removals(backend, search, low, high)
    best, has_via = np.full(len(low), fisher.NO_EVIDENCE), np.zeros(len(x), bool)
    level_of = levels[pair_of]
    for level in (np.flatnonzero(np.bincount(levels)[1:]) + 1).tolist():
        pairs, triples = np.flatnonzero(levels == level), np.flatnonzero(level_of == level)
        if level == 1:
            best[pairs] = backend.critical if every else backend.best_single(low[pairs], high[pairs])
            ends, middle = (x[triples], y[triples]), via[triples]
            tried = backend.constraints.allows(middle, ends[0]) | backend.constraints.allows(middle, ends[1])
            has_via[triples] = tried & (
                backend.statistics(*ends, middle[:, None]) <= best[pair_of[triples]] + backend.tie
            )
        else:
            found = backend.best_sets(*search.frozen[level], level, slots[pairs], every)
            best[pairs] = found.statistic
            has_via[triples] = _has_member(backend, found, pairs, pair_of[triples], via[triples])
    return SepsetEvidence(best[pair_of], has_via)


def evidence_among_neighbours(
    backend: Backend, graph: Neighbours, x: Array, y: Array, via: Array, max_size: int
) -> SepsetEvidence:
    """For pairs that knowledge excluded: the best of the smallest separators among their final neighbours."""
    low, high, pair_of = _distinct_pairs(backend, x, y)
    best, has_via, candidates = backend.statistics(low, high), np.zeros(len(x), bool), graph.candidates()
    for level in itertools.count(1):
        best[best > backend.critical] = fisher.NO_EVIDENCE
        enough = np.maximum(graph.degrees[low], graph.degrees[high]) >= level
        pairs = np.flatnonzero((best == fisher.NO_EVIDENCE) & enough)
        if level > max_size or not len(pairs):
            break
        asked = Neighbours.from_edges(graph.n_nodes, np.column_stack([low[pairs], high[pairs]]))
        slots = asked.find(low[pairs], high[pairs])
        separated = backend.separable(asked, candidates, level).separated[slots]
        if separated.any():
            found = backend.best_sets(asked, candidates, level, slots[separated])
            best[pairs[separated]] = found.statistic
            has_via |= _has_member(backend, found, pairs[separated], pair_of, via)
    return SepsetEvidence(best[pair_of], has_via)
