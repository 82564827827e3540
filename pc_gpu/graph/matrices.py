"""Reads the graphs that users pass."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Neighbours

GraphLike = Any  # a square array or DataFrame, a SciPy sparse matrix or a NetworkX graph


def is_networkx(graph: GraphLike) -> bool:
    return hasattr(graph, "is_directed")


def node_labels(graph: GraphLike) -> list[Hashable] | None:
    """The nodes in the order of the matrix; None if they are just its row numbers."""
    if is_networkx(graph):
        return None if set(graph) == set(range(len(graph))) else list(graph)
    return list(graph.columns) if hasattr(graph, "columns") else None


def read_pdag(graph: GraphLike) -> tuple[Neighbours, Array]:
    """The skeleton, and which of its slots are arrows. A directed cycle is refused."""
    if is_networkx(graph):
        import networkx

        graph = networkx.to_scipy_sparse_array(graph, node_labels(graph) or range(len(graph)), weight=None)
    matrix = graph if sparse.issparse(graph) else np.asarray(graph)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ValueError(f"a graph must be a square matrix of numbers, not {matrix.dtype} of shape {matrix.shape}")
    if matrix.diagonal().any():
        raise ValueError(f"node {np.flatnonzero(matrix.diagonal())[0]} has an edge to itself")
    skeleton, directed = split_pdag(matrix)
    if len(cyclic := nodes_on_cycles(skeleton.to_sparse(directed))):
        raise ValueError(f"the graph has a directed cycle through node {cyclic[0]}")
    return skeleton, directed


def split_pdag(matrix: Array | sparse.csr_array) -> tuple[Neighbours, Array]:
    p, (tails, heads) = matrix.shape[0], matrix.nonzero()
    keys = np.sort(np.minimum(tails, heads).astype(np.int64) * p + np.maximum(tails, heads))
    skeleton = Neighbours.from_edges(p, np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], p)))
    present = np.zeros(len(skeleton.indices), bool)
    present[skeleton.find(tails, heads)] = True
    return skeleton, present & ~present[skeleton.mirror]


def nodes_on_cycles(arrows: sparse.csr_array) -> Array:
    from scipy.sparse.csgraph import connected_components  # slow to import, and pc() on data does without

    component = connected_components(arrows, connection="strong")[1]
    return np.flatnonzero(np.bincount(component)[component] > 1)


def read_dag(graph: GraphLike) -> tuple[Neighbours, Array]:
    skeleton, directed = read_pdag(graph)
    if len(both_ways := np.flatnonzero(directed == directed[skeleton.mirror])):
        x, y = skeleton.owners[both_ways[0]], skeleton.indices[both_ways[0]]
        raise ValueError(f"the graph is not a DAG: the edge between nodes {x} and {y} goes both ways")
    return skeleton, directed


def write_pdag(skeleton: Neighbours, directed: Array) -> sparse.csr_array:
    return skeleton.to_sparse(~directed[skeleton.mirror])
