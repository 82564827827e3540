"""The parent sets that a node can have in the DAGs of a class, found from its neighbourhood alone."""

from collections.abc import Iterator

import numpy as np

from pc_gpu.arrays import Array, expand_runs, offsets_of
from pc_gpu.graph.neighbours import Neighbours

# Per call, of sets that take two or more undirected edges. The others are no more than the nodes and edges.
MAX_PARENT_SETS = 100_000
PAIRS_PER_BATCH = 1 << 20


class TooManyParentSets(ValueError):
    """`node` has the most of those found so far."""

    def __init__(self, node: int) -> None:
        super().__init__(node)
        self.node = node


def families(graph: Neighbours, directed: Array, nodes: Array, chosen: Array | None = None) -> Iterator[Array]:
    """One matrix per size, whose rows are a node's parents, then its row of `chosen`, and last the node."""
    parents = graph.candidates(directed[graph.mirror])
    tails = nodes[:, None] if chosen is None else np.column_stack([chosen, nodes])
    counts = parents.degrees[nodes]
    for count in np.flatnonzero(np.bincount(counts)):
        rows = tails[counts == count]
        yield np.hstack([parents.indices[parents.indptr[rows[:, -1:]] + np.arange(count)], rows])


def possible_families(graph: Neighbours, directed: Array, nodes: Array, triangles: bool) -> Iterator[Array]:
    """The `families` of every way to orient a node's undirected edges that adds no collider at that node.

    With `triangles`, no new parent may have an arrow from a child either. In a graph that is closed under Meek's
    rules, just those ways keep the closure consistent, so it need not be run. Turning every edge outward always counts.
    """
    yield from families(graph, directed, nodes)
    slots, gain = _possible_parents(graph, directed, nodes)
    # Cliques grow a member at a time, by joining two that differ in their last. `unmet` counts the arrows into the
    # members from the node's children, and `gain` is what the last member added to it.
    owner, members, unmet = graph.owners[slots], graph.indices[slots, None], gain
    prefix, total = owner, 0
    while len(owner):
        valid = (unmet == 0) | (not triangles)
        yield from families(graph, directed, owner[valid], members[valid])
        joins, after = [], np.arange(len(owner)) + 1
        for first, second in _pairs(after, np.searchsorted(prefix, prefix, "right") - after):
            link = graph.find(members[first, -1], members[second, -1])
            joins.append(np.array([first, second, link])[:, link >= 0])
            total += joins[-1].shape[1]
            if total > MAX_PARENT_SETS:
                raise TooManyParentSets(int(np.bincount(owner[np.hstack(joins)[0]]).argmax()))
        prefix, second, link = np.hstack(joins)
        gain = gain[second] - (directed[link] | directed[graph.mirror[link]])
        owner, unmet = owner[prefix], unmet[prefix] + gain
        members = np.column_stack([members[prefix], members[second, -1]])


def _possible_parents(graph: Neighbours, directed: Array, nodes: Array) -> tuple[Array, Array]:
    """The slots to undirected neighbours that touch every parent, and each one's arrows from the other non-parents."""
    inward = directed[graph.mirror]
    slots = np.flatnonzero(np.isin(graph.owners, nodes) & ~directed & ~inward)
    owners = graph.owners[slots]
    colliders, arrows = np.zeros((2, len(slots)), np.int64)
    for i, other in _pairs(graph.indptr[owners], graph.degrees[owners]):
        link = graph.find(graph.indices[other], graph.indices[slots[i]])
        colliders += np.bincount(i[inward[other] & (link < 0)], minlength=len(slots))
        arrows += np.bincount(i[~inward[other] & (link >= 0) & directed[link]], minlength=len(slots))
    return slots[colliders == 0], arrows[colliders == 0]


def _pairs(starts: Array, counts: Array) -> Iterator[tuple[Array, Array]]:
    """Each i with each of the counts[i] numbers from starts[i] on, in batches."""
    cuts = np.flatnonzero(np.diff(offsets_of(counts)[:-1] // PAIRS_PER_BATCH)) + 1
    for items in np.split(np.arange(len(counts)), cuts):
        run, place = expand_runs(counts[items])
        yield items[run], starts[items[run]] + place
