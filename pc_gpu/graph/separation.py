"""d-separation."""

from collections.abc import Hashable, Iterable

import numpy as np

from pc_gpu.graph.matrices import GraphLike, node_labels, read_dag
from pc_gpu.names import Names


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


def d_separated(dag: GraphLike, x: Hashable, y: Hashable, given: Iterable[Hashable] = ()) -> bool:
    """Whether the nodes `given` block every path between x and y."""
    separation = Separation(dag)
    first, second, *others = map(Names(node_labels(dag), separation.n_nodes).index, (x, y, *given))
    if first == second or first in others or second in others:
        raise ValueError("x and y must differ, and neither may be among the given nodes")
    return separation(first, second, others)
