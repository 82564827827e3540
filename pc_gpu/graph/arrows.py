"""Arrows on a skeleton, added in groups so that no directed cycle ever forms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.jit import inline, kernel

GROUPS_PER_CALL = 4096
_WAITING = -1
# When a node was reached, the earliest open node that it leads back to or else its component, the next slot to follow,
# and the stack of open nodes.
_REACHED, _EARLIEST, _NEXT_SLOT, _OPEN = range(4)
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
    walk: Array  # per node, the rows below: for finding strongly connected components


def no_arrows(graph: Neighbours) -> Arrows:
    n = graph.n_nodes
    directed, conflict, barred, proposed = np.zeros((4, len(graph.indices)), bool)
    nodes = np.zeros(n, np.int64), np.zeros(n + 1, np.int64), np.empty(n, np.int64), np.zeros((4, n), np.int64)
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
def _reaches(arrows: Arrows, source: int, target: int) -> bool:
    visited, stack, horizon = arrows.visited, arrows.stack, arrows.height[target]
    visited[-1] += 1
    search = visited[source] = visited[-1]
    stack[0], waiting = source, int(arrows.height[source] < horizon)
    while waiting:
        waiting -= 1
        node = stack[waiting]
        for slot in range(arrows.indptr[node], arrows.indptr[node + 1]):
            if arrows.directed[slot]:
                child = arrows.indices[slot]
                if child == target:
                    return True
                if visited[child] != search and arrows.height[child] < horizon:
                    visited[child], stack[waiting] = search, child
                    waiting += 1
    return False


@inline
def _clashes(arrows: Arrows, slot: int) -> bool:
    """With the graph as it stands."""
    if arrows.directed[slot] or arrows.directed[arrows.mirror[slot]] or arrows.barred[slot]:
        return not arrows.directed[slot]
    return _reaches(arrows, np.int64(arrows.indices[slot]), np.int64(arrows.indices[arrows.mirror[slot]]))


@inline
def _label_components(arrows: Arrows, root: int, since: int, horizon: int) -> None:
    """Tarjan's method along arrows and proposals, from `root` and through nodes of a height up to `horizon`.

    Nodes reached after `since` get a negative label, which they share with those that are on a cycle with them.
    """
    walk, path, clock = arrows.walk, arrows.stack, arrows.visited[-1:]
    path[0], depth, n_open = root, int(walk[_REACHED, root] <= since), 0
    while depth:
        node = path[depth - 1]
        if walk[_REACHED, node] <= since:
            clock[0] += 1
            walk[_REACHED, node] = walk[_EARLIEST, node] = clock[0]
            walk[_NEXT_SLOT, node], walk[_OPEN, n_open], n_open = arrows.indptr[node], node, n_open + 1
        slot = walk[_NEXT_SLOT, node]
        if slot == arrows.indptr[node + 1]:
            depth -= 1
            while walk[_EARLIEST, node] == walk[_REACHED, node]:
                n_open -= 1
                walk[_EARLIEST, walk[_OPEN, n_open]] = -walk[_REACHED, node]
            continue
        child = arrows.indices[slot]
        if (arrows.directed[slot] or arrows.proposed[slot]) and arrows.height[child] <= horizon:
            if walk[_REACHED, child] <= since:
                path[depth], depth = child, depth + 1
                continue
            if walk[_EARLIEST, child] > 0:
                walk[_EARLIEST, node] = min(walk[_EARLIEST, node], walk[_EARLIEST, child])
        walk[_NEXT_SLOT, node] += 1


@inline
def _withhold_cycles(arrows: Arrows, proposals: Array, accepted: Array) -> None:
    """Among proposals that are each acceptable alone, those that close a cycle together."""
    indices, since, horizon = arrows.indices, arrows.visited[-1], np.int64(-1)
    for i in range(len(proposals)):
        for side in range(2 * accepted[i]):
            slot = proposals[i, side]
            if not arrows.directed[slot]:
                arrows.proposed[slot], horizon = True, max(horizon, arrows.height[indices[arrows.mirror[slot]]])
    for i in range(len(proposals)):
        for side in range(2):
            slot = proposals[i, side]
            head, tail = np.int64(indices[slot]), indices[arrows.mirror[slot]]
            if accepted[i] and arrows.proposed[slot]:
                _label_components(arrows, head, since, horizon)
                accepted[i] = arrows.walk[_EARLIEST, head] != arrows.walk[_EARLIEST, tail]
    for i in range(len(proposals)):
        arrows.proposed[proposals[i, 0]] = arrows.proposed[proposals[i, 1]] = False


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
        for i in range(begin, end):
            accepted[i] = True
            for side in range(1 + (proposals[i, 0] != proposals[i, 1])):
                accepted[i] = accepted[i] and not _clashes(arrows, proposals[i, side])
        if end - begin > 1:
            _withhold_cycles(arrows, proposals[begin:end], accepted[begin:end])
        for i in range(begin, end):
            for side in range(2):
                slot = proposals[i, side]
                if accepted[i]:
                    _insert(arrows, slot)
                else:
                    arrows.conflict[slot] = arrows.conflict[arrows.mirror[slot]] = True
