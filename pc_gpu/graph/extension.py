"""Orients the undirected edges of a partly directed graph without a cycle, adding no collider if that is possible."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Neighbours, find_slot
from pc_gpu.jit import inline, kernel

_NO_SINK = 2**63 - 1


def extend(graph: Neighbours, directed: Array) -> tuple[Array, int]:
    """The slots of a DAG that keeps every arrow of an acyclic graph, and the number of unshielded colliders it adds.

    Dor and Tarsi's method: peel off sinks, each taking in its undirected edges. A sink that adds no collider always
    exists if the graph has a consistent extension; otherwise the one that adds fewest goes next.
    """
    leaves = 1 << graph.n_nodes.bit_length()
    children, peeled_at = (
        np.bincount(graph.owners[directed], minlength=graph.n_nodes),
        np.zeros(graph.n_nodes, np.int64),
    )
    added = _peel(*graph.lists, np.array(directed), children, peeled_at, np.full(2 * leaves, _NO_SINK))
    return peeled_at[graph.owners] > peeled_at[graph.indices], added


@inline
def _colliders_added(indptr: Array, indices: Array, mirror: Array, directed: Array, peeled_at: Array, node: int) -> int:
    count = 0
    for loose in range(indptr[node], indptr[node + 1]):
        if not (peeled_at[indices[loose]] or directed[mirror[loose]]):
            for other in range(indptr[node], indptr[node + 1]):
                if not peeled_at[indices[other]] and (directed[mirror[other]] or other > loose):
                    count += find_slot(indptr, indices, indices[loose], indices[other]) < 0
    return count


@inline
def _set_key(tree: Array, node: int, key: int) -> None:
    place = len(tree) // 2 + node
    tree[place] = key
    while place > 1:
        place //= 2
        tree[place] = min(tree[2 * place], tree[2 * place + 1])


@kernel
def _peel(
    indptr: Array, indices: Array, mirror: Array, directed: Array, children: Array, peeled_at: Array, tree: Array
) -> int:
    """`tree` is a tournament of the sinks: the cheapest wins, and then the last."""
    n, added = len(children), 0
    for node in range(n):
        if not children[node]:
            cost = _colliders_added(indptr, indices, mirror, directed, peeled_at, node)
            _set_key(tree, node, (cost + 1) * n - 1 - node)
    for turn in range(1, n + 1):
        if tree[1] == _NO_SINK:
            break
        node, added = n - 1 - tree[1] % n, added + tree[1] // n
        peeled_at[node] = turn
        _set_key(tree, node, _NO_SINK)
        for slot in range(indptr[node], indptr[node + 1]):
            other = np.int64(indices[slot])
            children[other] -= directed[mirror[slot]]
            if not (peeled_at[other] or children[other]):
                cost = _colliders_added(indptr, indices, mirror, directed, peeled_at, other)
                _set_key(tree, other, (cost + 1) * n - 1 - other)
    return added
