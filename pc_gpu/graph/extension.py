"""Orients the undirected edges of a partly directed graph without a cycle, adding no collider if that is possible."""

import heapq

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Neighbours, find_slot
from pc_gpu.jit import kernel


def extend(graph: Neighbours, directed: Array) -> tuple[Array, int]:
    """The slots of a DAG that keeps every arrow of an acyclic graph, and the number of unshielded colliders it adds.

    Dor and Tarsi's method: peel off sinks, each taking in its undirected edges. A sink that adds no collider always
    exists if the graph has a consistent extension; otherwise the one that adds fewest goes next.
    """
    undirected = ~(directed | directed[graph.mirror])
    children = np.bincount(graph.owners[directed], minlength=graph.n_nodes).tolist()
    present = np.ones(graph.n_nodes, bool)
    has_undirected = np.bincount(graph.owners[undirected], minlength=graph.n_nodes).tolist()
    indptr, indices, incoming = graph.indptr.tolist(), graph.indices.tolist(), directed[graph.mirror].tolist()

    def cost(node: int) -> int:
        return _colliders_added(graph.indptr, graph.indices, undirected, present, node) if has_undirected[node] else 0

    # Costs only fall as nodes leave, so a node's newest entry comes out before its stale ones.
    sinks = [(cost(node), -node) for node in range(graph.n_nodes) if not children[node]]
    heapq.heapify(sinks)
    peeled_at, n_peeled, added = [0] * graph.n_nodes, 0, 0
    while sinks:
        price, node = heapq.heappop(sinks)
        node = -node
        if peeled_at[node]:
            continue
        n_peeled, added = n_peeled + 1, added + price
        peeled_at[node], present[node] = n_peeled, False
        for slot in range(indptr[node], indptr[node + 1]):
            other = indices[slot]
            if not peeled_at[other]:
                children[other] -= incoming[slot]
                if not children[other]:
                    heapq.heappush(sinks, (cost(other), -other))
    turn = np.array(peeled_at)
    return turn[graph.owners] > turn[graph.indices], added


@kernel
def _colliders_added(indptr: Array, indices: Array, undirected: Array, present: Array, node: int) -> int:
    count = 0
    for first in range(indptr[node], indptr[node + 1]):
        for second in range(first + 1, indptr[node + 1] if present[indices[first]] else 0):
            if present[indices[second]] and (undirected[first] or undirected[second]):
                count += find_slot(indptr, indices, indices[first], indices[second]) < 0
    return count
