"""d-separation."""

import operator
from collections.abc import Iterable

import numpy as np

from pc_gpu.graph.matrices import GraphLike, read_dag


class Separation:
    """Answers many d-separation questions about one DAG."""

    def __init__(self, dag: GraphLike) -> None:
        skeleton, directed = read_dag(dag)
        self.n_nodes = skeleton.n_nodes
        outgoing = np.split(directed, skeleton.indptr[1:-1])
        self._children = [skeleton.of(node)[outgoing[node]].tolist() for node in range(self.n_nodes)]
        self._parents = [skeleton.of(node)[~outgoing[node]].tolist() for node in range(self.n_nodes)]

    def __call__(self, x: int, y: int, given: Iterable[int]) -> bool:
        """Shachter's Bayes ball: y is separated if a ball sent from x cannot reach it."""
        observed = set(given)
        sent_up: set[int] = set()
        sent_down: set[int] = set()
        balls = [(x, True)]
        while balls:
            node, from_child = balls.pop()
            if node == y:
                return False
            if from_child != (node in observed) and node not in sent_up:
                sent_up.add(node)
                balls += [(parent, True) for parent in self._parents[node]]
            if node not in observed and node not in sent_down:
                sent_down.add(node)
                balls += [(child, False) for child in self._children[node]]
        return True


def d_separated(dag: GraphLike, x: int, y: int, given: Iterable[int] = ()) -> bool:
    """Whether the nodes `given` block every path between x and y."""
    separation = Separation(dag)
    x, y, *others = nodes = [operator.index(node) for node in (x, y, *given)]
    if not all(0 <= node < separation.n_nodes for node in nodes):
        raise ValueError(f"nodes are numbered 0 to {separation.n_nodes - 1}; got {nodes}")
    if x == y or x in others or y in others:
        raise ValueError("x and y must differ, and neither may be among the given nodes")
    return separation(x, y, others)
