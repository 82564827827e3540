"""Arrows on a skeleton, added in groups so that no directed cycle ever forms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.jit import inline, kernel

GROUPS_PER_CALL = 4096
_WAITING = -1
Pulse = Callable[[float], None] | None  # told the share that is done, and may raise to stop the work


class Arrows(NamedTuple):
    """The flags are per slot: directed[s] means owner -> neighbour, and an undirected edge has neither slot set."""

    indptr: Array
    indices: Array
    mirror: Array
    directed: Array
    conflict: Array
    barred: Array  # arrows that may not be set
    proposed: Array
    height: Array  # per node: above that of each parent, which confines the search for a cycle
    visited: Array  # per node, the number of the last search that reached it; then the count of searches
    stack: Array


def no_arrows(graph: Neighbours) -> Arrows:
    n = graph.n_nodes
    directed, conflict, barred, proposed = np.zeros((4, len(graph.indices)), bool)
    nodes = np.zeros(n, np.int64), np.zeros(n + 1, np.int64), np.empty(n, np.int64)
    return Arrows(*graph.lists, directed, conflict, barred, proposed, *nodes)


def add_groups(arrows: Arrows, proposals: Array, starts: Array, pulse: Pulse = None) -> None:
    """Apply proposals[starts[i]:starts[i + 1]] for each i in turn. A proposal is two slots with the same head.

    One that is barred, or would reverse an arrow or close a cycle, alone or with others of its group, is withheld,
    and its edges are marked as conflicts. The order within a group does not matter.
    """
    accepted = np.empty(len(proposals), bool)
    for first in range(0, len(starts) - 1, GROUPS_PER_CALL):
        if pulse:
            pulse(first / len(starts))
        _add_groups(arrows, proposals, starts[first : first + GROUPS_PER_CALL + 1], accepted)


def add_together(arrows: Arrows, slots: Array) -> None:
    """Single arrows, as one group."""
    add_groups(arrows, np.column_stack([slots, slots]), np.array([0, len(slots)]))


@inline
def _reaches(arrows: Arrows, source: int, target: int, horizon: int) -> bool:
    """Follow arrows and proposals through nodes of a height up to `horizon`."""
    visited, stack = arrows.visited, arrows.stack
    visited[-1] += 1
    search = visited[source] = visited[-1]
    stack[0], waiting = source, int(arrows.height[source] <= horizon)
    while waiting:
        waiting -= 1
        node = stack[waiting]
        for slot in range(arrows.indptr[node], arrows.indptr[node + 1]):
            if arrows.directed[slot] or arrows.proposed[slot]:
                child = arrows.indices[slot]
                if child == target:
                    return True
                if visited[child] != search and arrows.height[child] <= horizon:
                    visited[child], stack[waiting] = search, child
                    waiting += 1
    return False


@inline
def _clashes(arrows: Arrows, slot: int, horizon: int) -> bool:
    if arrows.directed[slot] or arrows.directed[arrows.mirror[slot]] or arrows.barred[slot]:
        return not arrows.directed[slot]
    tail, head = np.int64(arrows.indices[arrows.mirror[slot]]), np.int64(arrows.indices[slot])
    return _reaches(arrows, head, tail, max(horizon, arrows.height[tail]))


@inline
def _insert(arrows: Arrows, slot: int) -> None:
    """Set an arrow that closes no cycle, and lift the descendants that it leaves too low."""
    if arrows.directed[slot]:
        return
    arrows.directed[slot] = True
    height, visited, stack = arrows.height, arrows.visited, arrows.stack
    stack[0], waiting = arrows.indices[arrows.mirror[slot]], 1
    while waiting:
        waiting -= 1
        node = stack[waiting]
        visited[node] = 0
        for onward in range(arrows.indptr[node], arrows.indptr[node + 1]):
            child = arrows.indices[onward]
            if arrows.directed[onward] and height[child] <= height[node]:
                height[child] = height[node] + 1
                if visited[child] != _WAITING:
                    visited[child], stack[waiting] = _WAITING, child
                    waiting += 1


@kernel
def _add_groups(arrows: Arrows, proposals: Array, starts: Array, accepted: Array) -> None:
    for group in range(len(starts) - 1):
        begin, end = starts[group], starts[group + 1]
        horizon = np.int64(-1)
        for i in range(begin, end):
            accepted[i] = True
        # First each against the graph as it stands; then, if there are several, against each other.
        for together in range(1 + (end - begin > 1)):
            for i in range(begin, end if together else begin):
                for side in range(2 * accepted[i]):
                    slot = proposals[i, side]
                    if not arrows.directed[slot]:
                        arrows.proposed[slot] = True
                        horizon = max(horizon, arrows.height[arrows.indices[arrows.mirror[slot]]])
            for i in range(begin, end):
                for side in range(1 + (proposals[i, 0] != proposals[i, 1])):
                    accepted[i] = accepted[i] and not _clashes(arrows, proposals[i, side], horizon)
        for i in range(begin, end):
            arrows.proposed[proposals[i, 0]] = arrows.proposed[proposals[i, 1]] = False
        for i in range(begin, end):
            for side in range(2):
                slot = proposals[i, side]
                if accepted[i]:
                    _insert(arrows, slot)
                else:
                    arrows.conflict[slot] = arrows.conflict[arrows.mirror[slot]] = True
