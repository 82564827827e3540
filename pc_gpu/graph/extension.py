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
    added = _peel(graph.lists, np.array(directed), children, peeled_at, np.full(2 * leaves, _NO_SINK))
    return peeled_at[graph.owners] > peeled_at[graph.indices], added


@inline
def _count_apart(lists: tuple[Array, ...], directed: Array, peeled_at: Array, node: int, loose: int, after: int) -> int:
    """The node's parents, and its other neighbours past slot `after`, that are not adjacent to the one at `loose`."""
    (indptr, indices, mirror), count = lists, 0
    end = indices[loose]
    found = indptr[end] - 1
    for other in range(indptr[node], indptr[node + 1]):
        if not peeled_at[indices[other]] and (other > after or directed[mirror[other]]):
            # Duplicate columns make large cliques, whose lists run side by side.
            if indptr[end] <= found + 1 < indptr[end + 1] and indices[found + 1] == indices[other]:
                found += 1
            else:
                found = find_slot(indptr, indices, end, indices[other])
                count += found < 0
    return count


@inline
def _first_key(lists: tuple[Array, ...], directed: Array, peeled_at: Array, node: int) -> int:
    """Of a new sink: the number of colliders that it would add, and then its place from the end."""
    (indptr, indices, mirror), cost = lists, 0
    for loose in range(indptr[node], indptr[node + 1]):
        if not (peeled_at[indices[loose]] or directed[mirror[loose]]):
            cost += _count_apart(lists, directed, peeled_at, node, loose, loose)
    return (cost + 1) * len(peeled_at) - 1 - node


@inline
def _set_key(tree: Array, node: int, key: int) -> None:
    place = len(tree) // 2 + node
    tree[place] = key
    while place > 1:
        place //= 2
        tree[place] = min(tree[2 * place], tree[2 * place + 1])


@kernel
def _peel(lists: tuple[Array, ...], directed: Array, children: Array, peeled_at: Array, tree: Array) -> int:
    """`tree` is a tournament of the sinks: the cheapest wins, and then the last."""
    (indptr, indices, mirror), n, added = lists, len(children), 0
    for node in range(n):
        if not children[node]:
            _set_key(tree, node, _first_key(lists, directed, peeled_at, node))
    for turn in range(1, n + 1):
        if tree[1] == _NO_SINK:
            break
        node, added = n - 1 - tree[1] % n, added + tree[1] // n
        peeled_at[node] = turn
        _set_key(tree, node, _NO_SINK)
        for slot in range(indptr[node], indptr[node + 1]):
            other = np.int64(indices[slot])
            children[other] -= directed[mirror[slot]]
            key = tree[len(tree) // 2 + other]
            if key == _NO_SINK and not (peeled_at[other] or children[other]):
                _set_key(tree, other, _first_key(lists, directed, peeled_at, other))
            elif n <= key < _NO_SINK:
                spared = _count_apart(lists, directed, peeled_at, other, mirror[slot], np.int64(-1))
                _set_key(tree, other, key - spared * n)
    return added
