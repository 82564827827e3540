"""Markov equivalence classes, and the ways between a class and its DAGs."""

from collections.abc import Hashable

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.graph.arrows import Arrows, add_groups, no_arrows
from pc_gpu.graph.extension import extend
from pc_gpu.graph.matrices import GraphLike, node_labels, read_dag, read_pdag, write_pdag
from pc_gpu.graph.meek import close_under_meek
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.names import Names


def _with_arrows(skeleton: Neighbours, slots: Array) -> Arrows:
    arrows = no_arrows(skeleton)
    add_groups(arrows, np.column_stack([slots, slots]), np.arange(len(slots) + 1))
    return arrows


def dag_to_cpdag(dag: GraphLike) -> sparse.csr_array:
    """The CPDAG: an edge keeps its arrow only if every equivalent DAG agrees on it."""
    skeleton, directed = read_dag(dag)
    inward = skeleton.mirror[skeleton.unshielded_triples()]
    arrows = _with_arrows(skeleton, np.unique(inward[directed[inward].all(axis=1)]))
    close_under_meek(arrows)
    return write_pdag(skeleton, arrows.directed)


def markov_equivalent(first: GraphLike, second: GraphLike) -> bool:
    """Whether two DAGs have the same skeleton and the same unshielded colliders."""
    one, other = dag_to_cpdag(first), dag_to_cpdag(second)
    labels, other_labels = node_labels(first), node_labels(second)
    if labels and other_labels:
        if set(labels) != set(other_labels):
            return False
        order = list(map(Names(other_labels, len(labels)).index, labels))
        other = other[order][:, order]
    return bool(one.shape == other.shape and (one != other).nnz == 0)


def meek_closure(pdag: GraphLike) -> sparse.csr_array:
    """Apply Meek's four rules until none applies. An edge that they demand both ways stays undirected."""
    skeleton, directed = read_pdag(pdag)
    arrows = _with_arrows(skeleton, np.flatnonzero(directed))
    close_under_meek(arrows, rule_4=True)
    return write_pdag(skeleton, arrows.directed)


def cpdag_to_dag(cpdag: GraphLike) -> sparse.csr_array:
    """A DAG with the graph's skeleton, arrows and unshielded colliders. Raises ValueError if there is none."""
    skeleton, directed = read_pdag(cpdag)
    dag, added = extend(skeleton, directed)
    if added:
        raise ValueError("the graph has no consistent DAG: every acyclic orientation adds a collider")
    return skeleton.to_sparse(dag)


def _is_covered(skeleton: Neighbours, directed: Array, slot: int) -> bool:
    x, y = skeleton.owners[slot], skeleton.indices[slot]
    of_x, of_y = (set(skeleton.of(v)[~directed[skeleton.indptr[v] : skeleton.indptr[v + 1]]]) for v in (x, y))
    return of_y == of_x | {x}


def covered_edges(dag: GraphLike) -> list[tuple[Hashable, Hashable]]:
    """The edges x -> y for which the parents of y are x and the parents of x."""
    skeleton, directed = read_dag(dag)
    covered = [slot for slot in np.flatnonzero(directed).tolist() if _is_covered(skeleton, directed, slot)]
    labels = node_labels(dag) or range(skeleton.n_nodes)
    return [(labels[skeleton.owners[slot]], labels[skeleton.indices[slot]]) for slot in covered]


def reverse_covered_edge(dag: GraphLike, x: Hashable, y: Hashable) -> sparse.csr_array:
    """The equivalent DAG with the covered edge x -> y turned round."""
    skeleton, directed = read_dag(dag)
    names = Names(node_labels(dag), skeleton.n_nodes)
    slot = int(skeleton.find(np.array([names.index(x)]), np.array([names.index(y)]))[0])
    if slot < 0 or not directed[slot] or not _is_covered(skeleton, directed, slot):
        raise ValueError(f"{x} -> {y} is not a covered edge of this DAG")
    directed[slot], directed[skeleton.mirror[slot]] = False, True
    return skeleton.to_sparse(directed)
